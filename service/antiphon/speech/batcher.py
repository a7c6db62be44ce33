"""Runs the clips of all requests through a model's encoder, in batches, on one thread.

Callers share it by seconds of audio, and short clips pass long ones. On a CPU a short clip does
not even wait for the batch that is running: that pauses between two layers.
"""

import asyncio
import logging
import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace

from torch import OutOfMemoryError

from antiphon.errors import AntiphonError, Unavailable
from antiphon.speech.arrays import Samples
from antiphon.speech.recognizer import BatchLimits, DecodeConfig, Encoding
from antiphon.system.callers import caller_id
from antiphon.system.fair_queue import FairQueue
from antiphon_kernels.interruption import at_pause_points

logger = logging.getLogger(__name__)

Encoder = Callable[[Sequence[Samples], Sequence[DecodeConfig]], Sequence[Encoding]]

# The size by which a clip is ranked among its caller's. Most have their length.
LIVE_FINAL_SIZE = 0.0  # someone has stopped speaking, and waits for the text
_LARGEST_FILE_SIZE = 200.0

SHORT_SECONDS = 10.0
_WORK_SECONDS, _GIVE_WAY_SECONDS = 0.002, 0.02  # of background work, beside short batches

# A batch may have to compile kernels first, and then run a large model on a busy CPU.
_STUCK_AFTER_SECONDS = 300.0
_STUCK_SECONDS_PER_SECOND = 10.0
_SHRUNK_SECONDS = 600.0  # for which batches stay smaller, after one ran out of memory


def file_size(seconds_served: float) -> float:
    """A file yields to others by how much it has had, so short jobs pass long ones."""
    return min(seconds_served, _LARGEST_FILE_SIZE)


@dataclass(frozen=True, eq=False)
class QueuedClip:
    samples: Samples
    seconds: float
    caller: str
    size: float
    config: DecodeConfig | None
    future: "asyncio.Future[Encoding]"

    @property
    def group(self) -> Hashable:
        """Only clips of one group can share a batch."""
        config = self.config
        return config and (config.lm, config.options.beam_size, config.options.n_best)


def next_batch(waiting: Sequence[QueuedClip], limits: BatchLimits) -> list[QueuedClip]:
    """The first clip, and as many others as fit beside it without holding it up much."""
    head, *others = waiting
    batch, longest, total = [head], head.seconds, head.seconds
    reach = max(1.5 * head.seconds, limits.padded_seconds / 8)
    # Among several callers, `reach` bounds each one's part of the batch, and not only each clip.
    is_shared = any(clip.caller != head.caller for clip in others)
    for clip in others:
        if len(batch) == limits.rows:
            break
        padded = max(longest, clip.seconds) * (len(batch) + 1)
        had = sum(each.seconds for each in batch if is_shared and each.caller == clip.caller)
        fits = padded <= limits.padded_seconds and had + clip.seconds <= reach
        if (
            fits
            and clip.group == head.group
            and total + clip.seconds >= padded * (1 - limits.waste)
        ):
            batch.append(clip)
            longest, total = max(longest, clip.seconds), total + clip.seconds
    return batch


def passing_batch(
    waiting: Sequence[QueuedClip],
    running: Sequence[QueuedClip],
    passed: dict[str, float],
    limits: BatchLimits,
) -> list[QueuedClip]:
    """What is worth pausing `running` for, given the seconds that each caller has passed it by.

    That is at most half as long, and is another caller's or part of a far smaller job.
    """
    seconds = sum(clip.seconds for clip in running)
    callers, smallest = {clip.caller for clip in running}, min(clip.size for clip in running)
    worthy = [
        clip
        for clip in waiting
        if clip.seconds <= seconds / 2
        and passed.get(clip.caller, 0) + clip.seconds <= seconds
        and (clip.caller not in callers or clip.size < smallest / 4)
    ]
    half = replace(limits, padded_seconds=min(limits.padded_seconds, seconds / 2))
    return next_batch(worthy, half) if worthy else []


