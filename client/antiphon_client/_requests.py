"""What each call sends, and when it is sent again. Both clients are built on this."""

import base64
import io
import json
import os
import random
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote

import httpx
from pydantic_core import to_jsonable_python

from antiphon_client._errors import Busy, ClientError
from antiphon_client._options import (
    AlignOptions,
    ChatOptions,
    CompletionOptions,
    FileLike,
    Keywords,
    Messages,
    Prompts,
    ResponseInput,
    ResponseOptions,
    SpeakOptions,
    TokenizeOptions,
    TranscribeOptions,
    given,
)
from antiphon_client._transport_errors import Unreachable, uses_proxies

AUDIO_PIECE_BYTES = 2400

_CONNECT_SECONDS = 10
_LONGEST_WAIT_SECONDS = 60
_PIECE_BYTES = 1 << 16


class Endpoint:
    """A service's address, and the settings for talking to it."""

    def __init__(
        self,
        url: str,
        api_key: str | None,
        admin_key: str | None,
        timeout: float | None,
        retries: int,
    ) -> None:
        scheme, _, rest = url.strip().rpartition("://")
        self.url = f"{scheme.lower() or 'http'}://{rest}".rstrip("/").removesuffix("/v1")
        self.timeout, self._retries = timeout, retries
        api_key = api_key or os.environ.get("ANTIPHON_API_KEY", "").partition(",")[0].strip()
        admin_key = admin_key or os.environ.get("ANTIPHON_ADMIN_KEY")
        self._headers = _bearer(api_key or admin_key)
        self._admin_headers = _bearer(admin_key)
        self._uses_proxies = uses_proxies(_host(self.url))

    def http_options(self) -> dict[str, Any]:
        return {
            "base_url": self.url,
            "headers": self._headers,
            "timeout": httpx.Timeout(self.timeout, connect=_CONNECT_SECONDS),
            "limits": httpx.Limits(max_connections=None),
            "trust_env": self._uses_proxies,
        }

    def socket_options(self, path: str) -> dict[str, Any]:
        return {
            "uri": self.url.replace("http", "ws", 1) + path,
            "additional_headers": self._headers,
            "proxy": self._uses_proxies or None,
            "open_timeout": _CONNECT_SECONDS,
            "ping_timeout": None,  # a server that holds audio back answers pings late
            "max_size": None,
            "max_queue": None,  # so that sending all the audio before reading cannot jam
        }

    def lm(self, method: str, name: str, file: FileLike | None = None, **more: Any) -> "Request":
        path = f"/v1/lms/{quote(name, safe='')}"
        return Request(method, path, {"headers": self._admin_headers, **more}, file)

    def keyword_list(self, method: str, name: str, keywords: Keywords | None = None) -> "Request":
        fields: dict[str, Any] = {"headers": self._admin_headers}
        if isinstance(keywords, Mapping):
            fields["json"] = {"keyword_weights": dict(keywords)}
        elif keywords is not None:
            fields["json"] = given({"keywords": keywords})
        return Request(method, f"/v1/keywords/{quote(name, safe='')}", fields)

    def adapter(self, action: str, **body: Any) -> "Request":
        fields = {"headers": self._admin_headers, "json": given(body)}
        return Request("POST", f"/v1/{action}_lora_adapter", fields)

    def wait_before_retry(
        self, error: ClientError, attempt: int, request: "Request | None" = None
    ) -> float:
        """Seconds to wait after the failed attempt with this number. Raises if it was the last."""
        wait = getattr(error, "retry_after", None) or 0.5 * 2.0**attempt
        repeatable = isinstance(error, Busy | Unreachable) and (not request or request.repeatable)
        if not repeatable or attempt >= self._retries or wait > _LONGEST_WAIT_SECONDS:
            raise error
        return wait * random.uniform(1, 1.25)


@dataclass
class Request:
    method: str
    path: str
    fields: dict[str, Any] = field(default_factory=dict)  # httpx's own arguments
    file: FileLike | None = None  # the form's file if there is a form, and else the body

    @property
    def repeatable(self) -> bool:
        if isinstance(self.file, str | os.PathLike):
            return Path(self.file).is_file()  # a pipe has a path too, such as /dev/stdin
        return self.file is None or isinstance(self.file, bytes) or self.file.seekable()

    @contextmanager
    def arguments(self, *, asynchronous: bool = False) -> Iterator[dict[str, Any]]:
        """httpx's arguments for one attempt. A file is sent whole, a piece at a time."""
        arguments = {"method": self.method, "url": self.path, **self.fields}
        if self.file is None:
            yield arguments
            return
        with _opened(self.file) as file:
            if "data" in arguments:
                part = _upload_name(file), file if file.seekable() else _Pipe(file)
                yield arguments | {"files": {"file": part}}
            else:
                yield arguments | {
                    "content": _async_pieces(file) if asynchronous else _pieces(file)
                }


