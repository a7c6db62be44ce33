"""The limits on the shape of JSON: counted before it is parsed, and walked before it is checked."""

from codecs import BOM_UTF8
from typing import Any

import pydantic_core

from antiphon.config import Limits
from antiphon.errors import InvalidRequest, TooLarge

_PIECE_BYTES = 1 << 16
# What a byte, a value and an object take in memory, between a request's arrival and its worker.
_COPIES, _VALUE_BYTES, _OBJECT_BYTES = 3, 80, 700


def parsed_size(raw: bytes | bytearray, limits: Limits, what: str) -> int:
    """About the memory that it will take. Raises if it holds too many things."""
    values = objects = 0
    in_string, backslash = False, b""
    for start in range(0, len(raw), _PIECE_BYTES):
        piece = backslash + raw[start : start + _PIECE_BYTES]
        if b"\\" in piece:
            piece = piece.replace(b"\\\\", b"").replace(b'\\"', b"")
        backslash = b"\\" * piece.endswith(b"\\")
        parts = piece.split(b'"')
        marks = b"".join(parts[in_string::2])
        in_string ^= len(parts) % 2 == 0
        opened = marks.count(b"[") + marks.count(b"{")
        objects += opened
        values += opened + marks.count(b",")
        if values > (most := limits.json_values):
            raise TooLarge(f"{what} holds more than {most:,} values (limits.json_values)")
    if objects > (most := limits.json_objects):
        raise TooLarge(f"{what} holds more than {most:,} objects and lists (limits.json_objects)")
    return _COPIES * len(raw) + _VALUE_BYTES * values + _OBJECT_BYTES * objects


def parse_object(raw: bytes | bytearray, limits: Limits, what: str) -> dict[str, Any]:
    """For JSON that `parsed_size` has let through."""
    try:
        text = raw[len(BOM_UTF8) :] if raw.startswith(BOM_UTF8) else raw
        content = pydantic_core.from_json(text, allow_inf_nan=False)
    except ValueError as error:
        if "recursion limit" in str(error):
            raise _too_deep(limits, what) from error
        raise InvalidRequest(f"{what} is not valid JSON: {error}") from error
    if not isinstance(content, dict):
        raise InvalidRequest(f"{what} must be a JSON object")
    level: list[Any] = [content]
    for _ in range(limits.json_depth):
        children = (item for box in level for item in (box.values() if type(box) is dict else box))
        if not (level := [item for item in children if type(item) in (dict, list)]):
            return content
    raise _too_deep(limits, what)


def check_lengths(box: Any, limits: Limits, path: tuple[str | int, ...] = ()) -> None:
    """Refuse, by name, a list or an object with too many items."""
    if type(box) not in (dict, list) or _is_token_ids(box, path):
        return
    setting = "messages" if path == ("messages",) else "list_items"
    if len(box) > limits.list_items and path[-1:] in (("keywords",), ("keyword_weights",)):
        setting = "keywords"
    if len(box) > (most := getattr(limits, setting)):
        steps = (f"[{step}]" if isinstance(step, int) else f".{step[:200]}" for step in path)
        param = "".join(steps).removeprefix(".")
        raise InvalidRequest(
            f"{param or 'the body'}: {len(box):,} items are more than the {most:,} allowed "
            f"(limits.{setting})",
            param=param or None,
        )
    for key, item in box.items() if type(box) is dict else enumerate(box):
        if type(item) in (dict, list):
            check_lengths(item, limits, (*path, key))


def _is_token_ids(box: Any, path: tuple[str | int, ...]) -> bool:
    """A prompt may be as long as any model's context."""
    is_named = path[:1] in (("prompt",), ("tokens",))
    return is_named and type(box) is list and bool(box) and type(box[0]) is int


def _too_deep(limits: Limits, what: str) -> InvalidRequest:
    return InvalidRequest(
        f"{what} is nested more than {limits.json_depth} levels deep (limits.json_depth)"
    )
