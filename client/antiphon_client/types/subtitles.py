"""`POST /v1/subtitles`."""

from typing import Annotated, Literal, TypedDict

from pydantic import BaseModel, Field

from antiphon_client.types.fields import Many

LONGEST_NAME = 100  # of a speaker

SubtitleFormat = Literal["srt", "vtt"]
Seconds = Annotated[float, Field(ge=0, le=1e9, allow_inf_nan=False)]


class TimedWord(BaseModel):
    """A transcription's `Word` will do."""

    word: str = Field(pattern=r"\S")
    start: Seconds
    end: Seconds
    channel: int | None = None
    joined: bool | None = None  # true if no space comes before it, as in Chinese
    speaker: str | None = Field(default=None, max_length=LONGEST_NAME)


class SubtitleLayout(BaseModel):
    max_line_width: int | None = Field(
        default=None,
        ge=4,
        le=1000,
        description="Characters in a line: 42, or 16 in Chinese, Japanese and Korean.",
    )
    max_line_count: int = Field(default=2, ge=1, le=10, description="Lines in a subtitle: 2.")
    max_cue_seconds: float = Field(
        default=7, ge=0.5, le=3600, description="The longest that a subtitle stays: 7."
    )


class SubtitleOptions(TypedDict, total=False):
    """The same, as the keyword arguments of a client's methods."""

    max_line_width: int | None
    max_line_count: int | None
    max_cue_seconds: float | None


class SubtitlesRequest(SubtitleLayout):
    # No subtitle spans two phrases. Cutting one up takes time with the square of its length.
    phrases: Many[Annotated[Many[TimedWord], Field(min_length=1, max_length=100)]]
    duration: Seconds | None = None  # of the audio, which the last subtitle does not outlast
    response_format: SubtitleFormat = "srt"
