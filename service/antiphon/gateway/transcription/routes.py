"""The transcription and translation routes."""

import asyncio
import json
from contextlib import aclosing
from dataclasses import replace
from itertools import islice
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Depends, Response

from antiphon.gateway.http.bodies import documented
from antiphon.gateway.http.sse import EventStream
from antiphon.gateway.state import CurrentGateway, GatewayState
from antiphon.gateway.transcription.attempts import transcribe
from antiphon.gateway.transcription.form import AudioUpload, read_upload
from antiphon.transcripts import MEDIA_TYPES, cautions, render
from antiphon_client.types.transcription import (
    TranscriptDone,
    Transcription,
    TranscriptionRequest,
    VerboseTranscription,
)

router = APIRouter(tags=["speech"])

_LONGEST_HEADER = 2000  # proxies refuse responses whose headers pass 4 KiB
_DOCUMENTED: dict[str, Any] = {
    "response_model": VerboseTranscription | Transcription,
    "openapi_extra": documented(
        TranscriptionRequest, "multipart/form-data", file={"type": "string", "format": "binary"}
    ),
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


async def _respond(upload: AudioUpload, gateway: GatewayState) -> Response:
    events = transcribe(upload, gateway)
    if upload.fields.stream:
        return EventStream(events, omit_none=True)
    async with aclosing(events):
        (result,) = [event.result async for event in events if isinstance(event, TranscriptDone)]
    form = upload.fields.response_format
    body = await asyncio.to_thread(render, result, form, upload.fields)
    headers = {"Antiphon-Model": quote(result.model or ""), **_warning_header(result)}
    return Response(body, media_type=MEDIA_TYPES[form], headers=headers)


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
