"""`POST /v1/audio/speech`."""

import base64
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel
from starlette.types import Receive, Scope, Send

from antiphon.audio.encoding import FORMATS, AudioEncoder
from antiphon.errors import InvalidRequest, utf8_problem
from antiphon.gateway.http.bodies import documented, read_json
from antiphon.gateway.http.sse import EventStream
from antiphon.gateway.resources.accounts import current_account
from antiphon.gateway.state import CurrentGateway, GatewayState
from antiphon.gateway.synthesis.synthesizer import Synthesizer, check_length, voice_name
from antiphon.synthesis.messages import Synthesize
from antiphon.synthesis.phrases import split_phrases
from antiphon_client.types import speech as wire

router = APIRouter(tags=["voice"])

_EVENT_BYTES = 24_000  # some clients refuse a line of more than 64 KiB


@router.post(
    "/v1/audio/speech",
    response_class=Response,
    responses={200: {"content": {each.media_type: {} for each in FORMATS.values()}}},
    openapi_extra=documented(wire.SpeechRequest),
)
async def create_speech(request: Request, gateway: CurrentGateway) -> Response:
    """Speak a text. The audio comes sentence by sentence."""
    with gateway.admitting("voice"):
        body = await read_json(request, wire.SpeechRequest, gateway.limits)
    check_length(body.input, gateway.limits, "input")
    if problem := utf8_problem(body.input) or (not body.input.strip() and "there is no text"):
        raise InvalidRequest(f"input: {problem}", param="input")
    voice = voice_name(gateway.catalog, wire.name_of(body.voice), body.model)
    synthesizer = Synthesizer(gateway.catalog, voice, Synthesize(wire.SAMPLE_RATE, body.speed))
    phrases = await current_account().run(lambda: split_phrases(body.input.strip()))
    audio = _encoded(body, synthesizer, phrases, gateway)
    if body.stream_format == "sse":
        return EventStream(_as_events(audio, len(body.input)))
    return _AudioStream(audio, FORMATS[body.response_format].media_type)


async def _encoded(
    body: wire.SpeechRequest,
    synthesizer: Synthesizer,
    phrases: Sequence[str],
    gateway: GatewayState,
) -> AsyncGenerator[bytes, None]:
    async def each_phrase() -> AsyncIterator[str]:
        for phrase in phrases:
            yield phrase

    # libsndfile cannot read a FLAC file whose header has no length, so that is sent only if asked.
    is_file = body.response_format == "flac" and "stream_format" not in body.model_fields_set
    is_whole = is_file or body.stream_format == "file" or len(phrases) == 1
    encoder = AudioEncoder(body.response_format, wire.SAMPLE_RATE, whole=is_whole)
    async with aclosing(synthesizer.speak(each_phrase(), len(body.input))) as spoken:
        async for phrase in spoken:
            if is_whole:
                current_account().memory.add(2 * len(phrase.pcm))
            if data := await gateway.audio_threads.run(1, encoder.feed, phrase.pcm):
                yield data
    yield await gateway.audio_threads.run(1, encoder.finish)


async def _as_events(
    audio: AsyncGenerator[bytes, None], characters: int
) -> AsyncGenerator[BaseModel, None]:
    async with aclosing(audio):
        async for data in audio:
            for start in range(0, len(data), _EVENT_BYTES):
                piece = data[start : start + _EVENT_BYTES]
                yield wire.SpeechDelta(audio=base64.b64encode(piece).decode())
    yield wire.SpeechDone(usage=wire.SpeechUsage(input_tokens=characters, total_tokens=characters))


class _AudioStream(Response):
    """The headers wait for the first audio, so an early failure still gets its own status.

    A later one breaks the connection off, which no client takes for the audio's end.
    """

    def __init__(self, audio: AsyncGenerator[bytes, None], media_type: str) -> None:
        super().__init__()
        self._audio = audio
        self._opening = [(b"content-type", media_type.encode()), (b"x-accel-buffering", b"no")]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self._audio) as audio:
            data: bytes | None = await anext(audio)
            await send({"type": "http.response.start", "status": 200, "headers": self._opening})
            while data is not None:
                await send({"type": "http.response.body", "body": data, "more_body": True})
                data = await anext(audio, None)
            await send({"type": "http.response.body", "body": b""})
