"""Makes one list of a request's items and those of the response before it."""

import secrets
from collections.abc import Iterator, Sequence

from antiphon.config import Limits
from antiphon.errors import InvalidRequest, TooLarge
from antiphon_client.types import response_items as wire
from antiphon_client.types.response_items import Content, Item

_ID_PREFIXES = {
    "message": "msg",
    "function_call": "fc",
    "function_call_output": "fco",
    "reasoning": "rs",
}


def new_response_id() -> str:
    return f"resp_{secrets.token_hex(16)}"


def output_item_id(kind: str, response_id: str, index: int) -> str:
    """It holds its response's id, so that a reference to it can be looked up."""
    return f"{_ID_PREFIXES[kind]}_{response_id.removeprefix('resp_')}_{index}"


def response_of(item_id: str) -> str:
    return "resp_" + item_id.partition("_")[2].partition("_")[0]


def joined(history: Sequence[Item], answer: Sequence[Item], given: Sequence[Item]) -> list[Item]:
    """The new items get the form in which they are listed, each with an id of its own."""
    items, ids = list(history), {item.id for item in history}
    for item in (*_not_repeated(answer, given), *given):
        changes: dict[str, object] = {"status": item.status or "completed"}
        if not item.id or item.id in ids:
            changes["id"] = f"{_ID_PREFIXES[item.type]}_{secrets.token_hex(16)}"
        if isinstance(item, wire.MessageItem):
            changes["content"] = _in_parts(item.content, item.role)
        elif isinstance(item, wire.FunctionOutputItem) and not isinstance(item.output, str):
            changes["output"] = _in_parts(item.output, "tool")
        items.append(item.model_copy(update=changes))
        ids.add(item.id)
    return items


def _not_repeated(answer: Sequence[Item], given: Sequence[Item]) -> Iterator[Item]:
    """LiveKit sends the answer that it follows once more, as far as it was spoken."""
    calls = {item.call_id for item in given if isinstance(item, wire.FunctionCallItem)}
    first = next((item for item in given if not isinstance(item, wire.ReasoningItem)), None)
    spoken = _said_by_assistant(first) if first else ""
    for item in answer:
        if isinstance(item, wire.FunctionCallItem) and item.call_id in calls:
            continue
        if not (spoken and _said_by_assistant(item).startswith(spoken)):
            yield item


def _said_by_assistant(item: Item) -> str:
    """With no white space."""
    parts = (
        parts_of(item) if isinstance(item, wire.MessageItem) and item.role == "assistant" else []
    )
    texts = (text_of(part) for part in parts if not isinstance(part, wire.InputImage))
    return "".join("".join(texts).split())


def parts_of(item: Item) -> list[Content]:
    match item:
        case wire.MessageItem(content=content) | wire.FunctionOutputItem(output=content):
            return [wire.InputText(text=content)] if isinstance(content, str) else content
    return []


def text_of(part: wire.InputText | wire.OutputText | wire.Refusal) -> str:
    return part.refusal if isinstance(part, wire.Refusal) else part.text


def _in_parts(content: str | list[Content], role: str) -> list[Content]:
    text = wire.OutputText if role == "assistant" else wire.InputText
    if isinstance(content, str):
        return [text(text=content)]
    return [
        part if isinstance(part, wire.InputImage) else text(text=text_of(part)) for part in content
    ]


def within_limits(items: list[Item], new: int, limits: Limits, *, may_drop: bool) -> list[Item]:
    """A chain may hold no more than one request could. The last `new` items are never dropped."""
    most = {"messages": limits.messages, "images": limits.images, "json_bytes": limits.json_bytes}
    sizes = [dict(zip(most, _size(item), strict=True)) for item in items]
    totals = {limit: sum(size[limit] for size in sizes) for limit in most}
    start = 0
    for cut in _turn_starts(items, len(items) - new) if may_drop else ():
        if all(totals[limit] <= most[limit] for limit in most):
            break
        dropped = [sizes[n] for n in range(start, cut) if not _is_instruction(items[n])]
        totals = {limit: totals[limit] - sum(size[limit] for size in dropped) for limit in most}
        start = cut
    for limit, unit in zip(most, ("items", "images", "characters"), strict=True):
        if totals[limit] > most[limit]:
            hint = '; with truncation "auto" it can go on' * (new < len(items) and not may_drop)
            raise (TooLarge if limit == "json_bytes" else InvalidRequest)(
                f"the conversation has {totals[limit]:,} {unit}, more than the {most[limit]:,} "
                f"allowed (limits.{limit}){hint}",
                param="input",
            )
    return [*filter(_is_instruction, items[:start]), *items[start:]]


def _size(item: Item) -> tuple[int, int, int]:
    """In items, images and characters."""
    urls = [part.image_url for part in parts_of(item) if isinstance(part, wire.InputImage)]
    texts = [text_of(part) for part in parts_of(item) if not isinstance(part, wire.InputImage)]
    if isinstance(item, wire.FunctionCallItem):
        texts += [item.call_id, item.name, item.arguments]
    elif isinstance(item, wire.ReasoningItem):
        texts += [part.text for part in item.summary] + [part.text for part in item.content or ()]
    return 1, len(urls), sum(map(len, (*urls, *texts, item.id or "")))


def _is_instruction(item: Item) -> bool:
    return isinstance(item, wire.MessageItem) and item.role in ("system", "developer")


def _turn_starts(items: Sequence[Item], last: int) -> Iterator[int]:
    """The user's messages, up to number `last`, that come between no call and its output."""
    outputs = {
        item.call_id: number
        for number, item in enumerate(items)
        if isinstance(item, wire.FunctionOutputItem)
    }
    latest_output = -1
    for number, item in enumerate(items[: last + 1]):
        if isinstance(item, wire.FunctionCallItem):
            latest_output = max(latest_output, outputs.get(item.call_id, -1))
        elif isinstance(item, wire.MessageItem) and item.role == "user" and number > latest_output:
            yield number
