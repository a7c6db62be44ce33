"""Rank 0's loop: schedule a step, run it on the group, hand out its tokens."""

import contextlib
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from itertools import islice

import torch

from antiphon.chat.engines.hf.backends.batch import adapter_index
from antiphon.chat.engines.hf.decoder.loader import ModelWeights
from antiphon.chat.engines.hf.engine import Deliver
from antiphon.chat.engines.hf.layout.architecture import UnsupportedModel
from antiphon.chat.engines.hf.layout.shard import Shard
from antiphon.chat.engines.hf.preprocessor import Preprocessor
from antiphon.chat.engines.hf.runner.rank_startup import StartedRank
from antiphon.chat.engines.hf.scheduling.scheduler import Scheduler, Step
from antiphon.chat.engines.hf.scheduling.sequence import Sequence
from antiphon.chat.engines.interface import Capabilities, EngineRequest, Sampling
from antiphon.chat.model_files.lora_adapters import LoraAdapter
from antiphon.errors import StartupError
from antiphon.parallel import Mapping

_DIAGNOSIS_SECONDS = 1.0


class BatchingCore:
    """Keeps as many steps under way as the pipeline has stages."""

    def __init__(
        self,
        rank: StartedRank,
        scheduler: Scheduler,
        capabilities: Capabilities,
        preprocessor: Preprocessor,
        weights: ModelWeights,
    ) -> None:
        self._weights = weights
        self.preprocessor = preprocessor
        self.capabilities, self.ranks, self.scheduler = capabilities, rank.statuses, scheduler
        self.batches = self.batch_items = 0
        self.failure: Future[str | None] = rank.watchdog.ended
        self._runner, self._watchdog = rank.runner, rank.watchdog
        self._in_flight: deque[Step] = deque()
        self._broken = False

    @property
    def busy(self) -> bool:
        return self.scheduler.busy or bool(self._in_flight)

    def add(self, sequence: Sequence) -> None:
        self.scheduler.add(sequence)

    def advance(self, deliver: Deliver) -> None:
        with self._working():
            self._advance(deliver)

    def check_adapter(self, adapter: LoraAdapter) -> None:
        whole = Shard(self._runner.decoder.shard.architecture, Mapping())
        try:
            self._weights._replace(adapters={None: adapter}).check(whole.architecture)
        except UnsupportedModel as reason:
            raise StartupError(str(reason)) from reason
        projections = filter(None, (*whole.projections(), whole.head))
        adapter.check_shapes({piece.module: piece.shape for p in projections for piece in p.pieces})

    def load_adapter(self, name: str, adapter: LoraAdapter, deliver: Deliver) -> None:
        with self._working():
            while self._in_flight:
                self._collect(deliver)
        try:
            self._runner.load_adapter(name, adapter)
        except RuntimeError:  # a rank has died
            self._broken = True
            raise

    def unload_adapter(self, name: str) -> None:
        self._runner.decoder.lora.release(name)

    @contextlib.contextmanager
    def _working(self) -> Iterator[None]:
        self._watchdog.working = True
        try:
            yield
        except Exception:
            self._broken = True
            with contextlib.suppress(TimeoutError):  # if a rank has died, the watchdog names it
                self.failure.result(_DIAGNOSIS_SECONDS)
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
        runner = self._runner
        healthy = not self._broken and not self.failure.done()
        if healthy:
            for _ in self._in_flight:
                runner.collect()
            runner.dismiss()
        self._watchdog.stop()
        if healthy:
            runner.graphs = None  # NCCL waits for the graphs that hold its operations
            runner.group.leave()
            del self._runner, runner
            torch.cuda.empty_cache()

    def _advance(self, deliver: Deliver) -> None:
        runner = self._runner
        if step := self.scheduler.schedule():
            step.sort(key=lambda item: adapter_index(item[1], runner.decoder.adapters))
            runner.launch([chunk for _, chunk in step], _image_rows(step))
            self._in_flight.append(step)
            self.batches += 1
            self.batch_items += len(step)
        full = len(self._in_flight) == runner.group.mapping.pp_size
        if full or (self._in_flight and not step):
            self._collect(deliver)
        self._watchdog.tick()

    def _collect(self, deliver: Deliver) -> None:
        step, tokens = self._in_flight.popleft(), iter(self._runner.collect())
        for sequence, chunk in step:
            sequence.add_scores(islice(tokens, chunk.scored))
        results = zip((seq for seq, chunk in step if chunk.sampling), tokens, strict=True)
        deliver([(seq, seq.accept(token)) for seq, token in results if not seq.ended])


def _image_rows(step: Step) -> torch.Tensor | None:
    """The rows for the step's negative tokens, in order."""
    parts = []
    for sequence, chunk in step:
        if sequence.images is not None and (count := sum(token < 0 for token in chunk.tokens)):
            first = sum(token < 0 for token in sequence.tokens[: chunk.start])
            parts.append(sequence.images[first : first + count])
    return torch.cat(parts) if parts else None
