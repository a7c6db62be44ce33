"""The asyncio client. It mirrors `Client` line for line."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from itertools import count
from typing import Any, Self, TypeVar, Unpack

import httpx
from httpx_sse import EventSource
from pydantic import BaseModel
from websockets.asyncio.client import ClientConnection, connect

from antiphon_client import _live_protocol, _requests, _talk_protocol
from antiphon_client._conversation import AsyncConversation
from antiphon_client._errors import ClientError, ConnectionFailed
from antiphon_client._live import AsyncLive
from antiphon_client._options import (
    AlignOptions,
    ChatOptions,
    CompletionOptions,
    FileLike,
    Keywords,
    LiveOptions,
    LmOptions,
    Messages,
    Prompts,
    ResponseInput,
    ResponseOptions,
    SpeakOptions,
    TalkOptions,
    TokenizeOptions,
    TranscribeOptions,
    given,
)
from antiphon_client._requests import Endpoint, Request
from antiphon_client._responses import (
    END_OF_EVENTS,
    EVENTS_CUT_OFF,
    api_error,
    ends_response,
    pass_on_warnings,
    read_event,
    response_event,
    transcript_event,
)
from antiphon_client._talk import AsyncTalk
from antiphon_client._transport_errors import http_errors, proxy_errors, socket_errors
from antiphon_client.types.answer import ChatCompletion, ChatCompletionChunk
from antiphon_client.types.completion import Completion
from antiphon_client.types.keywords import KeywordList, KeywordListName, KeywordLists
from antiphon_client.types.response import DeletedResponse, Response
from antiphon_client.types.response_events import ResponseEvent
from antiphon_client.types.response_items import Item, ItemList
from antiphon_client.types.service import Lm, LmList, Model, ModelList, Status
from antiphon_client.types.speech import SpeechFormat
from antiphon_client.types.subtitles import SubtitleFormat
from antiphon_client.types.tokenizer import Text, TokenizerInfo, Tokens
from antiphon_client.types.transcription import (
    TranscriptDelta,
    TranscriptDone,
    VerboseTranscription,
)

Body = TypeVar("Body", bound=BaseModel)


class AsyncClient:
    """Talks to one Antiphon service from one event loop. Its arguments are those of `Client`."""

    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        *,
        api_key: str | None = None,
        admin_key: str | None = None,
        timeout: float | None = None,
        retries: int = 2,
    ) -> None:
        self._endpoint = Endpoint(url, api_key, admin_key, timeout, retries)
        with proxy_errors():
            self._http = httpx.AsyncClient(**self._endpoint.http_options())
        self.url = self._endpoint.url

    async def transcribe(
        self, audio: FileLike, **options: Unpack[TranscribeOptions]
    ) -> VerboseTranscription:
        """Transcribe a path, bytes or an open file."""
        request = _requests.transcription(audio, options, stream=False)
        return await self._call(VerboseTranscription, request)

    async def translate(
        self, audio: FileLike, **options: Unpack[TranscribeOptions]
    ) -> VerboseTranscription:
        """Give speech in any language as English text."""
        return await self.transcribe(audio, **(options | TranscribeOptions(task="translate")))

    def transcribe_stream(
        self, audio: FileLike, **options: Unpack[TranscribeOptions]
    ) -> AsyncGenerator[TranscriptDelta | TranscriptDone, None]:
        """Text as it is recognised. The last event's `result` is what `transcribe` returns."""
        return self._events(transcript_event, _requests.transcription(audio, options, stream=True))

    async def subtitles(
        self, audio: FileLike, format: SubtitleFormat = "srt", **options: Unpack[TranscribeOptions]
    ) -> str:
        """The text of a subtitle file for this audio or video."""
        request = _requests.transcription(audio, options, stream=False, response_format=format)
        return await self._text(request)

    async def align(
        self, audio: FileLike, text: str, **options: Unpack[AlignOptions]
    ) -> VerboseTranscription:
        """Time the words of `text`. Those that are not in the audio have a low confidence."""
        request = _requests.alignment(audio, text, options, stream=False)
        return await self._call(VerboseTranscription, request)

    def align_stream(
        self, audio: FileLike, text: str, **options: Unpack[AlignOptions]
    ) -> AsyncGenerator[TranscriptDelta | TranscriptDone, None]:
        """Progress. The last event's `result` is what `align` returns."""
        return self._events(
            transcript_event, _requests.alignment(audio, text, options, stream=True)
        )

    async def aligned_subtitles(
        self,
        audio: FileLike,
        text: str,
        format: SubtitleFormat = "srt",
        **options: Unpack[AlignOptions],
    ) -> str:
        """A subtitle file of `text`, timed by this audio or video."""
        request = _requests.alignment(audio, text, options, stream=False, response_format=format)
        return await self._text(request)

    async def speak(
        self, text: str, format: SpeechFormat = "wav", **options: Unpack[SpeakOptions]
    ) -> bytes:
        """An audio file of this text."""
        async with self._response(
            _requests.speech(text, format, options, stream=False)
        ) as response:
            return await response.aread()

    async def speak_stream(
        self, text: str, format: SpeechFormat = "pcm", **options: Unpack[SpeakOptions]
    ) -> AsyncGenerator[bytes, None]:
        """The same as it is made. `pcm` is 16-bit mono at 24 kHz, in whole samples."""
        async with self._response(_requests.speech(text, format, options, stream=True)) as response:
            async for piece in response.aiter_bytes(_requests.AUDIO_PIECE_BYTES):
                yield piece

    @asynccontextmanager
    async def live(
        self, audio: AsyncIterable[bytes] | None = None, **options: Unpack[LiveOptions]
    ) -> AsyncIterator[AsyncLive]:
        """Open a live stream. Pieces of `audio` are sent in the background until they run out."""
        async with self._socket(_live_protocol.PATH) as socket:
            live = AsyncLive(socket, self._endpoint)
            await live.update(**options)
            sending = None if audio is None else asyncio.create_task(live._send_all(audio))
            try:
                yield live
            finally:
                if sending:
                    sending.cancel()

    @asynccontextmanager
    async def talk(self, **options: Unpack[TalkOptions]) -> AsyncIterator[AsyncTalk]:
        """Open a spoken conversation."""
        async with self._socket(_talk_protocol.PATH) as socket:
            talk = AsyncTalk(socket, self._endpoint)
            await talk._open(options)
            yield talk

    async def chat(self, messages: Messages, **options: Unpack[ChatOptions]) -> ChatCompletion:
        """Answer a conversation, or a single question."""
        return await self._call(ChatCompletion, _requests.chat(messages, options, stream=False))

    def chat_stream(
        self, messages: Messages, *, socket: bool = False, **options: Unpack[ChatOptions]
    ) -> AsyncGenerator[ChatCompletionChunk, None]:
        """The answer as it is written, over SSE or a socket. Leaving early cancels the work."""
        request = _requests.chat(messages, options, stream=True)
        if socket:
            return self._socket_chunks(request)
        return self._events(ChatCompletionChunk.model_validate, request)

    def conversation(
        self, system: str | None = None, **options: Unpack[ChatOptions]
    ) -> AsyncConversation:
        return AsyncConversation(self, system, options)

    async def respond(self, input: ResponseInput, **options: Unpack[ResponseOptions]) -> Response:
        """Answer through the Responses API, which can keep the conversation on the server."""
        return await self._call(Response, _requests.response(input, options, stream=False))

    def respond_stream(
        self, input: ResponseInput, *, socket: bool = False, **options: Unpack[ResponseOptions]
    ) -> AsyncGenerator[ResponseEvent, None]:
        """Over SSE or a socket. The last event's `response` is what `respond` returns."""
        request = _requests.response(input, options, stream=True)
        return self._socket_events(request) if socket else self._events(response_event, request)

    async def response(self, response_id: str) -> Response:
        """One that this key has stored."""
        return await self._call(Response, _requests.stored_response("GET", response_id))

    async def input_items(self, response_id: str) -> list[Item]:
        """The whole conversation that a stored response answered, in order."""
        items: list[Item] = []
        while True:
            request = _requests.input_items(response_id, items[-1].id if items else None)
            page = await self._call(ItemList, request)
            items += page.data
            if not page.has_more:
                return items

    async def delete_response(self, response_id: str) -> None:
        await self._call(DeletedResponse, _requests.stored_response("DELETE", response_id))

    async def complete(self, prompt: Prompts, **options: Unpack[CompletionOptions]) -> Completion:
        """Continue a text or token ids, or several of either, with no template."""
        return await self._call(Completion, _requests.completion(prompt, options))

    async def tokenize(self, text: Messages, **options: Unpack[TokenizeOptions]) -> Tokens:
        """A text as it is, or messages in the model's template."""
        return await self._call(Tokens, _requests.tokenization(text, options))

    async def detokenize(self, tokens: Sequence[int], *, model: str = "default") -> str:
        request = Request("POST", "/detokenize", {"json": {"model": model, "tokens": [*tokens]}})
        text = await self._call(Text, request)
        return text.prompt

    async def tokenizer_info(self, model: str = "default") -> TokenizerInfo:
        request = Request("GET", "/tokenizer_info", {"params": {"model": model}})
        return await self._call(TokenizerInfo, request)

    async def load_adapter(
        self, name: str, path: str, *, replace: bool = False, model: str | None = None
    ) -> None:
        """Serve a LoRA as the model `name`. `path` is the server's, below an `adapter_dir`."""
        body = {"lora_name": name, "lora_path": path, "load_inplace": replace, "model": model}
        await self._text(self._endpoint.adapter("load", **body))

    async def unload_adapter(self, name: str) -> None:
        await self._text(self._endpoint.adapter("unload", lora_name=name))

    async def models(self) -> list[Model]:
        return (await self._call(ModelList, Request("GET", "/v1/models"))).data

    async def voices(self) -> list[Model]:
        return (await self._call(ModelList, Request("GET", "/v1/models"))).voices

    async def status(self) -> Status:
        return await self._call(Status, Request("GET", "/v1/status"))

    async def lms(self) -> list[Lm]:
        return (await self._call(LmList, Request("GET", "/v1/lms"))).data

    async def put_lm(self, name: str, source: FileLike, **options: Unpack[LmOptions]) -> Lm:
        """Store an LM file under `name`, or plain text to build one from."""
        return await self._call(Lm, self._endpoint.lm("PUT", name, source, params=given(options)))

    async def set_lm_defaults(
        self,
        name: str,
        *,
        weight: float | None = None,
        word_bonus: float | None = None,
        model: str | None = None,
        sha256: str | None = None,
    ) -> Lm:
        """Change the weights of a stored LM. One that is left out keeps its value.

        They are for the speech model `model` or, without it, for the one that `default` means.
        With `sha256`, they are refused if the LM no longer has that hash.
        """
        body = given({"weight": weight, "word_bonus": word_bonus, "model": model, "sha256": sha256})
        return await self._call(Lm, self._endpoint.lm("PATCH", name, json=body))

    async def delete_lm(self, name: str) -> Lm:
        return await self._call(Lm, self._endpoint.lm("DELETE", name))

    async def keyword_lists(self) -> list[str]:
        """The names of those that are stored."""
        lists = await self._call(KeywordLists, Request("GET", "/v1/keywords"))
        return [entry.name for entry in lists.data]

    async def keyword_list(self, name: str) -> KeywordList:
        return await self._call(KeywordList, self._endpoint.keyword_list("GET", name))

    async def put_keyword_list(self, name: str, keywords: Keywords) -> KeywordList:
        """Store keywords for requests to name in `keyword_list`, in place of any earlier ones."""
        return await self._call(KeywordList, self._endpoint.keyword_list("PUT", name, keywords))

    async def delete_keyword_list(self, name: str) -> None:
        await self._call(KeywordListName, self._endpoint.keyword_list("DELETE", name))

    async def close(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def _text(self, request: Request) -> str:
        async with self._response(request) as response:
            pass_on_warnings(response)
            return (await response.aread()).decode()

    async def _call(self, body: type[Body], request: Request) -> Body:
        async with self._response(request) as response:
            return body.model_validate_json(await response.aread())

    async def _events(
        self, read: Callable[[Any], Body], request: Request
    ) -> AsyncGenerator[Body, None]:
        finished = False
        async with self._response(request) as response:
            async for event in EventSource(response).aiter_sse():
                if event.data == END_OF_EVENTS:
                    finished = True
                else:
                    yield read(read_event(event.data))
        if not finished:
            raise ConnectionFailed(EVENTS_CUT_OFF)

    async def _socket_chunks(self, request: Request) -> AsyncGenerator[ChatCompletionChunk, None]:
        timeout = self._endpoint.timeout
        async with self._socket("/v1/chat/ws") as socket:
            with socket_errors(self.url):
                await socket.send(_requests.chat_over_socket(request))
                while "chunk" in (
                    event := read_event(await asyncio.wait_for(socket.recv(), timeout))
                ):
                    yield ChatCompletionChunk.model_validate(event["chunk"])

    async def _socket_events(self, request: Request) -> AsyncGenerator[ResponseEvent, None]:
        async with self._socket(request.path) as socket:
            with socket_errors(self.url):
                await socket.send(_requests.response_over_socket(request))
                while True:
                    payload = await asyncio.wait_for(socket.recv(), self._endpoint.timeout)
                    yield (event := response_event(read_event(payload)))
                    if ends_response(event):
                        return

    @asynccontextmanager
    async def _response(self, request: Request) -> AsyncIterator[httpx.Response]:
        for attempt in count():
            try:
                response = await self._send(request)
                break
            except ClientError as error:
                await asyncio.sleep(self._endpoint.wait_before_retry(error, attempt, request))
        async with aclosing(response):
            with http_errors(self.url):
                yield response

    async def _send(self, request: Request) -> httpx.Response:
        with request.arguments(asynchronous=True) as arguments, http_errors(self.url):
            response = await self._http.send(self._http.build_request(**arguments), stream=True)
            if not response.is_success:
                body = await response.aread()
                raise api_error(response.status_code, body, response.headers.get("retry-after"))
            return response

    @asynccontextmanager
    async def _socket(self, path: str) -> AsyncIterator[ClientConnection]:
        async with AsyncExitStack() as stack:
            for attempt in count():
                try:
                    with socket_errors(self.url):
                        socket = await stack.enter_async_context(
                            connect(**self._endpoint.socket_options(path))
                        )
                    break
                except ClientError as error:
                    await asyncio.sleep(self._endpoint.wait_before_retry(error, attempt))
            yield socket
