"""From OpenAI's messages to a worker's: their images fetched, and their audio turned into text."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from antiphon.chat.types import Image, Message, ToolCall
from antiphon.errors import InvalidRequest
from antiphon.gateway.chat.audio_parts import transcribe_audio_part
from antiphon.gateway.chat.images import load_image
from antiphon.gateway.resources.accounts import current_account
from antiphon.gateway.state import GatewayState
from antiphon.transcripts import cautions
from antiphon_client.types import chat as wire
from antiphon_client.types.answer import Heard

_STEPS_AT_ONCE = 100  # messages and parts, before other requests have their turn


class MessageConverter:
    def __init__(self, body: wire.ChatCompletionRequest, gateway: GatewayState) -> None:
        self._body = body
        self._gateway = gateway
        self._texts: list[str] = []  # not the transcripts, or a mistake would be repeated
        self._steps = 0
        self.transcripts: list[Heard] = []

    async def messages(self) -> tuple[Message, ...]:
        await self._check(await current_account().run(self._count_parts))
        return tuple([await self._message(*each) for each in enumerate(self._body.messages)])

    def _count_parts(self) -> Counter[str]:
        """Raises if a message holds what its role cannot."""
        counts = Counter[str]()
        for number, message in enumerate(self._body.messages):
            kinds = [part.type for part in _parts(message)]
            counts.update(kinds)
            if message.content is None and message.role != "assistant":
                raise _fault(number, "content", "only an assistant's message may have no content")
            if message.role != "user" and set(kinds) - {"text"}:
                raise _fault(number, "content", "only a user's message can hold images or audio")
            if message.tool_calls and message.role != "assistant":
                raise _fault(number, "tool_calls", "only an assistant's message can hold calls")
            if message.audio:
                raise _fault(
                    number, "audio", "no spoken answer is stored: give its text as content"
                )
            if message.function_call:
                raise _fault(number, "function_call", "this older form is not read: use tool_calls")
        return counts

    async def _check(self, counts: Counter[str]) -> None:
        """All else that can be refused before anything is fetched or transcribed."""
        gateway = self._gateway
        for kind, setting in (("image_url", "images"), ("input_audio", "audio_parts")):
            if counts[kind] > (most := getattr(gateway.limits, setting)):
                raise InvalidRequest(
                    f"{counts[kind]:,} {kind} parts are more than the {most} allowed "
                    f"(limits.{setting})",
                    param="messages",
                )
        model = await gateway.catalog.find_chat(self._body.model)
        gateway.catalog.check_room(model)
        if counts["image_url"] and model.joined_info and not model.joined_info.images:
            cause = f"the model {model.name!r} takes no images"
            raise InvalidRequest(cause, param="messages", code="unsupported_parameter")

    async def _message(self, number: int, message: wire.Message) -> Message:
        await self._yield_to_loop()
        parts = _parts(message)
        # Audio is transcribed in the light of what came before it, and so alike in every turn.
        self._texts += (part.text for part in parts if isinstance(part, wire.TextPart))
        text, images, after_text = "", [], False
        for place, part in enumerate(parts):
            await self._yield_to_loop()
            with _attributed_to(f"messages[{number}].content[{place}]"):
                if isinstance(part, wire.ImagePart):
                    data = await load_image(part.image_url.url, self._gateway.settings)
                    images.append(Image(data, len(text)))
                else:
                    text += "\n" * after_text + await self._text_of(part, number, place)
            after_text = not isinstance(part, wire.ImagePart)
        spoken = any(isinstance(part, wire.AudioPart) for part in parts)
        if spoken and not (text.strip() or images) and number == len(self._body.messages) - 1:
            raise _fault(number, "content", "no speech was heard in the audio", "no_speech")
        calls = (
            ToolCall(call.id, call.function.name, call.function.arguments)
            for call in message.tool_calls or ()
        )
        role = "system" if message.role == "developer" else message.role
        return Message(role, text, tuple(images), tuple(calls), message.tool_call_id)

    async def _yield_to_loop(self) -> None:
        self._steps += 1
        if self._steps % _STEPS_AT_ONCE == 0:
            await asyncio.sleep(0)

    async def _text_of(self, part: wire.TextPart | wire.AudioPart, number: int, place: int) -> str:
        if isinstance(part, wire.TextPart):
            return part.text
        listening = self._body.transcription or wire.Listening()
        transcript = await transcribe_audio_part(
            part.input_audio, self._texts, listening, self._gateway
        )
        self.transcripts.append(
            Heard(
                message=number,
                part=place,
                text=transcript.text,
                duration=transcript.usage.seconds,
                warnings=cautions(transcript) or None,
            )
        )
        return transcript.text


def _parts(message: wire.Message) -> list[wire.TextPart | wire.ImagePart | wire.AudioPart]:
    """A refusal is what the assistant said, and so is text."""
    content = message.content
    parts = [wire.TextPart(text=content)] if isinstance(content, str) else content or []
    refusal = [wire.TextPart(text=message.refusal)] if message.refusal else []
    return [
        wire.TextPart(text=part.refusal) if isinstance(part, wire.RefusalPart) else part
        for part in parts
    ] + refusal


def _fault(number: int, field: str, cause: str, code: str | None = None) -> InvalidRequest:
    param = f"messages[{number}].{field}"
    return InvalidRequest(f"{param}: {cause}", param=param, code=code)


@contextmanager
def _attributed_to(part: str) -> Iterator[None]:
    """Name the part, or the field of `transcription`, that a refusal is about."""
    try:
        yield
    except InvalidRequest as error:
        own = error.param in wire.Listening.model_fields
        param = f"transcription.{error.param}" if own else part
        raise type(error)(f"{param}: {error.message}", param=param, code=error.code) from error
