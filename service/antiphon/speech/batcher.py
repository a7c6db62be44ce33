"""Runs the clips of all requests through a model's encoder, in batches, on one thread.

Each clip is due some seconds after it arrives, and the earliest due runs first. That orders the
kinds of work without letting any of them starve.
"""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from antiphon.errors import AntiphonError, Unavailable
from antiphon.speech.arrays import Samples
from antiphon.speech.recognizer import BatchLimits, DecodeConfig, Encoding

logger = logging.getLogger(__name__)

Encoder = Callable[[Sequence[Samples], Sequence[DecodeConfig]], Sequence[Encoding]]

# Seconds from a clip's arrival to its deadline.
LIVE_FINAL_SLACK = 0.0  # someone has stopped speaking, and waits for the text
PREVIEW_SLACK = 10.0

# A batch may have to compile kernels first, and then run a large model on a busy CPU.
_STUCK_AFTER_SECONDS = 300.0
_STUCK_SECONDS_PER_SECOND = 10.0


def file_slack(seconds_served: float) -> float:
    """A file yields to others by how much it has had, so short jobs pass long ones."""
    return PREVIEW_SLACK + min(seconds_served / 10, 10.0)


@dataclass(frozen=True, eq=False)
class QueuedClip:
    samples: Samples
    seconds: float
    due: float
    config: DecodeConfig | None
    future: "asyncio.Future[Encoding]"

    @property
    def group(self) -> Hashable:
        """Only clips of one group can share a batch."""
        config = self.config
        return config and (config.lm, config.options.beam_size, config.options.n_best)


def next_batch(waiting: Sequence[QueuedClip], limits: BatchLimits) -> list[QueuedClip]:
    """The most urgent clip, and as many others as fit beside it."""
    head, *others = sorted(waiting, key=lambda clip: clip.due)
    batch, longest, total = [head], head.seconds, head.seconds
    for clip in others:
        if len(batch) == limits.rows:
            break
        padded = max(longest, clip.seconds) * (len(batch) + 1)
        fits = padded <= limits.padded_seconds
        if (
            fits
            and clip.group == head.group
            and total + clip.seconds >= padded * (1 - limits.waste)
        ):
            batch.append(clip)
            longest, total = max(longest, clip.seconds), total + clip.seconds
    return batch


class Batcher:
    """Never waits to fill a batch: clips gather while the one before is running."""

    def __init__(
        self,
        encode: Encoder,
        limits: BatchLimits,
        sample_rate: int,
        probe: Samples,
        thread: ThreadPoolExecutor,
    ) -> None:
        """`encode` runs on `thread`, which the batcher shuts down. `probe` is a harmless clip."""
        self.batches = 0
        self.batch_items = 0
        self._encode, self._limits, self._rate = encode, limits, sample_rate
        self._probe, self._thread = probe, thread
        self._failure: str | None = None  # set once the model can run nothing at all
        self._stuck_at = math.inf  # when the running batch will have taken far too long
        self._waiting: list[QueuedClip] = []
        self._arrived = asyncio.Event()
        self._task = asyncio.create_task(self._serve())

    def submit(
        self, samples: Samples, deadline_slack: float, config: DecodeConfig | None = None
    ) -> "asyncio.Future[Encoding]":
        """Queue a clip; an empty one gives None. Cancelling the future takes it off the queue."""
        future: asyncio.Future[Encoding] = asyncio.get_running_loop().create_future()
        if self._task.done():
            raise Unavailable("the speech model has been shut down")
        if not len(samples):
            future.set_result(None)
            return future
        seconds, due = len(samples) / self._rate, time.monotonic() + deadline_slack
        self._waiting.append(QueuedClip(samples, seconds, due, config, future))
        self._arrived.set()
        return future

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
        for clip in self._waiting:
            if not clip.future.done():
                clip.future.set_exception(Unavailable("the speech model has been shut down"))
        self._thread.shutdown(wait=False)  # its batch may never end

    async def _serve(self) -> None:
        while True:
            self._waiting = [clip for clip in self._waiting if not clip.future.done()]
            if self._waiting:
                await self._serve_batch(next_batch(self._waiting, self._limits))
            else:
                self._arrived.clear()
                await self._arrived.wait()

    async def _serve_batch(self, batch: Sequence[QueuedClip]) -> None:
        loop = asyncio.get_running_loop()
        allowed = _STUCK_SECONDS_PER_SECOND * sum(clip.seconds for clip in batch)
        self._stuck_at = time.monotonic() + _STUCK_AFTER_SECONDS + allowed
        outcomes = await loop.run_in_executor(self._thread, self._run_isolating_failures, batch)
        self._stuck_at = math.inf
        self.batches += 1
        self.batch_items += len(batch)
        for clip, outcome in zip(batch, outcomes, strict=True):
            if clip.future.done():
                continue
            if isinstance(outcome, AntiphonError):
                clip.future.set_exception(outcome)
            else:
                clip.future.set_result(outcome)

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
        if len(batch) > 1:
            return [self._run_isolating_failures([clip])[0] for clip in batch]
        if self._still_runs():
            return [AntiphonError(cause)]
        self._failure = cause
        return [Unavailable(cause)]

    def _still_runs(self) -> bool:
        """False after a fault that outlasts its batch, as CUDA's do."""
        try:
            self._encode([self._probe], ())
        except Exception:
            return False
        return True
