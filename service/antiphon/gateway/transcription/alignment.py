"""Aligns a text to a file: the file is recognised, and the text's words take the times."""

from collections.abc import AsyncIterator, Sequence
from functools import partial
from itertools import groupby

from starlette.datastructures import FormData, UploadFile
from starlette.requests import Request

from antiphon.config import Limits
from antiphon.errors import InvalidRequest, TooLarge
from antiphon.gateway.http.bodies import validated
from antiphon.gateway.languages import asked_languages
from antiphon.gateway.resources.accounts import current_account, in_thread
from antiphon.gateway.state import CurrentGateway
from antiphon.gateway.transcription.dispatch import WORD_BYTES, Recognised
from antiphon.gateway.transcription.form import audio_form, known_fields
from antiphon.gateway.transcription.upload import AudioUpload
from antiphon.speech.alignment.script import Script
from antiphon.speech.alignment.timing import align
from antiphon.speech.types import Segment, join_words
from antiphon_client.types.alignment import AlignmentRequest
from antiphon_client.types.transcription import TranscriptDelta, TranscriptionRequest
from antiphon_kernels.errors import TextError
from antiphon_kernels.files import decode_text

_MATCHING_BYTES = 32 << 20
_CHARACTER_BYTES = WORD_BYTES // 5  # until the words have been counted
_LOW_CONFIDENCE = 0.5
_SHORTEST_MISSING_PASSAGE = 4  # words; fewer may well have been misheard


async def read_alignment(request: Request, gateway: CurrentGateway) -> AsyncIterator[AudioUpload]:
    """A dependency, like `read_upload`."""
    async with audio_form(request, gateway, other_files=1) as (form, file):
        account = current_account()
        text = await in_thread(partial(_text, form, gateway.limits))
        values, warnings = await account.run(
            partial(known_fields, form, AlignmentRequest, gateway.limits)
        )
        asked = validated(AlignmentRequest, values | {"text": text})
        fields = TranscriptionRequest(**asked.model_dump(exclude={"text"}))
        if fields.response_format == "json":
            fields.response_format = "verbose_json"
        account.memory.add(_CHARACTER_BYTES * len(text))
        script = await account.run(lambda: Script(text, next(iter(asked_languages(fields)), None)))
        account.memory.add(max(0, WORD_BYTES * len(script.words) - _CHARACTER_BYTES * len(text)))
        # English numbers are compared as words, and those of other languages as digits.
        fields.text_format = "verbatim" if script.is_english else "written"
        yield AudioUpload(file.file, fields, warnings, name=file.filename or "", script=script)


async def release_aligned(script: Script, recognised: Recognised) -> TranscriptDelta:
    """Give the transcript the script's words, with their times, in place of those withheld."""
    account, transcript = current_account(), recognised.transcript
    account.memory.add(_MATCHING_BYTES)
    segments = await account.run(partial(align, script, transcript.withheld, recognised.duration))
    recognised.warnings.extend(await account.run(lambda: _missing_passages(segments)))
    return await account.run(partial(transcript.release, segments))


def _text(form: FormData, limits: Limits) -> str:
    most = limits.text_characters
    match form.get("text"):
        case str(text):
            data = text.encode(errors="replace")
        case UploadFile(file=file):
            data = file.read(4 * most + 8)
        case _:
            raise InvalidRequest("the form needs a `text` part: what is said", param="text")
    try:
        if len(data) <= 4 * most + 4 and len(text := decode_text(data, "the text")) <= most:
            return text
    except TextError as error:
        raise InvalidRequest(str(error), param="text") from error
    message = f"the text is longer than {most:,} characters (limits.text_characters)"
    raise TooLarge(message, param="text")


def _missing_passages(segments: Sequence[Segment]) -> list[str]:
    """Subtitles have no place for a confidence, so it is a warning too."""
    words = (word for segment in segments for word in segment.words)
    runs = (
        list(run)
        for is_low, run in groupby(words, lambda w: w.confidence < _LOW_CONFIDENCE)
        if is_low
    )
    missing = [run for run in runs if len(run) >= _SHORTEST_MISSING_PASSAGE]
    if not missing:
        return []
    first = join_words(missing[0][:8])[:100]
    return [
        f"{sum(map(len, missing)):,} words of the text were not found in the audio; "
        f"the first are {first!r}, at {missing[0][0].start:.1f} s"
    ]
