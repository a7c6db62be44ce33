"""Transcriptions and translations: OpenAI's bodies, with Antiphon's fields after theirs."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, TypedDict
from unicodedata import category

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field

from antiphon_client.types.fields import Many
from antiphon_client.types.subtitles import LONGEST_NAME, SubtitleLayout, TimedWord

Weight = Annotated[float, Field(ge=-1000, le=1000, allow_inf_nan=False)]
LmWeight = Annotated[float, Field(ge=0, le=1000, allow_inf_nan=False)]
ResponseFormat = Literal["json", "text", "verbose_json", "srt", "vtt", "diarized_json"]
TextFormat = Literal["written", "verbatim"]
Task = Literal["transcribe", "translate"]

MOST_SPEAKERS, MOST_KNOWN_SPEAKERS = 100, 32


def _speaker_count(value: Any) -> Any:
    text = str(value).strip().lower()
    if text == "auto" or (len(text) < 9 and text.isdecimal() and 0 < int(text) <= MOST_SPEAKERS):
        return text if text == "auto" else int(text)
    raise ValueError(f"it should be auto, or a number from 1 to {MOST_SPEAKERS}")


def _one_line(name: str) -> str:
    if not (name := " ".join(name.split())) or any(category(each) in ("Cc", "Cs") for each in name):
        raise ValueError("a name should be text, with no control characters")
    return name


Speakers = Annotated[int | Literal["auto"], BeforeValidator(_speaker_count)]
SpeakerName = Annotated[str, Field(max_length=LONGEST_NAME), AfterValidator(_one_line)]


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
    speakers: Speakers | None = None  # how many there are; given, words say whose they are
    known_speaker_names: Annotated[Many[SpeakerName], Field(max_length=MOST_KNOWN_SPEAKERS)] = []
    # A data URL of a few seconds of each one's voice.
    known_speaker_references: Annotated[Many[str], Field(max_length=MOST_KNOWN_SPEAKERS)] = []

    @property
    def wants_speakers(self) -> bool:
        return self.speakers is not None or self.response_format == "diarized_json"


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
    speaker: str | None = None


class DiarizedSegment(BaseModel):
    """One speaker's turn. It is also an event, in a stream of `diarized_json`."""

    type: Literal["transcript.text.segment"] = "transcript.text.segment"
    id: str
    start: float
    end: float
    speaker: str
    text: str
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


class DiarizedTranscription(Transcription):
    """The `diarized_json` body."""

    task: Task = "transcribe"
    duration: float
    segments: list[DiarizedSegment]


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
    segment_id: str | None = None  # of the turn that it is the text of, with `diarized_json`


class TranscriptDone(BaseModel):
    type: Literal["transcript.text.done"] = "transcript.text.done"
    text: str
    logprobs: list[Logprob] | None = None
    result: VerboseTranscription | Transcription  # the body that the plain request gives
    model: str | None = None