class _Pipe:
    """Hides a pipe's size of zero, which httpx would send as the body's length."""

    def __init__(self, file: IO[bytes]) -> None:
        self.read = file.read


def transcription(
    audio: FileLike,
    options: TranscribeOptions,
    *,
    stream: bool,
    response_format: str = "verbose_json",
) -> Request:
    form = given(options)
    route = "translations" if form.pop("task", None) == "translate" else "transcriptions"
    form |= {"response_format": response_format, "stream": stream}
    form["keywords[]"] = form.pop("keywords", [])
    form["known_speaker_names[]"] = form.pop("known_speaker_names", [])
    references = form.pop("known_speaker_references", ())
    form["known_speaker_references[]"] = list(map(data_url, references))
    if "keyword_weights" in form:
        form["keyword_weights"] = json.dumps(dict(form["keyword_weights"]))
    return Request("POST", f"/v1/audio/{route}", {"data": form}, audio)


def alignment(
    audio: FileLike,
    text: str,
    options: AlignOptions,
    *,
    stream: bool,
    response_format: str = "json",
) -> Request:
    form = given(options) | {"text": text, "response_format": response_format, "stream": stream}
    return Request("POST", "/v1/audio/alignments", {"data": form}, audio)


def speech(text: str, form: str, options: SpeakOptions, *, stream: bool) -> Request:
    body = given(options) | {"input": text, "response_format": form}
    body["stream_format"] = "audio" if stream else "file"
    return Request("POST", "/v1/audio/speech", {"json": body})


def chat(messages: Messages, options: ChatOptions, *, stream: bool) -> Request:
    body = given(options)
    body["messages"] = (
        [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
    )
    if stream:
        body |= {"stream": True, "stream_options": {"include_usage": True}}
    return Request("POST", "/v1/chat/completions", {"json": to_jsonable_python(body)})


def chat_over_socket(request: Request) -> str:
    return json.dumps({"type": "request", "id": "1", "body": request.fields["json"]})


def response(input: ResponseInput, options: ResponseOptions, *, stream: bool) -> Request:
    body = given(options) | {"input": input, "stream": stream}
    return Request("POST", "/v1/responses", {"json": to_jsonable_python(body)})


def stored_response(method: str, response_id: str) -> Request:
    return Request(method, f"/v1/responses/{quote(response_id, safe='')}")


def input_items(response_id: str, after: str | None) -> Request:
    params = given({"order": "asc", "limit": 100, "after": after})
    path = stored_response("GET", response_id).path
    return Request("GET", f"{path}/input_items", {"params": params})


def response_over_socket(request: Request) -> str:
    return json.dumps({"type": "response.create", **request.fields["json"]})


def completion(prompt: Prompts, options: CompletionOptions) -> Request:
    body = given(options) | {"prompt": prompt}
    return Request("POST", "/v1/completions", {"json": to_jsonable_python(body)})


def tokenization(text: Messages, options: TokenizeOptions) -> Request:
    body = given(options) | {"prompt" if isinstance(text, str) else "messages": text}
    return Request("POST", "/tokenize", {"json": to_jsonable_python(body)})


@contextmanager
def _opened(source: FileLike) -> Iterator[IO[bytes]]:
    """At its start, if it can seek."""
    if isinstance(source, str | os.PathLike):
        with Path(source).open("rb") as file:
            yield file
    elif isinstance(source, bytes):
        yield io.BytesIO(source)
    else:
        if source.seekable():
            source.seek(0)
        yield source


def in_base64(source: FileLike) -> str:
    with _opened(source) as file:
        return base64.b64encode(file.read()).decode()


def data_url(source: FileLike) -> str:
    return f"data:application/octet-stream;base64,{in_base64(source)}"


def _upload_name(file: IO[bytes]) -> str:
    """Only the extension is sent, which names the format of telephone audio."""
    suffix = Path(str(getattr(file, "name", ""))).suffix
    return "audio" + suffix * (suffix.isascii() and suffix[1:].isalnum())


def _pieces(file: IO[bytes]) -> Iterator[bytes]:
    while piece := file.read(_PIECE_BYTES):
        yield piece


async def _async_pieces(file: IO[bytes]) -> AsyncIterator[bytes]:
    for piece in _pieces(file):
        yield piece


def _bearer(key: str | None) -> dict[str, str]:
    key = (key or "").strip()  # as read from a file, it ends in a line break
    if not (key.isascii() and key.isprintable()):
        raise ClientError("a key can hold only printable ASCII characters")
    return {"Authorization": f"Bearer {key}"} if key else {}


def _host(url: str) -> str:
    with suppress(httpx.InvalidURL):
        parts = httpx.URL(url)
        if parts.scheme in ("http", "https") and parts.host and (parts.port or 0) < 1 << 16:
            return parts.host
    raise ClientError(f"{url!r} is not a service's address, such as http://127.0.0.1:8000")
