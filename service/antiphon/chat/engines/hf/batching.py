"""Rank 0's loop: schedule a step, run it on the group, hand out its tokens."""

import contextlib
from collections import deque
from concurrent.futures import Future

import torch

from antiphon.chat.engine import Capabilities, EngineRequest, Sampling
from antiphon.chat.engines.hf.batch import adapter_index
from antiphon.chat.engines.hf.engine import Deliver
from antiphon.chat.engines.hf.intake import Intake
from antiphon.chat.engines.hf.scheduler import Scheduler, Step
from antiphon.chat.engines.hf.sequence import Sequence
from antiphon.chat.engines.hf.stage import Stage
from antiphon.errors import StartupError
from antiphon.parallel.watchdog import Watchdog
from antiphon.system.rank_status import RankStatus

_VERDICT_SECONDS = 1.0


class BatchingCore:
    """Keeps as many steps under way as the pipeline has stages."""

    def __init__(
        self,
        stage: Stage,
        scheduler: Scheduler,
        watchdog: Watchdog,
        capabilities: Capabilities,
        ranks: list[RankStatus],
        intake: Intake,
    ) -> None:
        self.intake = intake
        self.capabilities, self.ranks, self.scheduler = capabilities, ranks, scheduler
        self.batches = self.batch_items = 0
        self.adapters = frozenset(filter(None, stage.decoder.adapters))
        self.failure: Future[str | None] = watchdog.ended
        self._stage, self._watchdog = stage, watchdog
        self._under_way: deque[Step] = deque()
        self._broken = False

    @property
    def busy(self) -> bool:
        return self.scheduler.busy or bool(self._under_way)

    def add(self, sequence: Sequence) -> None:
        self.scheduler.add(sequence)

    def advance(self, deliver: Deliver) -> None:
        self._watchdog.working = True
        try:
            self._advance(deliver)
        except Exception:
            self._broken = True
            with contextlib.suppress(TimeoutError):  # if a rank has died, the watchdog names it
                self.failure.result(_VERDICT_SECONDS)
            raise
        self._watchdog.working = False

    def warm_up(self, tokens: int) -> None:
        """Run a request through the group. Compiling and connecting must not count as a hang."""
        context = self.capabilities.context_length
        sampling = Sampling(2, temperature=1.0, top_p=0.5, repetition_penalty=1.1, logprobs=1)
        prompt = (self.capabilities.vocab_size - 1,) * min(tokens, context - 1)
        self.add(Sequence(EngineRequest(prompt, sampling), context))
        try:
            while self.busy:
                self._advance(lambda results: None)
        except RuntimeError as error:
            self._watchdog.stop()
            raise StartupError(f"the model failed on its first request: {error}") from error

    def close(self) -> None:
        stage = self._stage
        sound = not self._broken and not self.failure.done()
        if sound:
            for _ in self._under_way:
                stage.collect()
            stage.dismiss()
        self._watchdog.stop()
        if sound:
            stage.graphs = None  # NCCL waits for the graphs that hold its operations
            stage.group.leave()
            del self._stage, stage
            torch.cuda.empty_cache()

    def _advance(self, deliver: Deliver) -> None:
        stage = self._stage
        if step := self.scheduler.schedule():
            step.sort(key=lambda item: adapter_index(item[1], stage.decoder.adapters))
            stage.launch([chunk for _, chunk in step], _image_rows(step))
            self._under_way.append(step)
            self.batches += 1
            self.batch_items += len(step)
        full = len(self._under_way) == stage.group.mapping.pp_size
        if full or (self._under_way and not step):
            drawn = [sequence for sequence, chunk in self._under_way.popleft() if chunk.draw]
            picks = zip(drawn, stage.collect(), strict=True)
            deliver([(seq, seq.accept(pick)) for seq, pick in picks if not seq.ended])
        self._watchdog.tick()


def _image_rows(step: Step) -> torch.Tensor | None:
    """The rows for the step's negative tokens, in order."""
    parts = []
    for sequence, chunk in step:
        if sequence.images is not None and (count := sum(token < 0 for token in chunk.tokens)):
            first = sum(token < 0 for token in sequence.tokens[: chunk.start])
            parts.append(sequence.images[first : first + count])
    return torch.cat(parts) if parts else None
