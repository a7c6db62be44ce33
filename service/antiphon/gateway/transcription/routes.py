"""The routes that take a recording: transcription, translation and alignment."""

import asyncio
import json
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from itertools import islice
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Depends, Response
from pydantic import BaseModel

from antiphon.gateway.http.bodies import documented
from antiphon.gateway.http.sse import EventStream
from antiphon.gateway.state import CurrentGateway, GatewayState
from antiphon.gateway.transcription.alignment import read_alignment
from antiphon.gateway.transcription.form import read_upload
from antiphon.gateway.transcription.pipeline import TranscriptEvents, collected, transcribe
from antiphon.gateway.transcription.upload import AudioUpload
from antiphon.transcripts import MEDIA_TYPES, cautions, render
from antiphon.transcripts.turns import turns
from antiphon_client.types.alignment import AlignmentRequest
from antiphon_client.types.transcription import (
    DiarizedTranscription,
    TranscriptDelta,
    Transcription,
    TranscriptionRequest,
    VerboseTranscription,
)

router = APIRouter(tags=["speech"])

_LONGEST_HEADER = 2000  # proxies refuse responses whose headers pass 4 KiB
_FILE = {"type": "string", "format": "binary"}
_DOCUMENTED: dict[str, Any] = {
    "response_model": VerboseTranscription | DiarizedTranscription | Transcription,
    "openapi_extra": documented(TranscriptionRequest, "multipart/form-data", file=_FILE),
}


@router.post("/v1/audio/transcriptions", **_DOCUMENTED)
async def create_transcription(
    upload: Annotated[AudioUpload, Depends(read_upload)], gateway: CurrentGateway
) -> Response:
    """Transcribe an audio or video file."""
    return await _respond(upload, gateway)


@router.post("/v1/audio/translations", **_DOCUMENTED)
async def create_translation(
    upload: Annotated[AudioUpload, Depends(read_upload)], gateway: CurrentGateway
) -> Response:
    """Give a file's speech as English text. `language` is the one that is spoken."""
    return await _respond(replace(upload, task="translate"), gateway)


@router.post(
    "/v1/audio/alignments",
    response_model=VerboseTranscription,
    openapi_extra=documented(AlignmentRequest, "multipart/form-data", file=_FILE),
)
async def create_alignment(
    upload: Annotated[AudioUpload, Depends(read_alignment)], gateway: CurrentGateway
) -> Response:
    """Time the words of `text` by a recording of it, or make subtitles of them."""
    return await _respond(upload, gateway)


async def _respond(upload: AudioUpload, gateway: GatewayState) -> Response:
    form, events = upload.fields.response_format, transcribe(upload, gateway)
    if upload.fields.stream:
        return EventStream(_by_turns(events) if form == "diarized_json" else events, omit_none=True)
    result = await collected(events)
    body = await asyncio.to_thread(render, result, form, upload.fields)
    headers = {"Antiphon-Model": quote(result.model or ""), **_warning_header(result)}
    return Response(body, media_type=MEDIA_TYPES[form], headers=headers)


async def _by_turns(events: TranscriptEvents) -> AsyncGenerator[BaseModel, None]:
    """OpenAI's stream for `diarized_json`: each turn's text as a delta, and then the turn."""
    async with aclosing(events):
        async for event in events:
            if isinstance(event, TranscriptDelta):
                progress = event.model_copy(update={"delta": "", "logprobs": None})
                yield progress
                continue
            assert isinstance(event.result, VerboseTranscription)
            for turn, text in await asyncio.to_thread(list, turns(event.result)):
                yield progress.model_copy(update={"delta": text, "segment_id": turn.id})
                yield turn
            yield event


def _warning_header(result: Transcription) -> dict[str, str]:
    """Text and subtitles have no field for warnings, so they go in a header, as ASCII JSON."""
    kept: list[str] = []
    for caution in cautions(result):
        shortened = (caution[:length] + "..." for length in range(1000, 0, -100))
        fitting = (
            text
            for text in (caution, *shortened)
            if len(json.dumps([*kept, text])) <= _LONGEST_HEADER
        )
        kept += islice(fitting, 1)
    return {"Antiphon-Warnings": json.dumps(kept).replace("\x7f", "\\u007f")} if kept else {}
