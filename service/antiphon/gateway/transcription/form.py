"""Reads the multipart form, spooling its file to disk."""

from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import IO, Any

from starlette.datastructures import FormData, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from antiphon.config import Limits
from antiphon.errors import InvalidRequest, TooLarge, Unavailable, suggestion
from antiphon.gateway.http.bodies import limited, validated
from antiphon.gateway.http.json_limits import check_lengths, parse_object, parsed_size
from antiphon.gateway.resources.accounts import current_account
from antiphon.gateway.state import CurrentGateway
from antiphon_client.types.transcription import Task, TranscriptionRequest

_LISTS = ("keywords", "languages", "timestamp_granularities", "include")
_HARMLESS = ("file", "chunking_strategy", "user")  # audio is always cut at its pauses
_OF_SPEAKERS = ("known_speaker_names", "known_speaker_references")
_FIELDS_BESIDE_KEYWORDS = 100
_FIELD_COPIES = 8  # of a field's bytes, with its share of the objects around it
_PIECE_BYTES = 8 << 10  # of fields, which take a thousand times as long to read as a file does


@dataclass(frozen=True)
class AudioUpload:
    file: IO[bytes]
    fields: TranscriptionRequest
    warnings: list[str]
    task: Task = "transcribe"
    name: str = ""  # the file's, as the caller gave it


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


@contextmanager
def spooling() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Unavailable(f"the audio could not be spooled: {error.strerror}") from error


async def read_upload(request: Request, gateway: CurrentGateway) -> AsyncIterator[AudioUpload]:
    """A dependency: the spooled file lives until the response has been sent."""
    with gateway.admitting("speech"):
        form = await _parse(request, gateway.limits)
    try:
        file = form.get("file")
        if not isinstance(file, UploadFile):
            raise InvalidRequest("the form needs a `file` part that holds the audio", param="file")
        fields, warnings = await current_account().run(lambda: _fields(form, gateway.limits))
        with spooling():
            file.file.fileno()  # moves a small upload from memory to disk as well
            file.file.flush()
        yield AudioUpload(file.file, fields, warnings, name=file.filename or "")
    finally:
        with suppress(OSError):  # closing tries once more to write what a full disk refused
            await form.close()


async def _parse(request: Request, limits: Limits) -> FormData:
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise InvalidRequest("send multipart/form-data, with the audio as its `file` part")
    parser = _BoundedFormParser(
        request.headers,
        limited(request, limits, "audio_bytes").stream(),
        max_files=1,
        max_fields=2 * limits.keywords + _FIELDS_BESIDE_KEYWORDS,
        max_part_size=limits.json_bytes,
    )
    try:
        with spooling():
            return await parser.parse()
    except MultiPartException as error:
        setting = " (limits.keywords)" if "Too many fields" in error.message else ""
        raise InvalidRequest(f"the form cannot be read: {error.message}{setting}") from error


def _fields(form: FormData, limits: Limits) -> tuple[TranscriptionRequest, list[str]]:
    values: dict[str, Any] = {}
    weights: dict[str, Any] = {}
    unknown: dict[str, None] = {}
    for key, value in form.multi_items():
        name, _, inner = key.removesuffix("]").partition("[")  # keywords[], keyword_weights[word]
        if not isinstance(value, str) or not value.strip() or name in _HARMLESS:
            continue
        if name in _LISTS:
            values.setdefault(name, []).append(value)
        elif name == "keyword_weights":
            weights |= {inner: value} if inner else _weights(value.encode(), limits)
            if len(weights) > max(limits.list_items, limits.keywords):
                break
        elif name in TranscriptionRequest.model_fields:
            values[name] = value
        else:
            unknown[name[:200]] = None
    check_lengths(values | {"keyword_weights": weights}, limits)
    warnings = [
        f"the field `{name}` was ignored: speakers are not told apart by their voices."
        if name in _OF_SPEAKERS
        else f"the field `{name}` is unknown and was ignored."
        + suggestion(name, TranscriptionRequest.model_fields)
        for name in list(unknown)[:20]
    ]
    return validated(TranscriptionRequest, values | {"keyword_weights": weights}), warnings


def _weights(raw: bytes, limits: Limits) -> dict[str, Any]:
    parsed_size(raw, limits, "keyword_weights")
    return parse_object(raw, limits, "keyword_weights")
