"""What work costs, and whether there is room for more of it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from antiphon.config import Limits
from antiphon.errors import Overloaded
from antiphon.speech.types import DecodeOptions
from antiphon.system.callers import caller_id
from antiphon.system.fair_queue import has_room

_SECONDS_LIKE_A_SEQUENCE = 30
_BYTES_LIKE_A_SEQUENCE = 4 << 20
# A worker holds no more of a file than the link's window and a few of the model's.
_MOST_SECONDS_HELD = 128
_BYTES_PER_SECOND_HELD = 64_000


@dataclass(eq=False)
class Load:
    """Of one job, which is the current caller's."""

    sequences: int = 1  # chat answers, or channels of a file
    audio_seconds: float = 0  # that are yet to be transcribed
    bytes: int = 0  # that a worker holds for it
    is_live: bool = False
    caller: str = field(default_factory=caller_id.get)

    @classmethod
    def of_file(cls, seconds: float, options: DecodeOptions) -> "Load":
        return cls.of_audio(seconds, options.keyword_characters)

    @classmethod
    def of_audio(cls, seconds: float, other_bytes: int) -> "Load":
        audio = int(min(seconds, _MOST_SECONDS_HELD) * _BYTES_PER_SECOND_HELD)
        return cls(audio_seconds=seconds, bytes=audio + other_bytes)

    @property
    def weight(self) -> float:
        """One number, to compare replicas by."""
        return (
            self.sequences
            + self.audio_seconds / _SECONDS_LIKE_A_SEQUENCE
            + self.bytes / _BYTES_LIKE_A_SEQUENCE
        )


_QUEUE_LIMITS = {
    "sequences": ("queued_requests", "requests"),
    "audio_seconds": ("queued_audio_seconds", "seconds of audio"),
    "bytes": ("queued_bytes", "bytes"),
}


def check_queue(queued: Iterable[Load], new: Load, limits: Limits, model: str) -> None:
    queued = [load for load in queued if not load.is_live]
    for measure, (setting, unit) in _QUEUE_LIMITS.items():
        held: dict[str, float] = defaultdict(float)
        for load in queued:
            held[load.caller] += getattr(load, measure)
        if not has_room(held, new.caller, getattr(new, measure), getattr(limits, setting)):
            total = sum(held.values())
            raise Overloaded(f"{total:,.0f} {unit} are waiting for {model!r} (limits.{setting})")


def check_live_streams(running: Iterable[Load], limits: Limits) -> None:
    held = Counter(load.caller for load in running if load.is_live)
    if not has_room(held, caller_id.get(), 1, limits.live_streams):
        raise Overloaded(f"{held.total()} live streams are open (limits.live_streams)")


class Quota:
    """Counts what each caller holds of something, and refuses one for whom there is no room."""

    def __init__(self, refusal: str) -> None:
        """`refusal` follows the total in the message."""
        self._refusal = refusal
        self._held: Counter[str] = Counter()

    def check_room(self, limit: int) -> None:
        if not has_room(self._held, caller_id.get(), 1, limit):
            raise Overloaded(f"{self._held.total():,} {self._refusal}")

    @contextmanager
    def holding(self, limit: int) -> Iterator[None]:
        self.check_room(limit)
        caller = caller_id.get()
        self._held[caller] += 1
        try:
            yield
        finally:
            self._held -= Counter([caller])
