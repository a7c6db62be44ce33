"""Runs the clips of all requests through the acoustic model, in batches, on one thread."""

import asyncio
import logging
import math
import time
from collections.abc import Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from antiphon.errors import AntiphonError, Unavailable
from antiphon.speech.acoustic import AcousticModel
from antiphon.speech.arrays import LogProbs, Samples
from antiphon.speech.plans import Plan
from antiphon.speech.runtimes.base import probe_clips
from antiphon.speech.schedule import next_batch
from antiphon_kernels import Result

logger = logging.getLogger(__name__)

Heard = LogProbs | Result

# A batch may have to compile kernels first, and then run a large model on a busy CPU.
_STUCK_AFTER_SECONDS = 300.0
_STUCK_SECONDS_PER_SECOND = 10.0


@dataclass(frozen=True, eq=False)
class _Clip:
    samples: Samples
    seconds: float
    due: float
    plan: Plan | None
    future: "asyncio.Future[Heard]"

    @property
    def group(self) -> Hashable:
        return self.plan and (self.plan.lm, self.plan.beam_size, self.plan.n_best)


class Batcher:
    """Never waits to fill a batch: clips gather while the one before is running."""

    def __init__(self, model: AcousticModel, thread: ThreadPoolExecutor) -> None:
        """`thread` is the one that loaded the model. The batcher shuts it down."""
        self.model = model
        self.batches = 0
        self.batch_items = 0
        self._failure: str | None = None  # set once the model can run nothing at all
        self._stuck_at = math.inf  # when the running batch will have taken far too long
        self._thread = thread
        self._waiting: list[_Clip] = []
        self._arrived = asyncio.Event()
        self._task = asyncio.create_task(self._serve())

    def submit(
        self, samples: Samples, patience: float, plan: Plan | None = None
    ) -> "asyncio.Future[Heard]":
        """Queue a clip for its log-probabilities. Cancelling the future takes it off the queue.

        With a `plan`, a GPU decodes it in the same graph if it can, and gives the result instead.
        """
        future: asyncio.Future[Heard] = asyncio.get_running_loop().create_future()
        if self._task.done():
            raise Unavailable("the speech model has been shut down")
        if not self.model.is_audible(samples):
            future.set_result(self.model.silence(samples))
            return future
        seconds, due = len(samples) / self.model.sample_rate, time.monotonic() + patience
        self._waiting.append(_Clip(samples, seconds, due, plan if self.model.gpu else None, future))
        self._arrived.set()
        return future

    def check(self) -> None:
        """Raise `Unavailable` if only a restart can help."""
        if self._failure is not None:
            raise Unavailable(self._failure)
        if self._task.done():
            raise Unavailable("the speech model has been shut down")
        if time.monotonic() > self._stuck_at:
            raise Unavailable("the acoustic model is stuck: a batch has not ended in minutes")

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
                await self._serve_batch(next_batch(self._waiting, self.model.batch_limits))
            else:
                self._arrived.clear()
                await self._arrived.wait()

    async def _serve_batch(self, batch: Sequence[_Clip]) -> None:
        loop = asyncio.get_running_loop()
        allowed = _STUCK_SECONDS_PER_SECOND * sum(clip.seconds for clip in batch)
        self._stuck_at = time.monotonic() + _STUCK_AFTER_SECONDS + allowed
        outcomes = await loop.run_in_executor(self._thread, self._run_apart_if_need_be, batch)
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

    def _run_apart_if_need_be(self, batch: Sequence[_Clip]) -> list[Heard | AntiphonError]:
        """Run a batch so that a clip that fails, fails alone."""
        try:
            return list(self._run(batch))
        except Exception as error:
            cause = f"the acoustic model failed: {str(error).strip() or type(error).__name__}"
            if len(batch) == 1:
                logger.exception("the acoustic model failed on %.1f s of audio", batch[0].seconds)
        if len(batch) > 1:
            return [self._run_apart_if_need_be([clip])[0] for clip in batch]
        if self._still_runs():
            return [AntiphonError(cause)]
        self._failure = cause
        return [Unavailable(cause)]

    def _run(self, batch: Sequence[_Clip]) -> Sequence[Heard]:
        clips = [clip.samples for clip in batch]
        plans = [clip.plan for clip in batch if clip.plan]
        if plans and self.model.gpu:
            results = self.model.gpu.recognise(
                clips,
                lm=plans[0].lm,
                beam_size=plans[0].beam_size,
                n_best=plans[0].n_best,
                lm_weight=[plan.decoder.lm_weight for plan in plans],
                word_bonus=[plan.decoder.word_bonus for plan in plans],
                keywords=[plan.keywords for plan in plans],
            )
            if results is not None:
                return results
        log_probs = self.model.run(clips)
        if any(np.isnan(frames).any() for frames in log_probs):
            raise FloatingPointError("its output holds NaN")
        return log_probs

    def _still_runs(self) -> bool:
        """False after a fault that outlasts its batch, as CUDA's do."""
        try:
            self.model.run(probe_clips(self.model.hop)[:1])
        except Exception:
            return False
        return True
