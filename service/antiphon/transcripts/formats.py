"""The response formats."""

import html

from antiphon.system.wording import list_some
from antiphon.transcripts.cues import DEFAULT_LAYOUT, SubtitleCue, make_cues, speaker_label
from antiphon.transcripts.turns import diarized
from antiphon_client.types.subtitles import SubtitleFormat, SubtitleLayout
from antiphon_client.types.transcription import ResponseFormat, Transcription, VerboseTranscription

MEDIA_TYPES: dict[ResponseFormat, str] = {
    "json": "application/json",
    "verbose_json": "application/json",
    "diarized_json": "application/json",
    "text": "text/plain",
    "srt": "text/plain",
    "vtt": "text/vtt",
}

_WORD_JOINER = "\u2060"
_KEYWORDS_SHOWN = 10


def render(
    result: Transcription, form: ResponseFormat, layout: SubtitleLayout = DEFAULT_LAYOUT
) -> str:
    if form == "text":
        return result.text + "\n"
    if form == "json":
        return result.model_dump_json(include=set(Transcription.model_fields), exclude_none=True)
    if not isinstance(result, VerboseTranscription):
        raise TypeError(f"the format {form} needs a verbose transcription")
    if form == "verbose_json":
        return result.model_dump_json(exclude_none=True)
    if form == "diarized_json":
        return diarized(result).model_dump_json(exclude_none=True)
    return render_cues(make_cues(result, layout), form)


def render_cues(cues: list[SubtitleCue], form: SubtitleFormat) -> str:
    if form == "srt":
        return "".join(_srt_cue(number, cue) for number, cue in enumerate(cues, 1))
    return "WEBVTT\n\n" + "".join(map(_vtt_cue, cues))


def cautions(result: Transcription) -> list[str]:
    """The warnings, and the keywords that could not be used, as sentences."""
    sentences = list(result.warnings or ())
    if keywords := result.unspellable_keywords:
        shown = list_some([repr(keyword[:25]) for keyword in keywords], _KEYWORDS_SHOWN)
        sentences.insert(0, f"the model cannot spell these keywords: {shown}")
    return sentences


def _srt_cue(number: int, cue: SubtitleCue) -> str:
    # SRT has no escapes. An invisible character keeps players from reading text as markup.
    label = speaker_label(cue.speaker, cue.channel)
    text = "\n".join([f"[{label}]", *cue.lines] if label else cue.lines)
    for markup in ("<", "{", "--"):
        text = text.replace(markup, markup + _WORD_JOINER)
    return f"{number}\n{_clock(cue.start, ',')} --> {_clock(cue.end, ',')}\n{text}\n\n"


def _vtt_cue(cue: SubtitleCue) -> str:
    text = html.escape("\n".join(cue.lines), quote=False)
    label = speaker_label(cue.speaker, cue.channel)
    voice = f"<v {html.escape(label, quote=False)}>" if label else ""
    return f"{_clock(cue.start, '.')} --> {_clock(cue.end, '.')}\n{voice}{text}\n\n"


def _clock(time: float, point: str) -> str:
    seconds, milliseconds = divmod(round(time * 1000), 1000)
    minutes, seconds = divmod(seconds, 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours:02}:{minutes:02}:{seconds:02}{point}{milliseconds:03}"
