"""Everything that crosses between the gateway and a worker.

A request is a `Start` that carries a job, any number of `Feed`s that carry its input, and a
stream of `Emit`s that ends in `Finish`. Each side may have `WINDOW` pieces of one request
unread by the other; a `Credit` allows more. No message names a file.
"""

from typing import Literal

from msgspec import Struct

from antiphon.chat.types import ChatDelta, ChatRequest
from antiphon.speech.types import Alternative, DecodeOptions, LmRef, Segment, TurnDetection
from antiphon.system.rank_status import RankStatus

PROTOCOL_VERSION = 1
WINDOW = 32
BEAT_SECONDS = 0.5


class _Tagged(Struct, tag=True, frozen=True):
    pass


# Jobs.


class Transcribe(_Tagged, frozen=True):
    """One channel of a file. Fed `Audio` until its input ends; emits `Recognised`, `Summary`."""

    options: DecodeOptions


class Listen(_Tagged, frozen=True):
    """A live stream. Fed `Configure` first, and then any input."""


class PrepareLm(_Tagged, frozen=True):
    """Fetch and compile an LM ahead of its use. Emits `LmFacts`."""

    lm: LmRef


class Generate(_Tagged, frozen=True):
    """Emits `Generated`."""

    request: ChatRequest


Job = Transcribe | Listen | PrepareLm | Generate

# Their input.


class Audio(_Tagged, frozen=True):
    samples: bytes  # finite mono float32 at the model's sample rate


class Configure(_Tagged, frozen=True):
    options: DecodeOptions
    turn_detection: TurnDetection | None  # None: the caller commits
    partials: bool = False


class Commit(_Tagged, frozen=True):
    pass


class Clear(_Tagged, frozen=True):
    pass


Input = Audio | Configure | Commit | Clear

# Their events.


class Recognised(_Tagged, frozen=True):
    """Segments that can no longer change, perhaps none, and how far the work has come."""

    segments: tuple[Segment, ...]
    seconds_done: float


class Summary(_Tagged, frozen=True):
    """The last event of a file."""

    alternatives: tuple[Alternative, ...] = ()  # best first; empty unless n_best > 1
    unspellable: tuple[str, ...] = ()  # keywords that the model has no letters for
    warnings: tuple[str, ...] = ()


class Configured(_Tagged, frozen=True):
    """Answers `Configure`."""

    unspellable: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


class Cleared(_Tagged, frozen=True):
    """Answers `Clear`."""


class Declined(_Tagged, frozen=True):
    """Answers a `Configure` or `Commit` that could not be followed. The stream goes on."""

    message: str
    code: str


class Turn(_Tagged, frozen=True):
    """A step of a live utterance. Items count from 0; `seconds` is stream time."""

    item: int
    step: Literal["speech_started", "speech_stopped", "committed"]
    seconds: float


class LiveText(_Tagged, frozen=True):
    """A delta is appended and never taken back; a partial is the item's whole text so far."""

    item: int
    kind: Literal["delta", "partial"]
    text: str


class ItemCompleted(_Tagged, frozen=True):
    item: int
    segments: tuple[Segment, ...]
    duration: float


class ItemFailed(_Tagged, frozen=True):
    item: int
    message: str


class LmFacts(_Tagged, frozen=True):
    unit: Literal["word", "token"]
    order: int
    ngrams: int


class Generated(_Tagged, frozen=True):
    delta: ChatDelta


LiveEvent = Configured | Cleared | Declined | Turn | LiveText | ItemCompleted | ItemFailed
Event = Recognised | Summary | LiveEvent | LmFacts | Generated

# Envelopes.


class ModelInfo(Struct, frozen=True):
    """What a worker serves."""

    name: str
    kind: Literal["speech", "chat"]
    source: str  # the model's id or folder, to show
    aliases: tuple[str, ...] = ()
    adapters: tuple[str, ...] = ()
    context_length: int | None = None
    images: bool = False  # whether a chat model takes them
    plugins: tuple[str, ...] = ()
    sample_rate: int | None = None
    languages: tuple[str, ...] = ()  # ISO 639-1; empty if the model does not say
    default_lm: str | None = None
    tokens: tuple[str, ...] = ()  # a speech model's vocabulary, to build LMs for it
    blank: int = 0


class Failure(Struct, frozen=True):
    message: str
    status: int = 500
    param: str | None = None
    code: str | None = None


class Hello(_Tagged, frozen=True):
    version: int
    secret: str
    worker: str  # an id that is new at each start
    model: ModelInfo
    ranks: list[RankStatus]


class Welcome(_Tagged, frozen=True):
    """Answers `Hello`, and is repeated at every beat to show that the gateway is there."""


class Refused(_Tagged, frozen=True):
    """The gateway will not have this worker."""

    reason: str


class Unknown(_Tagged, frozen=True):
    """The gateway has restarted or given this worker up: drop all requests and say hello."""


class Heartbeat(_Tagged, frozen=True):
    ranks: list[RankStatus]


class Draining(_Tagged, frozen=True):
    """The worker will finish what it has, and wants no more."""


class Goodbye(_Tagged, frozen=True):
    reason: str


class Start(_Tagged, frozen=True):
    request: str
    job: Job
    log_id: str | None = None  # of the caller's request, which may have several jobs


class Feed(_Tagged, frozen=True):
    request: str
    input: Input | None  # None ends the input


class Abort(_Tagged, frozen=True):
    request: str


class Credit(_Tagged, frozen=True):
    request: str
    pieces: int


class Emit(_Tagged, frozen=True):
    request: str
    event: Event


class Finish(_Tagged, frozen=True):
    request: str
    failure: Failure | None = None


class FetchLm(_Tagged, frozen=True):
    digest: str
    offset: int


class LmPiece(_Tagged, frozen=True):
    digest: str
    offset: int
    data: bytes | None  # empty at the end of the file; None if the gateway has no such file


ToGateway = Hello | Heartbeat | Draining | Goodbye | Credit | Emit | Finish | FetchLm
ToWorker = Welcome | Refused | Unknown | Start | Feed | Abort | Credit | LmPiece
