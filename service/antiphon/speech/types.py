"""The plain values of speech recognition. Safe to import anywhere: no torch, no pydantic."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal, Self

DEFAULT_SPEECH_MODEL = "facebook/wav2vec2-base-960h"  # of a table that names none; see kinds.py
BUILTIN_LM = "en-us"
NO_LM = "none"
STORED_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")  # of an LM or a keyword list
_LEAST_CONFIDENCE = 1e-6

RuntimeName = Literal["auto", "torch", "bf16", "int16", "int8", "onnx", "onnx-int8"]
TextFormat = Literal["written", "verbatim"]
Task = Literal["transcribe", "translate"]


@dataclass(frozen=True)
class SpeechSpec:
    """A `[speech.NAME]` table: one speech model and how to run it."""

    model: str = DEFAULT_SPEECH_MODEL
    devices: tuple[str, ...] = ("auto",)  # one replica on each
    lm: str | None = None  # None: the built-in LM for wav2vec2-base-960h, no LM for others
    beam_size: int | None = None  # None: the family's choice
    runtime: RuntimeName = "auto"
    languages: tuple[str, ...] = ()  # empty: what the model's card or alphabet says
    vad_filter: bool = True  # whether audio with no speech in it is kept from the model
    threads: int | None = None
    aliases: tuple[str, ...] = ()
    trust_remote_code: bool = False
    python: str | None = None
    load: Literal["at_start", "on_demand"] = "at_start"
    unload_after_seconds: float | None = None  # of being idle
    target_language: str | None = None  # whose adapter an MMS model loads; None: its own default
    keyword_list: str | None = None  # a stored one, for requests that name none

    @property
    def default_lm(self) -> str:
        return self.lm or (BUILTIN_LM if self.model == DEFAULT_SPEECH_MODEL else NO_LM)

    @property
    def default_keyword_list(self) -> str | None:
        return self.keyword_list

    def replicas(self) -> list[Self]:
        return [replace(self, devices=(device,)) for device in self.devices]


@dataclass(frozen=True)
class LmRef:
    """One version of a named LM. A worker fetches its bytes by `digest`."""

    name: str
    digest: str | None = None  # SHA-256 of the file; None for the built-in LM
    unit: Literal["word", "token"] | None = None  # None: detect it
    filename: str | None = None  # only to name the file in messages
    is_upload: bool = False  # only to say how a damaged one is mended


@dataclass(frozen=True)
class DecodeOptions:
    """How to decode one request. None leaves the choice to the worker.

    The gateway fills each field from the API's field of the same name.
    """

    lm: LmRef | None = None
    lm_weight: float | None = None
    word_bonus: float | None = None
    beam_size: int | None = None
    n_best: int = 1
    keywords: tuple[str, ...] = ()
    keyword_weights: dict[str, float] = field(default_factory=dict)
    prompt: str | None = None
    languages: tuple[str, ...] = ()  # that the caller expects, as ISO 639-1
    task: Task = "transcribe"
    temperature: float = 0.0  # only Whisper samples
    text_format: TextFormat | None = None
    prompt_is_script: bool = False  # it is all that is said, and not what was said just before

    @property
    def keyword_characters(self) -> int:
        """Of all that is compiled into a keyword list."""
        return sum(map(len, (*self.keywords, *self.keyword_weights, self.prompt or "")))


@dataclass(frozen=True)
class TurnDetection:
    """When a live stream's utterance starts and ends."""

    threshold: float = 0.5
    prefix_padding_ms: int = 300
    silence_duration_ms: int = 500


@dataclass(frozen=True)
class Word:
    text: str
    start: float  # seconds from the start of the file or stream
    end: float
    confidence: float
    tokens: tuple[int, ...] = ()
    is_keyword: bool = False  # spelled as the caller wrote it, so its case must be kept
    joined: bool = False  # no space comes before it, as in Chinese
    language: str | None = None  # that it is in, if the model says
    speaker: str | None = None

    @property
    def spaced(self) -> str:
        return self.text if self.joined else f" {self.text}"


def join_words(words: Iterable[Word]) -> str:
    return "".join(word.spaced for word in words).lstrip()


@dataclass(frozen=True)
class Segment:
    """A sentence or, if the model writes no punctuation, the speech between two pauses."""

    words: tuple[Word, ...]  # never empty

    @property
    def start(self) -> float:
        return self.words[0].start

    @property
    def end(self) -> float:
        return self.words[-1].end

    @property
    def text(self) -> str:
        return join_words(self.words)

    @property
    def speaker(self) -> str | None:
        return self.words[0].speaker

    @property
    def avg_logprob(self) -> float:
        logs = [math.log(max(word.confidence, _LEAST_CONFIDENCE)) for word in self.words]
        return sum(logs) / len(logs)


@dataclass(frozen=True)
class Alternative:
    """One entry of an n-best list."""

    text: str
    score: float
