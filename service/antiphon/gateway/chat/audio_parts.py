"""Transcribes the audio in a chat's messages, with the chat's names as keywords."""

import asyncio
from collections.abc import Iterable

from antiphon.gateway.context_hints import context_hints
from antiphon.gateway.state import GatewayState
from antiphon.gateway.transcription.pipeline import collected, transcribe
from antiphon.gateway.transcription.upload import AudioUpload, spooled
from antiphon_client.types.chat import InputAudio, Listening
from antiphon_client.types.transcription import Transcription, TranscriptionRequest


async def transcribe_audio_part(
    audio: InputAudio, said: Iterable[str], listening: Listening, gateway: GatewayState
) -> Transcription:
    names, prompt = context_hints(said, len(listening.keywords), gateway.limits)
    fields = TranscriptionRequest(
        model=listening.model,
        lm=listening.lm,
        keywords=[*listening.keywords, *names],
        prompt=prompt,
    )
    with await asyncio.to_thread(spooled, audio.data) as file:
        return await collected(transcribe(AudioUpload(file, fields, []), gateway))
