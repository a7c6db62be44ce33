"""What crosses between the gateway and a worker. Each kind of model adds its own payloads.

A request is a `StartJob` that carries a job, any number of `JobInput`s that carry its input, and a
stream of `JobEvent`s that ends in `JobFinished`. Each side may have `WINDOW` pieces of one request
unread by the other; a `Credit` allows more. No message names a file.
"""

from functools import reduce
from operator import or_
from typing import Any, Generic, TypeVar, get_args, get_origin

from msgspec import Struct
from msgspec.msgpack import Decoder, decode

from antiphon.system.rank_status import RankStatus

Payload = TypeVar("Payload")

PROTOCOL_VERSION = 2
WINDOW = 32
BEAT_SECONDS = 0.5


class LinkMessage(Struct, tag=True, frozen=True):
    """Its class's name is its tag, so no two may share one."""


class ModelInfo(Struct, frozen=True):
    """What a worker serves."""

    name: str
    kind: str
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
    family: str = ""  # of a speech model, such as "CTC"
    translates: bool = False  # speech into English
    default_keyword_list: str | None = None


class JobFailure(Struct, frozen=True):
    message: str
    status: int = 500
    param: str | None = None
    code: str | None = None


class Hello(LinkMessage, frozen=True):
    version: int
    secret: str
    worker: str  # an id that is new at each start
    model: ModelInfo
    ranks: list[RankStatus]


class Welcome(LinkMessage, frozen=True):
    """Answers `Hello`, and is repeated at every beat to show that the gateway is there."""

    is_retired: bool = False  # answers `Draining`: no job comes after this


class WorkerRefused(LinkMessage, frozen=True):
    """The gateway will not have this worker."""

    reason: str


class UnknownWorker(LinkMessage, frozen=True):
    """The gateway has restarted or given this worker up: drop all requests and say hello."""


class Heartbeat(LinkMessage, frozen=True):
    ranks: list[RankStatus]


class Draining(LinkMessage, frozen=True):
    """The worker will finish what it has, and wants no more."""

    seconds: float = 30  # that it allows for that


class Goodbye(LinkMessage, frozen=True):
    reason: str


class ThreadLimit(LinkMessage, frozen=True):
    """The worker's share of the cores while other models are busy. None gives it back its own."""

    threads: int | None


class StartJob(LinkMessage, Generic[Payload], frozen=True):
    request: str
    job: Payload
    log_id: str | None = None  # of the caller's request, which may have several jobs
    caller: str = ""  # whose share of the worker it takes


class JobInput(LinkMessage, Generic[Payload], frozen=True):
    request: str
    input: Payload | None  # None ends the input


class AbortJob(LinkMessage, frozen=True):
    request: str


class Credit(LinkMessage, frozen=True):
    request: str
    pieces: int


class JobEvent(LinkMessage, Generic[Payload], frozen=True):
    request: str
    event: Payload


class JobFinished(LinkMessage, frozen=True):
    request: str
    failure: JobFailure | None = None


class FetchLm(LinkMessage, frozen=True):
    digest: str
    offset: int


class LmPiece(LinkMessage, frozen=True):
    digest: str
    offset: int
    data: bytes | None  # empty at the end of the file; None if the gateway has no such file


class KeptLms(LinkMessage, frozen=True):
    """Sent to a worker that joins, and whenever an LM goes: it drops all that it has of others."""

    owner: str  # stands for the gateway's data folder, since gateways may share a cache
    digests: frozenset[str] | None  # None from a command's private service, which removes nothing


ToGateway = Hello | Heartbeat | Draining | Goodbye | Credit | JobEvent[Any] | JobFinished | FetchLm
_Control = Welcome | WorkerRefused | UnknownWorker | ThreadLimit | AbortJob | Credit | LmPiece
ToWorker = _Control | KeptLms | StartJob[Any] | JobInput[Any]


class _OfAJob(Struct):
    request: str


def job_of(frame: bytes) -> str | None:
    """The job that a message belongs to, even if its payload cannot be decoded."""
    try:
        return decode(frame, type=_OfAJob).request
    except (ValueError, RecursionError):
        return None


def message_decoder(messages: Any, payloads: dict[Any, Any]) -> Decoder[Any]:
    """A decoder of `ToGateway` or `ToWorker`, given the payload of each generic message."""
    typed = [
        get_origin(each)[payloads[get_origin(each)]] if get_origin(each) else each
        for each in get_args(messages)
    ]
    return Decoder(reduce(or_, typed))
