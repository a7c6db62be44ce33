"""The stages of a file's request: recognition, then speakers or an alignment if asked for."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial

from antiphon.gateway.resources.accounts import current_account
from antiphon.gateway.state import GatewayState
from antiphon.gateway.transcription.alignment import release_aligned
from antiphon.gateway.transcription.dispatch import Recognised, recognise
from antiphon.gateway.transcription.retries import with_one_retry
from antiphon.gateway.transcription.speakers import Diarizer, needs_speaker_model
from antiphon.gateway.transcription.upload import AudioUpload
from antiphon_client.types.transcription import TranscriptDelta, TranscriptDone, Transcription

TranscriptEvents = AsyncGenerator[TranscriptDelta | TranscriptDone, None]


async def transcribe(upload: AudioUpload, gateway: GatewayState) -> TranscriptEvents:
    """Deltas as the work proceeds, then the whole result.

    Speakers and a script's times are known only at the end, so until then the deltas have no text.
    """
    by_voice, script = needs_speaker_model(upload.fields), upload.script
    diarizer = await Diarizer.checked(upload, gateway) if by_voice else None
    withhold = by_voice or script is not None
    async with aclosing(_recognised_events(upload, gateway, withhold=withhold)) as events:
        async for event in events:
            if isinstance(event, Recognised):
                recognised, transcript = event, event.transcript
            else:
                yield event
    if diarizer:
        async with aclosing(diarizer.label(transcript.withheld)) as steps:
            async for segments in steps:
                yield await current_account().run(partial(transcript.release, segments or []))
    if script:
        yield await release_aligned(script, recognised)
    done = await recognised.done()
    if script:
        done.text = done.result.text = script.text
    yield done


async def collected(events: TranscriptEvents) -> Transcription:
    """The result at the stream's end."""
    async with aclosing(events):
        (result,) = [event.result async for event in events if isinstance(event, TranscriptDone)]
    return result


async def _recognised_events(
    upload: AudioUpload, gateway: GatewayState, *, withhold: bool
) -> AsyncGenerator[TranscriptDelta | Recognised, None]:
    """A plain request sends nothing before its result, so its deltas may start over."""
    route = await gateway.speech_route(upload.fields, upload.task)
    async with gateway.catalog.serving("speech", upload.fields.model, route) as model:
        attempts = with_one_retry(
            partial(recognise, upload, model, gateway, withhold=withhold),
            upload,
            model,
            gateway,
            may_start_over=withhold or not upload.fields.stream,
        )
        async with aclosing(attempts) as events:
            async for event in events:
                yield event
