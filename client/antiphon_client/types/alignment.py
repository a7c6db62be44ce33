"""`POST /v1/audio/alignments`. Its JSON is a `VerboseTranscription` of the text that was sent."""

from typing import Literal

from pydantic import Field

from antiphon_client.types.subtitles import SubtitleLayout

AlignmentFormat = Literal["json", "verbose_json", "srt", "vtt"]  # the first two are the same


class AlignmentRequest(SubtitleLayout):
    """The form's fields, other than `file`."""

    text: str  # a field, or a file
    model: str = "default"
    language: str | None = None
    response_format: AlignmentFormat = "json"
    stream: bool = False
    audio_track: int | None = Field(default=None, ge=0)
