"""Runs phrases through a voice worker."""

from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator
from dataclasses import dataclass

from antiphon.config import Limits
from antiphon.errors import InvalidRequest, NotFound, TooLarge
from antiphon.gateway import metrics
from antiphon.gateway.identity import caller_label
from antiphon.gateway.workers.catalog import ModelCatalog
from antiphon.gateway.workers.load import Load
from antiphon.synthesis import messages as m
from antiphon.synthesis.types import OPENAI_VOICES

_CHARACTERS_PER_SECOND = 15


def check_length(text: str, limits: Limits, param: str) -> None:
    if len(text) > (most := limits.spoken_characters):
        message = f"the input is longer than {most:,} characters (limits.spoken_characters)"
        raise TooLarge(message, param=param)


def voice_name(catalog: ModelCatalog, voice: str, model: str = "default") -> str:
    """The name to serve. A voice that the service has wins, and OpenAI's leave it to `model`."""
    is_ours = any(each.kind == "voice" and each.answers_to(voice) for each in catalog)
    is_general = not is_ours and voice.lower() in ("default", *OPENAI_VOICES)
    if not catalog.by_preference("voice"):
        raise NotFound(
            "this service has no voice: name one, such as en_US-ljspeech-medium, with "
            "--voice-model or in a [voice.NAME] table",
            param="voice",
            code="model_not_found",
        )
    catalog.find("voice", model)
    try:
        catalog.find("voice", name := model if is_general else voice)
    except InvalidRequest as error:
        raise type(error)(error.message, param="voice", code=error.code) from None
    return name


@dataclass(frozen=True)
class Synthesizer:
    catalog: ModelCatalog
    voice: str  # from `voice_name`
    job: m.Synthesize

    async def speak(
        self, phrases: AsyncIterable[str], characters: int = 0
    ) -> AsyncGenerator[m.SpokenPhrase, None]:
        """`characters` is how many there will be, if that is known."""
        load = Load.of_audio(characters / _CHARACTERS_PER_SECOND / self.job.speed, characters)

        async def inputs() -> AsyncIterator[m.Phrase]:
            async for text in phrases:
                metrics.KEY_CHARACTERS.labels(caller_label.get()).inc(len(text))
                yield m.Phrase(text)

        async with (
            self.catalog.serving("voice", self.voice, load=load) as model,
            self.catalog.choose(model, load).call(self.job, inputs(), load) as events,
        ):
            async for spoken in events:
                seconds = len(spoken.pcm) / 2 / self.job.sample_rate
                load.audio_seconds = max(0, load.audio_seconds - seconds)
                metrics.SPOKEN_SECONDS.labels(model.name).inc(seconds)
                yield spoken
