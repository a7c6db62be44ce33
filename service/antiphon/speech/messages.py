"""What the gateway and a speech worker say to each other."""

from typing import Literal

from antiphon.link.messages import LinkMessage
from antiphon.speech.types import Alternative, DecodeOptions, LmRef, Segment, TurnDetection

# Jobs.


class TranscribeFile(LinkMessage, frozen=True):
    """One channel of a file. Fed `Audio`; emits `FinalSegments`, `FileSummary`."""

    options: DecodeOptions


class TranscribeLive(LinkMessage, frozen=True):
    """A live stream. Fed `ConfigureStream` first, and then any input."""


class PrepareLm(LinkMessage, frozen=True):
    """Fetch and compile an LM ahead of its use. Emits `LmInfo`."""

    lm: LmRef


Job = TranscribeFile | TranscribeLive | PrepareLm

# Their input.


class Audio(LinkMessage, frozen=True):
    samples: bytes  # finite mono float32 at the model's sample rate


class ConfigureStream(LinkMessage, frozen=True):
    options: DecodeOptions
    turn_detection: TurnDetection | None  # None: the caller commits
    partials: bool = False


class CommitAudio(LinkMessage, frozen=True):
    event_id: str | None = None  # the caller's, which a rejection gives back


class ClearAudio(LinkMessage, frozen=True):
    pass


Input = Audio | ConfigureStream | CommitAudio | ClearAudio

# Their events.


class FinalSegments(LinkMessage, frozen=True):
    """Segments that can no longer change, perhaps none, and how far the work has come."""

    segments: tuple[Segment, ...]
    seconds_done: float


class FileSummary(LinkMessage, frozen=True):
    """The last event of a file."""

    alternatives: tuple[Alternative, ...] = ()  # best first; empty unless n_best > 1
    unspellable: tuple[str, ...] = ()  # keywords that the model has no letters for
    warnings: tuple[str, ...] = ()
    language: str | None = None  # that was spoken, if the model knows several


class StreamConfigured(LinkMessage, frozen=True):
    """Answers `ConfigureStream`."""

    unspellable: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


class AudioCleared(LinkMessage, frozen=True):
    """Answers `ClearAudio`."""


class InputRejected(LinkMessage, frozen=True):
    """Answers a `ConfigureStream` or `CommitAudio` that failed. The stream goes on."""

    message: str
    code: str
    event_id: str | None = None


class TurnEvent(LinkMessage, frozen=True):
    """A step of a live utterance. Items count from 0; `seconds` is stream time."""

    item: int
    step: Literal["speech_started", "speech_stopped", "committed"]
    seconds: float


class LiveText(LinkMessage, frozen=True):
    """A delta is appended and never taken back; a partial is the item's whole text so far."""

    item: int
    kind: Literal["delta", "partial"]
    text: str


class ItemCompleted(LinkMessage, frozen=True):
    item: int
    segments: tuple[Segment, ...]
    duration: float


class ItemFailed(LinkMessage, frozen=True):
    item: int
    message: str


class LmInfo(LinkMessage, frozen=True):
    unit: Literal["word", "token"]
    order: int
    ngrams: int


LiveEvent = (
    StreamConfigured
    | AudioCleared
    | InputRejected
    | TurnEvent
    | LiveText
    | ItemCompleted
    | ItemFailed
)
Event = FinalSegments | FileSummary | LiveEvent | LmInfo
