"""Gives a transcript's words their speakers, by sending the audio to a speaker model."""

from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, closing
from dataclasses import dataclass

from antiphon.audio import AudioReader
from antiphon.errors import InvalidRequest, NotFound, Unavailable
from antiphon.gateway.resources.accounts import current_account
from antiphon.gateway.state import GatewayState
from antiphon.gateway.transcription.readers import audio_pieces, open_reader
from antiphon.gateway.transcription.retries import with_one_retry
from antiphon.gateway.transcription.upload import AudioUpload, spooled
from antiphon.gateway.workers.load import Load
from antiphon.gateway.workers.served_model import ServedModel
from antiphon.speech.speakers import messages as m
from antiphon.speech.speakers.excerpts import cut_excerpts, with_speakers
from antiphon.speech.speakers.types import SAMPLE_RATE, Excerpt
from antiphon.speech.types import Segment
from antiphon_client.types.transcription import TranscriptionRequest

_REFERENCE_BYTES = 4 * 16 * SAMPLE_RATE  # 16 seconds; the rest of a clip is not read
_HOW_TO_GET_ONE = (
    "Speakers need a WeSpeaker or 3D-Speaker embedding model in ONNX form: download one, such as "
    "voxceleb_resnet34_LM.onnx from huggingface.co/Wespeaker/wespeaker-voxceleb-resnet34-LM, and "
    "name it with --speaker-model or in a [speakers.NAME] table. channels=separate needs none."
)


@dataclass(frozen=True)
class Diarizer:
    """For one request."""

    upload: AudioUpload
    gateway: GatewayState
    known: tuple[m.KnownVoice, ...]

    @classmethod
    async def checked(cls, upload: AudioUpload, gateway: GatewayState) -> "Diarizer":
        """Tries the model and the reference clips, so that no fault waits for the transcript."""
        fields = upload.fields
        names, references = fields.known_speaker_names, fields.known_speaker_references
        if len(names) != len(references):
            raise InvalidRequest(
                f"{len(names)} known_speaker_names need as many known_speaker_references, "
                f"not {len(references)}",
                param="known_speaker_references",
            )
        current_account().memory.add(2 * _REFERENCE_BYTES * len(names))
        known = [
            m.KnownVoice(name, await gateway.audio_threads.run(1, _reference, reference, number))
            for number, (name, reference) in enumerate(zip(names, references, strict=True))
        ]
        diarizer = cls(upload, gateway, tuple(known))
        async with aclosing(diarizer.label([])) as events:
            async for _ in events:
                pass
        return diarizer

    async def label(
        self, segments: Sequence[Segment]
    ) -> AsyncGenerator[list[Segment] | None, None]:
        """None as a sign of life, and at last the segments with their speakers."""
        account = current_account()
        excerpts = await account.run(lambda: tuple(cut_excerpts(segments)))
        async with (
            self._model() as model,
            aclosing(
                with_one_retry(lambda: self._job(excerpts, model), self.upload, model, self.gateway)
            ) as events,
        ):
            async for event in events:
                if isinstance(event, m.SpeakerNames):
                    names = event.names
                else:
                    yield None
        yield await account.run(lambda: with_speakers(segments, excerpts, names))

    @asynccontextmanager
    async def _model(self) -> AsyncIterator[ServedModel]:
        async with AsyncExitStack() as stack:
            try:
                serving = self.gateway.catalog.serving("speakers", "default")
                model = await stack.enter_async_context(serving)
            except (NotFound, Unavailable) as error:
                if error.code not in ("model_not_found", "model_load_failed"):
                    raise
                cause = "this service has no speaker model"
                cause = cause if isinstance(error, NotFound) else error.message.rstrip(".")
                raise InvalidRequest(
                    f"{cause}. {_HOW_TO_GET_ONE}", param="speakers", code="no_speaker_model"
                ) from error
            yield model

    async def _job(
        self, excerpts: tuple[Excerpt, ...], model: ServedModel
    ) -> AsyncGenerator[m.Event, None]:
        count = self.upload.fields.speakers
        job = m.Diarize(excerpts, count if isinstance(count, int) else None, self.known)
        known_bytes = sum(len(voice.samples) for voice in self.known)
        load = Load.of_audio(excerpts[-1].end if excerpts else 0, known_bytes)
        async with AsyncExitStack() as stack:
            audio = None
            if excerpts:
                reader = await open_reader(self.upload, SAMPLE_RATE, None, self.gateway, stack)
                audio = audio_pieces(reader, self.gateway)
            call = self.gateway.catalog.choose(model, load).call(job, audio, load)
            async for event in await stack.enter_async_context(call):
                yield event


def needs_speaker_model(fields: TranscriptionRequest) -> bool:
    is_plain = fields.speakers == 1 and not fields.known_speaker_references
    return fields.wants_speakers and fields.channels == "mix" and not is_plain


def _reference(data_url: str, number: int) -> bytes:
    samples = bytearray()
    try:
        with spooled(data_url) as file, closing(AudioReader(file, SAMPLE_RATE, name="")) as reader:
            while len(samples) < _REFERENCE_BYTES and (piece := reader.read()) is not None:
                samples += piece.tobytes()
    except InvalidRequest as error:
        param = f"known_speaker_references[{number}]"
        raise InvalidRequest(f"{param}: {error.message}", param=param) from error
    return bytes(samples)
