"""Checks an item that a client gives, and transcribes its audio."""

import io
from collections.abc import Awaitable, Callable

import numpy as np
import soundfile

from antiphon.audio.pcm import PcmDecoder, check_is_raw, sample_rate_of
from antiphon.chat.image_sources import from_base64
from antiphon.errors import InvalidRequest
from antiphon.gateway.realtime.conversation.history import new_id
from antiphon.gateway.resources.accounts import current_account, in_thread
from antiphon.gateway.state import GatewayState
from antiphon.gateway.transcription.pipeline import collected, transcribe
from antiphon.gateway.transcription.upload import AudioUpload, spooled_bytes
from antiphon_client.types.conversation import FunctionCallItem, Item, MessageItem
from antiphon_client.types.realtime import AudioFormat, AudioInput, Session
from antiphon_client.types.transcription import TranscriptionRequest

_DECODED_BYTES = 12  # for each character of base64, if it is G.711


async def prepare_item(
    item: Item, stream_session: Callable[[], Awaitable[Session]], gateway: GatewayState
) -> None:
    """It gets the ids that it lacks, and keeps no audio."""
    item.id, item.status = item.id or new_id("item"), "completed"
    if isinstance(item, FunctionCallItem):
        item.call_id = item.call_id or new_id("call")
    if not isinstance(item, MessageItem):
        return
    for part in item.content:
        if part.image_url and item.role != "user":
            raise InvalidRequest("only a user's message can hold images", param="item.content")
        if part.audio and part.transcript is None and item.role == "user":
            part.transcript = await _transcript(
                part.audio, (await stream_session()).audio.input, gateway
            )
        part.audio = None


async def _transcript(audio: str, audio_input: AudioInput, gateway: GatewayState) -> str:
    current_account().memory.add(_DECODED_BYTES * len(audio))
    fields = TranscriptionRequest(**audio_input.transcription.model_dump())
    with await in_thread(lambda: spooled_bytes(_wav(audio, audio_input.format))) as file:
        return (await collected(transcribe(AudioUpload(file, fields, []), gateway))).text


def _wav(audio: str, audio_format: AudioFormat) -> bytes:
    check_is_raw(data := from_base64(audio))
    decoder = PcmDecoder(rate := sample_rate_of(audio_format))
    samples = np.concatenate([decoder.feed(data, audio_format), decoder.flush()])
    soundfile.write(file := io.BytesIO(), samples, rate, format="WAV")
    return file.getvalue()
