"""Reads the multipart form, spooling its file to disk."""

from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Sequence
from contextlib import aclosing, asynccontextmanager, nullcontext, suppress
from typing import Any

from pydantic import BaseModel
from starlette.datastructures import FormData, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from antiphon.config import Limits
from antiphon.errors import InvalidRequest, TooLarge, suggestion
from antiphon.gateway.http.bodies import limited, validated
from antiphon.gateway.http.json_limits import check_lengths, parse_object, parsed_size
from antiphon.gateway.resources.accounts import current_account
from antiphon.gateway.state import CurrentGateway, GatewayState
from antiphon.gateway.transcription.upload import AudioUpload, spooling
from antiphon_client.types.transcription import TranscriptionRequest

_OF_SPEAKERS = ("known_speaker_names", "known_speaker_references")
_LISTS = ("keywords", "languages", "timestamp_granularities", "include", *_OF_SPEAKERS)
_HARMLESS = ("file", "chunking_strategy", "user")  # audio is always cut at its pauses
_FIELDS_BESIDE_KEYWORDS = 100
_FIELD_COPIES = 8  # of a field's bytes, with its share of the objects around it
_PIECE_BYTES = 8 << 10  # of fields, which take a thousand times as long to read as a file does


class _BoundedFormParser(MultiPartParser):
    """Holds all the fields together to `max_part_size`, since they are kept in memory."""

    spool_max_size = 128 << 10
    _field_bytes = 0

    async def parse(self) -> FormData:
        async with aclosing(self._paced(self.stream)) as self.stream:
            return await super().parse()

    async def _paced(self, body: AsyncIterator[bytes]) -> AsyncGenerator[bytes, None]:
        """Starlette parses each piece on the event loop, before it asks for the next."""
        async for rest in body:
            while rest and self._current_part.file is None:
                piece, rest = rest[:_PIECE_BYTES], rest[_PIECE_BYTES:]
                is_long = self._field_bytes > _PIECE_BYTES
                async with current_account().turn(len(piece)) if is_long else nullcontext():
                    yield piece
            yield rest

    def on_part_data(self, data: bytes, start: int, end: int) -> None:
        if self._current_part.file is None:
            self._count(end - start)
        super().on_part_data(data, start, end)

    def on_header_value(self, data: bytes, start: int, end: int) -> None:
        self._count(end - start)
        super().on_header_value(data, start, end)

    def _count(self, size: int) -> None:
        self._field_bytes += size
        if self._field_bytes > (most := self.max_part_size):
            raise TooLarge(f"the form's fields are larger than {most:,} bytes (limits.json_bytes)")
        current_account().memory.add(_FIELD_COPIES * size)


async def read_upload(request: Request, gateway: CurrentGateway) -> AsyncIterator[AudioUpload]:
    """A dependency: the spooled file lives until the response has been sent."""
    async with audio_form(request, gateway) as (form, file):
        fields, warnings = await current_account().run(lambda: _fields(form, gateway.limits))
        yield AudioUpload(file.file, fields, warnings, name=file.filename or "")


@asynccontextmanager
async def audio_form(
    request: Request, gateway: GatewayState, other_files: int = 0
) -> AsyncIterator[tuple[FormData, UploadFile]]:
    """The form, and its audio, which is on disk within this."""
    with gateway.admitting("speech"):
        form = await _parse(request, gateway.limits, 1 + other_files)
    try:
        file = form.get("file")
        if not isinstance(file, UploadFile):
            raise InvalidRequest("the form needs a `file` part that holds the audio", param="file")
        with spooling():
            file.file.fileno()  # moves a small upload from memory to disk as well
            file.file.flush()
        yield form, file
    finally:
        with suppress(OSError):  # closing tries once more to write what a full disk refused
            await form.close()


async def _parse(request: Request, limits: Limits, files: int) -> FormData:
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise InvalidRequest("send multipart/form-data, with the audio as its `file` part")
    parser = _BoundedFormParser(
        request.headers,
        limited(request, limits, "audio_bytes").stream(),
        max_files=files,
        max_fields=2 * limits.keywords + _FIELDS_BESIDE_KEYWORDS,
        max_part_size=limits.json_bytes,
    )
    try:
        with spooling():
            return await parser.parse()
    except MultiPartException as error:
        setting = " (limits.keywords)" if "Too many fields" in error.message else ""
        raise InvalidRequest(f"the form cannot be read: {error.message}{setting}") from error


def known_fields(
    form: FormData, body: type[BaseModel], limits: Limits
) -> tuple[dict[str, Any], list[str]]:
    """The values of the fields that `body` has, not yet validated, and warnings of the others."""
    values: dict[str, Any] = {}
    unknown: dict[str, None] = {}
    known = body.model_fields
    for key, value in form.multi_items():
        name, _, inner = key.removesuffix("]").partition("[")  # keywords[], keyword_weights[word]
        if not isinstance(value, str) or not value.strip() or name in _HARMLESS:
            continue
        if name not in known:
            unknown[name[:200]] = None
        elif name in _LISTS:
            values.setdefault(name, []).append(value)
        elif name == "keyword_weights":
            weights = values.setdefault(name, {})
            weights |= {inner: value} if inner else _weights(value.encode(), limits)
            if len(weights) > max(limits.list_items, limits.keywords):
                break
        else:
            values[name] = value
    check_lengths(values, limits)
    warnings = [
        f"the field `{name}` is unknown and was ignored." + suggestion(name, known)
        for name in list(unknown)[:20]
    ]
    return values, warnings


def _fields(form: FormData, limits: Limits) -> tuple[TranscriptionRequest, list[str]]:
    values, warnings = known_fields(form, TranscriptionRequest, limits)
    warnings += _drop_unused_speaker_fields(values)
    return validated(TranscriptionRequest, values), warnings


def _drop_unused_speaker_fields(values: dict[str, Any]) -> Iterator[str]:
    unused: Sequence[str] = ()
    if "speakers" not in values and values.get("response_format") != "diarized_json":
        unused, cause = _OF_SPEAKERS, "it needs `speakers`, or response_format=diarized_json"
    elif values.get("channels") == "separate":
        unused, cause = _OF_SPEAKERS[1:], "separate channels take the names in order"
    for name in unused:
        if values.pop(name, None):
            yield f"the field `{name}` was ignored: {cause}."


def _weights(raw: bytes, limits: Limits) -> dict[str, Any]:
    parsed_size(raw, limits, "keyword_weights")
    return parse_object(raw, limits, "keyword_weights")
