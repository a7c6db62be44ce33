"""An uploaded file's audio, as the input of a worker's job."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from functools import partial

from antiphon.audio import AudioReader, TrackChoice
from antiphon.gateway.languages import asked_languages
from antiphon.gateway.state import GatewayState
from antiphon.gateway.transcription.upload import AudioUpload
from antiphon.speech.messages import Audio


async def open_reader(
    upload: AudioUpload,
    rate: int,
    channel: int | None,
    gateway: GatewayState,
    stack: AsyncExitStack,
) -> AudioReader:
    """`stack` closes it."""
    reader = await gateway.audio_threads.run(
        1,
        partial(AudioReader, name=upload.name),
        upload.file,
        rate,
        channel,
        gateway.limits.audio_seconds,
        TrackChoice(upload.fields.audio_track, asked_languages(upload.fields)),
    )
    stack.callback(asyncio.get_running_loop().run_in_executor, None, reader.close)
    return reader


async def audio_pieces(reader: AudioReader, gateway: GatewayState) -> AsyncIterator[Audio]:
    while (piece := await gateway.audio_threads.run(1, reader.read)) is not None:
        yield Audio(piece.tobytes())
