"""The blocking client. `AsyncClient` mirrors it line for line."""

import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from itertools import count
from typing import Any, Self, TypeVar, Unpack

import httpx
from httpx_sse import EventSource
from pydantic import BaseModel
from websockets.sync.client import ClientConnection, connect

from antiphon_client import _live_protocol, _requests, _talk_protocol
from antiphon_client._conversation import Conversation
from antiphon_client._errors import ClientError, ConnectionFailed
from antiphon_client._live import Live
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
from antiphon_client._talk import Talk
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


class Client:
    """Talks to one Antiphon service. Safe to share between threads.

    The keys default to `ANTIPHON_API_KEY` and `ANTIPHON_ADMIN_KEY`. `timeout` is how many seconds
    the server may stay silent; by default there is no limit, since hours of audio take a while.
    A busy or unreachable server is tried `retries` more times, but never once an answer has begun.
    """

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
            self._http = httpx.Client(**self._endpoint.http_options())
        self.url = self._endpoint.url

    def transcribe(
        self, audio: FileLike, **options: Unpack[TranscribeOptions]
    ) -> VerboseTranscription:
        """Transcribe a path, bytes or an open file."""
        request = _requests.transcription(audio, options, stream=False)
        return self._call(VerboseTranscription, request)

    def translate(
        self, audio: FileLike, **options: Unpack[TranscribeOptions]
    ) -> VerboseTranscription:
        """Give speech in any language as English text."""
        return self.transcribe(audio, **(options | TranscribeOptions(task="translate")))

    def transcribe_stream(
        self, audio: FileLike, **options: Unpack[TranscribeOptions]
    ) -> Generator[TranscriptDelta | TranscriptDone, None, None]:
        """Text as it is recognised. The last event's `result` is what `transcribe` returns."""
        return self._events(transcript_event, _requests.transcription(audio, options, stream=True))

    def subtitles(
        self, audio: FileLike, format: SubtitleFormat = "srt", **options: Unpack[TranscribeOptions]
    ) -> str:
        """The text of a subtitle file for this audio or video."""
        request = _requests.transcription(audio, options, stream=False, response_format=format)
        return self._text(request)

    def align(
        self, audio: FileLike, text: str, **options: Unpack[AlignOptions]
    ) -> VerboseTranscription:
        """Time the words of `text`. Those that are not in the audio have a low confidence."""
        request = _requests.alignment(audio, text, options, stream=False)
        return self._call(VerboseTranscription, request)

    def align_stream(
        self, audio: FileLike, text: str, **options: Unpack[AlignOptions]
    ) -> Generator[TranscriptDelta | TranscriptDone, None, None]:
        """Progress. The last event's `result` is what `align` returns."""
        return self._events(
            transcript_event, _requests.alignment(audio, text, options, stream=True)
        )

    def aligned_subtitles(
        self,
        audio: FileLike,
        text: str,
        format: SubtitleFormat = "srt",
        **options: Unpack[AlignOptions],
    ) -> str:
        """A subtitle file of `text`, timed by this audio or video."""
        request = _requests.alignment(audio, text, options, stream=False, response_format=format)
        return self._text(request)

    def speak(
        self, text: str, format: SpeechFormat = "wav", **options: Unpack[SpeakOptions]
    ) -> bytes:
        """An audio file of this text."""
        with self._response(_requests.speech(text, format, options, stream=False)) as response:
            return response.read()

    def speak_stream(
        self, text: str, format: SpeechFormat = "pcm", **options: Unpack[SpeakOptions]
    ) -> Generator[bytes, None, None]:
        """The same as it is made. `pcm` is 16-bit mono at 24 kHz, in whole samples."""
        with self._response(_requests.speech(text, format, options, stream=True)) as response:
            yield from response.iter_bytes(_requests.AUDIO_PIECE_BYTES)

    @contextmanager
    def live(
        self, audio: Iterable[bytes] | None = None, **options: Unpack[LiveOptions]
    ) -> Iterator[Live]:
        """Open a live stream. Pieces of `audio` are sent in the background until they run out."""
        with self._socket(_live_protocol.PATH) as socket:
            live = Live(socket, self._endpoint)
            live.update(**options)
            if audio is not None:
                threading.Thread(target=live._send_all, args=(audio,), daemon=True).start()
            yield live

    @contextmanager
    def talk(self, **options: Unpack[TalkOptions]) -> Iterator[Talk]:
        """Open a spoken conversation."""
        with self._socket(_talk_protocol.PATH) as socket:
            talk = Talk(socket, self._endpoint)
            talk._open(options)
            yield talk

    def chat(self, messages: Messages, **options: Unpack[ChatOptions]) -> ChatCompletion:
        """Answer a conversation, or a single question."""
        return self._call(ChatCompletion, _requests.chat(messages, options, stream=False))

    def chat_stream(
        self, messages: Messages, *, socket: bool = False, **options: Unpack[ChatOptions]
    ) -> Generator[ChatCompletionChunk, None, None]:
        """The answer as it is written, over SSE or a socket. Leaving early cancels the work."""
        request = _requests.chat(messages, options, stream=True)
        if socket:
            return self._socket_chunks(request)
        return self._events(ChatCompletionChunk.model_validate, request)

    def conversation(
        self, system: str | None = None, **options: Unpack[ChatOptions]
    ) -> Conversation:
        return Conversation(self, system, options)

    def respond(self, input: ResponseInput, **options: Unpack[ResponseOptions]) -> Response:
        """Answer through the Responses API, which can keep the conversation on the server."""
        return self._call(Response, _requests.response(input, options, stream=False))

    def respond_stream(
        self, input: ResponseInput, *, socket: bool = False, **options: Unpack[ResponseOptions]
    ) -> Generator[ResponseEvent, None, None]:
        """Over SSE or a socket. The last event's `response` is what `respond` returns."""
        request = _requests.response(input, options, stream=True)
        return self._socket_events(request) if socket else self._events(response_event, request)

    def response(self, response_id: str) -> Response:
        """One that this key has stored."""
        return self._call(Response, _requests.stored_response("GET", response_id))

    def input_items(self, response_id: str) -> list[Item]:
        """The whole conversation that a stored response answered, in order."""
        items: list[Item] = []
        while True:
            request = _requests.input_items(response_id, items[-1].id if items else None)
            page = self._call(ItemList, request)
            items += page.data
            if not page.has_more:
                return items

    def delete_response(self, response_id: str) -> None:
        self._call(DeletedResponse, _requests.stored_response("DELETE", response_id))

    def complete(self, prompt: Prompts, **options: Unpack[CompletionOptions]) -> Completion:
        """Continue a text or token ids, or several of either, with no template."""
        return self._call(Completion, _requests.completion(prompt, options))

    def tokenize(self, text: Messages, **options: Unpack[TokenizeOptions]) -> Tokens:
        """A text as it is, or messages in the model's template."""
        return self._call(Tokens, _requests.tokenization(text, options))

    def detokenize(self, tokens: Sequence[int], *, model: str = "default") -> str:
        request = Request("POST", "/detokenize", {"json": {"model": model, "tokens": [*tokens]}})
        text = self._call(Text, request)
        return text.prompt

    def tokenizer_info(self, model: str = "default") -> TokenizerInfo:
        request = Request("GET", "/tokenizer_info", {"params": {"model": model}})
        return self._call(TokenizerInfo, request)

    def load_adapter(
        self, name: str, path: str, *, replace: bool = False, model: str | None = None
    ) -> None:
        """Serve a LoRA as the model `name`. `path` is the server's, below an `adapter_dir`."""
        body = {"lora_name": name, "lora_path": path, "load_inplace": replace, "model": model}
        self._text(self._endpoint.adapter("load", **body))

    def unload_adapter(self, name: str) -> None:
        self._text(self._endpoint.adapter("unload", lora_name=name))

    def models(self) -> list[Model]:
        return self._call(ModelList, Request("GET", "/v1/models")).data

    def voices(self) -> list[Model]:
        return self._call(ModelList, Request("GET", "/v1/models")).voices

    def status(self) -> Status:
        return self._call(Status, Request("GET", "/v1/status"))

    def lms(self) -> list[Lm]:
        return self._call(LmList, Request("GET", "/v1/lms")).data

    def put_lm(self, name: str, source: FileLike, **options: Unpack[LmOptions]) -> Lm:
        """Store an LM file under `name`, or plain text to build one from."""
        return self._call(Lm, self._endpoint.lm("PUT", name, source, params=given(options)))

    def set_lm_defaults(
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
        return self._call(Lm, self._endpoint.lm("PATCH", name, json=body))

    def delete_lm(self, name: str) -> Lm:
        return self._call(Lm, self._endpoint.lm("DELETE", name))

    def keyword_lists(self) -> list[str]:
        """The names of those that are stored."""
        lists = self._call(KeywordLists, Request("GET", "/v1/keywords"))
        return [entry.name for entry in lists.data]

    def keyword_list(self, name: str) -> KeywordList:
        return self._call(KeywordList, self._endpoint.keyword_list("GET", name))

    def put_keyword_list(self, name: str, keywords: Keywords) -> KeywordList:
        """Store keywords for requests to name in `keyword_list`, in place of any earlier ones."""
        return self._call(KeywordList, self._endpoint.keyword_list("PUT", name, keywords))

    def delete_keyword_list(self, name: str) -> None:
        self._call(KeywordListName, self._endpoint.keyword_list("DELETE", name))

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _text(self, request: Request) -> str:
        with self._response(request) as response:
            pass_on_warnings(response)
            return response.read().decode()

    def _call(self, body: type[Body], request: Request) -> Body:
        with self._response(request) as response:
            return body.model_validate_json(response.read())

    def _events(self, read: Callable[[Any], Body], request: Request) -> Generator[Body, None, None]:
        finished = False
        with self._response(request) as response:
            for event in EventSource(response).iter_sse():
                if event.data == END_OF_EVENTS:
                    finished = True
                else:
                    yield read(read_event(event.data))
        if not finished:
            raise ConnectionFailed(EVENTS_CUT_OFF)

    def _socket_chunks(self, request: Request) -> Generator[ChatCompletionChunk, None, None]:
        with self._socket("/v1/chat/ws") as socket, socket_errors(self.url):
            socket.send(_requests.chat_over_socket(request))
            while "chunk" in (event := read_event(socket.recv(self._endpoint.timeout))):
                yield ChatCompletionChunk.model_validate(event["chunk"])

    def _socket_events(self, request: Request) -> Generator[ResponseEvent, None, None]:
        with self._socket(request.path) as socket, socket_errors(self.url):
            socket.send(_requests.response_over_socket(request))
            while True:
                event = response_event(read_event(socket.recv(self._endpoint.timeout)))
                yield event
                if ends_response(event):
                    return

    @contextmanager
    def _response(self, request: Request) -> Iterator[httpx.Response]:
        for attempt in count():
            try:
                response = self._send(request)
                break
            except ClientError as error:
                time.sleep(self._endpoint.wait_before_retry(error, attempt, request))
        with closing(response), http_errors(self.url):
            yield response

    def _send(self, request: Request) -> httpx.Response:
        with request.arguments() as arguments, http_errors(self.url):
            response = self._http.send(self._http.build_request(**arguments), stream=True)
            if not response.is_success:
                body = response.read()
                raise api_error(response.status_code, body, response.headers.get("retry-after"))
            return response

    @contextmanager
    def _socket(self, path: str) -> Iterator[ClientConnection]:
        with ExitStack() as stack:
            for attempt in count():
                try:
                    with socket_errors(self.url):
                        socket = stack.enter_context(connect(**self._endpoint.socket_options(path)))
                    break
                except ClientError as error:
                    time.sleep(self._endpoint.wait_before_retry(error, attempt))
            yield socket
