"""Transcriptions and translations: OpenAI's bodies, with Antiphon's fields after theirs."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, TypedDict

from pydantic import BaseModel, Field

from antiphon_client.types.fields import Many
from antiphon_client.types.subtitles import SubtitleLayout, TimedWord

Weight = Annotated[float, Field(ge=-1000, le=1000, allow_inf_nan=False)]
LmWeight = Annotated[float, Field(ge=0, le=1000, allow_inf_nan=False)]
ResponseFormat = Literal["json", "text", "verbose_json", "srt", "vtt"]
TextFormat = Literal["written", "verbatim"]
Task = Literal["transcribe", "translate"]


class DecodingFields(BaseModel):
    """What steers recognition, for a file and for a live stream alike."""

    # A field with a description is also a flag of `antiphon transcribe` and `antiphon eval`.

    model: str = "default"
    language: str | None = Field(default=None, description="The spoken language, such as en or de.")
    languages: Annotated[Many[str], Field(max_length=256)] = []
    prompt: str | None = Field(default=None, description="Text whose rare words to expect.")
    keywords: Many[str] = []
    keyword_weights: Annotated[dict[str, Weight], Field(fail_fast=True)] = {}
    keyword_list: str | None = Field(
        default=None, description="A stored list to add to the keywords, or none."
    )
    lm: str | None = None
    lm_weight: LmWeight | None = Field(default=None, description="How far to trust the LM.")
    word_bonus: Weight | None = Field(default=None, description="Added to the score for each word.")
    beam_size: int | None = Field(
        default=None, ge=1, description="Hypotheses to keep; 1 is greedy."
    )
    text_format: TextFormat | None = Field(
        default=None, description="written has digits and no fillers; verbatim is the model's own."
    )


class DecodingOptions(TypedDict, total=False):
    """The same, as the keyword arguments of a client's methods."""

    model: str
    language: str | None
    prompt: str | None
    keywords: Sequence[str]
    keyword_weights: Mapping[str, float]
    keyword_list: str | None
    lm: str | None
    lm_weight: float | None
    word_bonus: float | None
    beam_size: int | None
    text_format: TextFormat | None


class TranscriptionRequest(SubtitleLayout, DecodingFields):
    """The form's fields, other than `file`."""

    response_format: ResponseFormat = "json"
    timestamp_granularities: list[Literal["word", "segment"]] = []
    include: list[Literal["logprobs"]] = []
    temperature: float = Field(default=0, ge=0, le=1)  # only Whisper samples
    stream: bool = False
    n_best: int = Field(default=1, ge=1)
    channels: Literal["mix", "separate"] = "mix"
    audio_track: int | None = Field(default=None, ge=0)  # among the file's audio tracks, from 0


class Word(TimedWord):
    confidence: float


class Segment(BaseModel):
    id: int
    seek: int
    start: float
    end: float
    text: str
    tokens: list[int]
    temperature: float
    avg_logprob: float
    compression_ratio: float
    no_speech_prob: float
    channel: int | None = None


class Logprob(BaseModel):
    """A word and the logarithm of its confidence."""

    token: str
    bytes: list[int]
    logprob: float


class Alternative(BaseModel):
    text: str
    score: float
    channel: int | None = None


class DurationUsage(BaseModel):
    type: Literal["duration"] = "duration"
    seconds: float


class Transcription(BaseModel):
    """The `json` body."""

    text: str
    usage: DurationUsage
    logprobs: list[Logprob] | None = None
    alternatives: list[Alternative] | None = None
    unspellable_keywords: list[str] | None = None
    warnings: list[str] | None = None
    model: str | None = None  # that answered


class VerboseTranscription(Transcription):
    """The `verbose_json` body."""

    task: Task = "transcribe"
    language: str
    duration: float
    segments: list[Segment]
    words: list[Word]


class TranscriptDelta(BaseModel):
    """Text to append. It is empty when the event only reports progress."""

    type: Literal["transcript.text.delta"] = "transcript.text.delta"
    delta: str
    logprobs: list[Logprob] | None = None
    seconds_done: float
    duration: float | None = None  # what the file says of itself, if anything
    segments: list[Segment] | None = None  # these two: what the text adds, with `verbose_json`
    words: list[Word] | None = None
    model: str | None = None


class TranscriptDone(BaseModel):
    type: Literal["transcript.text.done"] = "transcript.text.done"
    text: str
    logprobs: list[Logprob] | None = None
    result: VerboseTranscription | Transcription  # the body that the plain request gives
    model: str | None = None
