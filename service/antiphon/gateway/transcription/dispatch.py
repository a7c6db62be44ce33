"""Streams an uploaded file through the speech workers, one job for each channel."""

import asyncio
import os
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AsyncExitStack, ExitStack
from dataclasses import dataclass, field
from functools import partial

from antiphon.audio import AudioReader, TrackChoice
from antiphon.errors import InvalidRequest
from antiphon.gateway.languages import asked_languages, language_name
from antiphon.gateway.resources.accounts import current_account
from antiphon.gateway.state import GatewayState
from antiphon.gateway.transcription.form import AudioUpload
from antiphon.gateway.transcription.options import decode_options
from antiphon.gateway.transcription.response_builder import TranscriptionBuilder
from antiphon.gateway.workers.load import Load
from antiphon.gateway.workers.served_model import ServedModel
from antiphon.link.messages import ModelInfo
from antiphon.speech import messages as m
from antiphon.speech.types import Segment
from antiphon_client.types.transcription import TranscriptDelta, TranscriptDone

_WORD_BYTES = 1500  # of memory, in the fullest response


@dataclass
class _Channel:
    number: int | None  # None for the mix
    events: AsyncIterator[m.Event]
    waiting: deque[Segment] = field(default_factory=deque)
    seconds_done: float = 0
    finished: bool = False


async def recognise(
    upload: AudioUpload, model: ServedModel, gateway: GatewayState
) -> AsyncGenerator[TranscriptDelta | TranscriptDone, None]:
    """Deltas as the work proceeds, then the whole result."""
    fields = upload.fields
    info = model.serving_info()
    transcript = TranscriptionBuilder(fields, upload.warnings, model.name, upload.task)
    async with AsyncExitStack() as stack:
        options = await decode_options(
            fields, info, gateway, stack.enter_context(ExitStack()), upload.task
        )
        readers = await _open_readers(upload, info, gateway, stack)
        channels = []
        for number, reader in readers.items():
            load = Load.of_file(_likely_seconds(reader, upload), options)
            replica = gateway.catalog.choose(model, load)
            call = replica.call(m.TranscribeFile(options), _audio(reader, gateway), load)
            channels.append(_Channel(number, await stack.enter_async_context(call)))
        while unfinished := [channel for channel in channels if not channel.finished]:
            # Each channel has its own reader, so waiting for one never blocks another's input.
            await _advance(next(c for c in unfinished if not c.waiting), transcript)
            seconds_done = min(channel.seconds_done for channel in channels)
            yield transcript.extend(_in_order(channels), seconds_done, reader.stated_duration)
    language = language_name(transcript.language, options, info)
    warnings = [warning for reader in readers.values() for warning in reader.warnings]
    yield await current_account().run(
        partial(transcript.finish, reader.duration, language, warnings)
    )


async def _open_readers(
    upload: AudioUpload, info: ModelInfo, gateway: GatewayState, stack: AsyncExitStack
) -> dict[int | None, AudioReader]:
    limits, loop = gateway.limits, asyncio.get_running_loop()
    track = TrackChoice(upload.fields.audio_track, asked_languages(upload.fields))

    async def open_reader(channel: int | None) -> AudioReader:
        assert info.sample_rate
        reader = await gateway.audio_threads.run(
            1,
            partial(AudioReader, name=upload.name),
            upload.file,
            info.sample_rate,
            channel,
            limits.audio_seconds,
            track,
        )
        stack.callback(loop.run_in_executor, None, reader.close)
        return reader

    if upload.fields.channels == "mix":
        return {None: await open_reader(None)}
    first = await open_reader(0)
    if first.channels > limits.separate_channels:
        raise InvalidRequest(
            f"the file has {first.channels} channels, and at most {limits.separate_channels} "
            "are transcribed apart (limits.separate_channels)",
            param="channels",
        )
    return {n: await open_reader(n) if n else first for n in range(first.channels)}


def _likely_seconds(reader: AudioReader, upload: AudioUpload) -> float:
    """A file that does not say how long it is, such as a browser's, is taken for 64 kbit/s."""
    return reader.stated_duration or os.fstat(upload.file.fileno()).st_size / 8_000


async def _audio(reader: AudioReader, gateway: GatewayState) -> AsyncIterator[m.Input]:
    while (piece := await gateway.audio_threads.run(1, reader.read)) is not None:
        yield m.Audio(piece.tobytes())


async def _advance(channel: _Channel, transcript: TranscriptionBuilder) -> None:
    event = await anext(channel.events)
    if isinstance(event, m.FinalSegments):
        words = sum(len(segment.words) for segment in event.segments)
        current_account().memory.add(_WORD_BYTES * words)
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
