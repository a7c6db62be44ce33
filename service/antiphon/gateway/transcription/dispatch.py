"""Streams an uploaded file through the speech workers, one job for each channel."""

import os
import time
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AsyncExitStack, ExitStack
from dataclasses import dataclass, field, replace
from functools import partial

from antiphon.audio import AudioReader
from antiphon.errors import InvalidRequest
from antiphon.gateway import metrics
from antiphon.gateway.languages import language_name
from antiphon.gateway.resources.accounts import current_account
from antiphon.gateway.state import GatewayState
from antiphon.gateway.transcription.options import decode_options
from antiphon.gateway.transcription.readers import audio_pieces, open_reader
from antiphon.gateway.transcription.response_builder import TranscriptionBuilder
from antiphon.gateway.transcription.upload import AudioUpload
from antiphon.gateway.workers.load import Load
from antiphon.gateway.workers.served_model import ServedModel
from antiphon.link.messages import ModelInfo
from antiphon.speech import messages as m
from antiphon.speech.types import Segment
from antiphon_client.types.transcription import TranscriptDelta, TranscriptDone

WORD_BYTES = 1500  # of memory, in the fullest response


@dataclass
class _Channel:
    number: int | None  # None for the mix
    events: AsyncIterator[m.Event]
    waiting: deque[Segment] = field(default_factory=deque)
    seconds_done: float = 0
    finished: bool = False


@dataclass(frozen=True)
class Recognised:
    transcript: TranscriptionBuilder
    duration: float
    language: str
    warnings: list[str]

    async def done(self) -> TranscriptDone:
        finish = partial(self.transcript.finish, self.duration, self.language, self.warnings)
        return await current_account().run(finish)


async def recognise(
    upload: AudioUpload, model: ServedModel, gateway: GatewayState, *, withhold: bool = False
) -> AsyncGenerator[TranscriptDelta | Recognised, None]:
    """Deltas as the work proceeds, then all that was recognised.

    With `withhold` the deltas only tell progress, and a later stage releases the segments.
    """
    fields, began = upload.fields, time.monotonic()
    info = model.serving_info()
    transcript = TranscriptionBuilder(fields, upload.warnings, model.name, upload.task)
    async with AsyncExitStack() as stack:
        options = await decode_options(
            fields, info, gateway, stack.enter_context(ExitStack()), upload.task
        )
        if upload.script:
            options = replace(options, prompt=upload.script.prose, prompt_is_script=True)
        readers = await _open_readers(upload, info, gateway, stack)
        channels = []
        for number, reader in readers.items():
            load = Load.of_file(_likely_seconds(reader, upload), options)
            replica = gateway.catalog.choose(model, load)
            call = replica.call(m.TranscribeFile(options), audio_pieces(reader, gateway), load)
            channels.append(_Channel(number, await stack.enter_async_context(call)))
        while unfinished := [channel for channel in channels if not channel.finished]:
            # Each channel has its own reader, so waiting for one never blocks another's input.
            await _advance(next(c for c in unfinished if not c.waiting), transcript)
            seconds_done = min(channel.seconds_done for channel in channels)
            segments = _in_order(channels)
            if withhold:
                transcript.withheld += (segment for segment, _ in segments)
            yield transcript.extend(
                [] if withhold else segments, seconds_done, reader.stated_duration
            )
    language = language_name(transcript.language, options, info)
    warnings = [warning for reader in readers.values() for warning in reader.warnings]
    if reader.duration:
        metrics.AUDIO_SECONDS.labels(model.name).inc(round(reader.duration, 6))
        factor = (time.monotonic() - began) / reader.duration
        metrics.REAL_TIME_FACTOR.labels(model.name).observe(factor)
    yield Recognised(transcript, reader.duration, language, warnings)


async def _open_readers(
    upload: AudioUpload, info: ModelInfo, gateway: GatewayState, stack: AsyncExitStack
) -> dict[int | None, AudioReader]:
    assert info.sample_rate
    open_channel = partial(open_reader, upload, info.sample_rate, gateway=gateway, stack=stack)
    if upload.fields.channels == "mix":
        return {None: await open_channel(None)}
    first, most = await open_channel(0), gateway.limits.separate_channels
    if first.channels > most:
        raise InvalidRequest(
            f"the file has {first.channels} channels, and at most {most} "
            "are transcribed apart (limits.separate_channels)",
            param="channels",
        )
    return {n: await open_channel(n) if n else first for n in range(first.channels)}


def _likely_seconds(reader: AudioReader, upload: AudioUpload) -> float:
    """A file that does not say how long it is, such as a browser's, is taken for 64 kbit/s."""
    return reader.stated_duration or os.fstat(upload.file.fileno()).st_size / 8_000


async def _advance(channel: _Channel, transcript: TranscriptionBuilder) -> None:
    event = await anext(channel.events)
    if isinstance(event, m.FinalSegments):
        words = sum(len(segment.words) for segment in event.segments)
        current_account().memory.add(WORD_BYTES * words)
        channel.waiting.extend(event.segments)
        channel.seconds_done = event.seconds_done
    elif isinstance(event, m.FileSummary):
        transcript.note(event, channel.number)
        channel.finished = True


def _in_order(channels: list[_Channel]) -> list[tuple[Segment, int | None]]:
    """Take the waiting segments before which no channel can still bring an earlier one."""
    taken = []
    while all(c.waiting or c.finished for c in channels) and any(c.waiting for c in channels):
        earliest = min((c for c in channels if c.waiting), key=lambda c: c.waiting[0].start)
        taken.append((earliest.waiting.popleft(), earliest.number))
    return taken
