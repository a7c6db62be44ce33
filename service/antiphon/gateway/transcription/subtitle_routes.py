"""Subtitles from words that are already timed, such as a live stream's."""

import math

from fastapi import APIRouter, Request
from fastapi.responses import PlainTextResponse

from antiphon.errors import InvalidRequest
from antiphon.gateway.http.bodies import documented, read_json
from antiphon.gateway.resources.accounts import current_account
from antiphon.gateway.state import CurrentGateway
from antiphon.transcripts import MEDIA_TYPES, render_cues
from antiphon.transcripts.cues import LINE_WIDTH, cut_phrases
from antiphon_client.types.subtitles import SubtitlesRequest

router = APIRouter(tags=["speech"])

_LONGEST_WORD = 1000
_BYTES_PER_LINE = 200


@router.post(
    "/v1/subtitles", response_class=PlainTextResponse, openapi_extra=documented(SubtitlesRequest)
)
async def create_subtitles(request: Request, gateway: CurrentGateway) -> PlainTextResponse:
    """Write timed words as SRT or WebVTT, as the transcription route would. No model runs."""
    body = await read_json(request, SubtitlesRequest, gateway.limits)
    longest_word = max(_LONGEST_WORD, gateway.limits.keyword_length)
    characters = sum(len(word.word) for phrase in body.phrases for word in phrase)
    current_account().memory.add(
        _BYTES_PER_LINE * characters // (body.max_line_width or LINE_WIDTH)
    )
    text = await current_account().run(lambda: _write(body, longest_word))
    current_account().memory.add(len(text))
    return PlainTextResponse(text, media_type=MEDIA_TYPES[body.response_format])


def _write(body: SubtitlesRequest, longest_word: int) -> str:
    duration = math.inf if body.duration is None else body.duration
    for number, phrase in enumerate(body.phrases):
        earliest = 0.0
        for place, word in enumerate(phrase):
            if not earliest <= word.start <= word.end <= duration:
                param = f"phrases[{number}][{place}]"
                cause = (
                    "words must be in time order, and end after they start and within `duration`"
                )
                raise InvalidRequest(f"{param}: {cause}", param=param)
            if len(word.word) > longest_word:
                param = f"phrases[{number}][{place}].word"
                raise InvalidRequest(f"{param}: at most {longest_word:,} characters", param=param)
            earliest = word.start
    return render_cues(cut_phrases(body.phrases, duration, body), body.response_format)