class Batcher:
    """Never waits to fill a batch: clips gather while the one before is running."""

    def __init__(
        self,
        encode: Encoder,
        limits: BatchLimits,
        sample_rate: int,
        probe: Samples,
        thread: ThreadPoolExecutor,
        *,
        may_pause: bool = False,
    ) -> None:
        """`encode` runs on `thread`, which the batcher shuts down. `probe` is a harmless clip.

        With `may_pause`, `encode` may be called again from its own pause points.
        """
        self.batches = 0
        self.batch_items = 0
        self._encode, self._limits, self._rate = encode, limits, sample_rate
        self._full_limits, self._full_size_at = limits, 0.0
        self._probe, self._thread = probe, thread
        self._failure: str | None = None  # set once the model can run nothing at all
        self._stuck_at = math.inf  # when the running batch will have taken far too long
        self._may_pause = may_pause
        self._waiting: FairQueue[QueuedClip] = FairQueue()
        self._lock = threading.Lock()  # for the queue, from which a paused batch takes clips
        self._arrivals = 0
        self._unanswered: set[asyncio.Future[Encoding]] = set()
        self._no_short_batch = threading.Event()
        self._no_short_batch.set()
        self._gave_way_at = 0.0
        self._loop = asyncio.get_running_loop()
        self._arrived = asyncio.Event()
        self._task = asyncio.create_task(self._serve())

    def submit(
        self, samples: Samples, size: float | None = None, config: DecodeConfig | None = None
    ) -> "asyncio.Future[Encoding]":
        """Queue a clip; an empty one gives None. Cancelling the future takes it off the queue."""
        future: asyncio.Future[Encoding] = asyncio.get_running_loop().create_future()
        if self._task.done():
            raise Unavailable("the speech model has been shut down")
        if not len(samples):
            future.set_result(None)
            return future
        seconds = len(samples) / self._rate
        size = seconds if size is None else size
        clip = QueuedClip(samples, seconds, caller_id.get(), size, config, future)
        with self._lock:
            self._waiting.push(clip, clip.caller, seconds, size)
            self._arrivals += 1
        self._unanswered.add(future)
        future.add_done_callback(self._unanswered.discard)
        self._arrived.set()
        return future

    def give_way(self) -> None:
        """For the pause points of background work, which would take a core and the GIL."""
        if time.monotonic() > self._gave_way_at + _WORK_SECONDS:
            self._no_short_batch.wait(_GIVE_WAY_SECONDS)
            self._gave_way_at = time.monotonic()

    def check(self) -> None:
        """Raise `Unavailable` if only a restart can help."""
        if self._failure is not None:
            raise Unavailable(self._failure)
        if self._task.done():
            raise Unavailable("the speech model has been shut down")
        if time.monotonic() > self._stuck_at:
            raise Unavailable("the speech model is stuck: a batch has not ended in minutes")

    async def close(self) -> None:
        self._task.cancel()
        await asyncio.gather(self._task, return_exceptions=True)
        for future in list(self._unanswered):
            if not future.done():
                future.set_exception(Unavailable("the speech model has been shut down"))
        self._thread.shutdown(wait=False)  # its batch may never end

    async def _serve(self) -> None:
        while True:
            if time.monotonic() >= self._full_size_at:
                self._limits = self._full_limits
            if batch := self._take(lambda waiting: next_batch(waiting, self._limits)):
                allowed = _STUCK_SECONDS_PER_SECOND * sum(clip.seconds for clip in batch)
                self._stuck_at = time.monotonic() + _STUCK_AFTER_SECONDS + allowed
                await self._loop.run_in_executor(self._thread, self._run, batch)
                self._stuck_at = math.inf
            else:
                self._arrived.clear()
                await self._arrived.wait()

    def _take(self, choose: Callable[[list[QueuedClip]], list[QueuedClip]]) -> list[QueuedClip]:
        with self._lock:
            for clip in self._waiting:
                if clip.future.done():
                    self._waiting.discard(clip)
            batch = choose(list(self._waiting)) if self._waiting else []
            return [self._waiting.take(clip) for clip in batch]

    def _deliver(
        self, batch: Sequence[QueuedClip], outcomes: list[Encoding | AntiphonError]
    ) -> None:
        self.batches += 1
        self.batch_items += len(batch)
        if self._stuck_at < math.inf:  # a batch that was paused for this one is not stuck
            self._stuck_at = max(self._stuck_at, time.monotonic() + _STUCK_AFTER_SECONDS)
        for clip, outcome in zip(batch, outcomes, strict=True):
            if clip.future.done():
                continue
            if isinstance(outcome, AntiphonError):
                clip.future.set_exception(outcome)
            else:
                clip.future.set_result(outcome)

    # The rest runs on the model's thread.

    def _run(self, batch: Sequence[QueuedClip]) -> None:
        passed: dict[str, float] = defaultdict(float)
        arrivals_seen = -1

        def choose(waiting: list[QueuedClip]) -> list[QueuedClip]:
            return passing_batch(waiting, batch, passed, self._limits)

        def pause() -> None:
            nonlocal arrivals_seen
            if not self._may_pause:
                return
            if all(clip.future.done() for clip in batch):
                raise asyncio.CancelledError
            if arrivals_seen != (arrivals_seen := self._arrivals):
                while passing := self._take(choose):
                    for clip in passing:
                        passed[clip.caller] += clip.seconds
                    self._run(passing)

        is_short = sum(clip.seconds for clip in batch) <= SHORT_SECONDS
        if is_first_short := is_short and self._no_short_batch.is_set():
            self._no_short_batch.clear()
        with suppress(asyncio.CancelledError), at_pause_points(pause):
            outcomes = self._run_isolating_failures(batch)
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self._deliver, batch, outcomes)
        if is_first_short:
            self._no_short_batch.set()

    def _run_isolating_failures(
        self, batch: Sequence[QueuedClip]
    ) -> list[Encoding | AntiphonError]:
        """Run a batch so that a clip that fails, fails alone."""
        try:
            configs = [clip.config for clip in batch if clip.config]
            return list(self._encode([clip.samples for clip in batch], configs))
        except Exception as error:
            cause = f"the speech model failed: {str(error).strip() or type(error).__name__}"
            if len(batch) == 1:
                logger.exception("the speech model failed on %.1f s of audio", batch[0].seconds)
            elif isinstance(error, OutOfMemoryError):
                self._shrink_below(batch)
        if len(batch) > 1:
            return [self._run_isolating_failures([clip])[0] for clip in batch]
        if self._still_runs():
            return [AntiphonError(cause)]
        self._failure = cause
        return [Unavailable(cause)]

    def _shrink_below(self, batch: Sequence[QueuedClip]) -> None:
        """Running out of memory drops every graph, so it must not happen at each large batch."""
        seconds = len(batch) * max(clip.seconds for clip in batch) / 2
        self._limits = replace(self._limits, padded_seconds=seconds)
        self._full_size_at = time.monotonic() + _SHRUNK_SECONDS
        logger.warning("the GPU ran out of memory, so batches hold %.0f s for a while", seconds)

    def _still_runs(self) -> bool:
        """False after a fault that outlasts its batch, as CUDA's do."""
        try:
            self._encode([self._probe], ())
        except Exception:
            return False
        return True
