"""The asynchronous face of the engine. The model lives on one thread of its own behind it."""

import asyncio
import contextlib
import logging
import queue
import threading
from collections import defaultdict
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import Future
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple, Protocol, Self

from antiphon.chat.engines.hf.preprocessor import Preprocessor
from antiphon.chat.engines.hf.scheduling.sequence import Sequence
from antiphon.chat.engines.interface import Capabilities, EngineOutput, EngineRequest
from antiphon.chat.engines.prompt_checks import check_placeholders, check_token_ids, room_for_answer
from antiphon.errors import AntiphonError, InvalidRequest, StartupError, Unavailable
from antiphon.system.rank_status import RankStatus
from antiphon_kernels.interruption import at_pause_points

if TYPE_CHECKING:
    from antiphon.chat.model_files.lora_adapters import LoraAdapter

logger = logging.getLogger(__name__)

_CLOSED = "the engine is closed"
_MOST_UNREAD = 128  # tokens. Then an answer waits for its reader, and is first to give up its slot.


Result = EngineOutput | AntiphonError
Deliver = Callable[[list[tuple[Sequence, Result]]], None]


class EngineCore(Protocol):
    """What runs on the model's thread."""

    capabilities: Capabilities
    preprocessor: Preprocessor
    ranks: list[RankStatus]
    batches: int
    batch_items: int
    failure: Future[str | None]  # given a reason, from any thread, if the core cannot go on

    @property
    def busy(self) -> bool:
        """Whether `advance` has anything to do. A paused sequence need not count."""

    def add(self, sequence: Sequence) -> None: ...

    def advance(self, deliver: Deliver) -> None:
        """Do some work, and drop the sequences that have `ended`."""

    def check_adapter(self, adapter: "LoraAdapter") -> None:
        """Raise `StartupError` unless it fits the model. Called on another thread."""

    def load_adapter(self, name: str, adapter: "LoraAdapter", deliver: Deliver) -> None: ...

    def unload_adapter(self, name: str) -> None: ...

    def close(self) -> None: ...


class _OutputQueue(NamedTuple):
    loop: asyncio.AbstractEventLoop
    results: asyncio.Queue[Result]


class ThreadedEngine:
    """An `Engine` over a `EngineCore`. Requests may come from any event loop."""

    def __init__(self, open_core: Callable[[], EngineCore]) -> None:
        self._core: Future[EngineCore] = Future()
        self._stopped: Future[None] = Future()
        self._arrivals: queue.SimpleQueue[Sequence | None] = queue.SimpleQueue()
        self._outputs: dict[Sequence, _OutputQueue] = {}
        self._tasks: queue.SimpleQueue[tuple[Callable[[], None], Future[None]]] = (
            queue.SimpleQueue()
        )
        self._refusal: str | None = None
        for future in (self._core, self._stopped):
            future.set_running_or_notify_cancel()  # a cancelled waiter must not cancel it
        threading.Thread(target=self._run, args=(open_core,), name="hf-engine", daemon=True).start()

    @classmethod
    async def start(cls, open_core: Callable[[], EngineCore]) -> Self:
        engine = cls(open_core)
        try:
            await asyncio.wrap_future(engine._core)
        except asyncio.CancelledError:
            engine._refuse("start-up was cancelled")
            raise
        return engine

    @property
    def capabilities(self) -> Capabilities:
        return self._core.result().capabilities

    def ranks(self) -> list[RankStatus]:
        core = self._core.result()
        first, *others = core.ranks
        return [replace(first, batches=core.batches, batch_items=core.batch_items), *others]

    def check(self) -> None:
        if self._refusal is not None:
            raise Unavailable(self._refusal)

    async def generate(self, request: EngineRequest) -> AsyncGenerator[EngineOutput, None]:
        self.check()
        self._validate(request)
        sequence = await self._core.result().preprocessor.sequence(request)
        output = self._outputs[sequence] = _OutputQueue(asyncio.get_running_loop(), asyncio.Queue())
        try:
            self.check()  # after registering, so that no failure can slip between the two
            sequence.pause_at = sequence.prompt_length + _MOST_UNREAD
            self._arrivals.put(sequence)
            while True:
                result = await output.results.get()
                if isinstance(result, AntiphonError):
                    raise result
                yield result
                if result.finish_reason:
                    return
                sequence.pause_at += len(result.token_ids)
                if sequence.pause_at - len(sequence.tokens) <= len(result.token_ids):
                    self._arrivals.put(None)  # it was paused, so the thread may be asleep
        finally:
            sequence.ended = True
            self._arrivals.put(None)
            del self._outputs[sequence]

    async def load_adapter(self, name: str, adapter: "LoraAdapter") -> None:
        core = self._core.result()
        await asyncio.to_thread(core.check_adapter, adapter)
        await self._between_steps(lambda: core.load_adapter(name, adapter, self._deliver))

    async def unload_adapter(self, name: str) -> None:
        await self._between_steps(lambda: self._core.result().unload_adapter(name))

    async def _between_steps(self, work: Callable[[], None]) -> None:
        done: Future[None] = Future()
        self._tasks.put((work, done))
        self._arrivals.put(None)
        while not done.done():  # if the engine fails, its thread may never come to it
            self.check()
            await asyncio.sleep(0.005)
        done.result()

    async def close(self) -> None:
        self._refuse(_CLOSED)
        failure = self._core.result().failure
        while not self._stopped.done():
            if failure.done() and failure.result():
                return  # the thread of a broken group may never come back from a collective
            await asyncio.sleep(0.01)

    def _validate(self, request: EngineRequest) -> None:
        """Refuse what would fail in the middle of a batch that others share."""
        limits, prompt = self.capabilities, request.prompt_ids
        if not prompt:
            raise InvalidRequest("the prompt is empty", param="prompt")
        room_for_answer(len(prompt), limits.context_length, "prompt")
        if request.images:
            check_placeholders(prompt, len(request.images), limits.image_token)
            prompt = tuple(token for token in prompt if token != limits.image_token)
        check_token_ids(prompt, limits.vocab_size, "prompt")
        check_token_ids(request.sampling.logit_bias, limits.vocab_size, "logit_bias")

    def _run(self, open_core: Callable[[], EngineCore]) -> None:
        try:
            core = open_core()
        except BaseException as error:
            self._core.set_exception(error)
            return
        core.failure.add_done_callback(lambda failure: self._refuse(failure.result() or _CLOSED))
        self._core.set_result(core)

        def take_arrivals(wait: bool = False) -> None:
            while wait or not self._arrivals.empty():
                if sequence := self._arrivals.get():
                    core.add(sequence)
                wait = False

        try:
            with at_pause_points(take_arrivals):
                while self._refusal is None:
                    self._run_tasks()
                    if is_busy := core.busy:
                        core.advance(self._deliver)
                    take_arrivals(wait=not is_busy)
        except Exception as error:
            logger.exception("The model failed")
            self._refuse(f"the model failed: {error}")
        finally:
            try:
                core.close()
            except Exception:
                logger.exception("The model did not close cleanly")
            self._stopped.set_result(None)

    def _run_tasks(self) -> None:
        while not self._tasks.empty():
            work, done = self._tasks.get()
            try:
                work()
            except StartupError as error:
                done.set_exception(error)
            else:
                done.set_result(None)

    def _refuse(self, reason: str) -> None:
        """Fail every request, now and from now on."""
        self._refusal = self._refusal or reason
        sequences = list(self._outputs)
        for sequence in sequences:
            sequence.ended = True
        self._deliver([(sequence, Unavailable(self._refusal)) for sequence in sequences])
        self._arrivals.put(None)

    def _deliver(self, results: list[tuple[Sequence, Result]]) -> None:
        """Hand a step's results over, waking each event loop once."""
        by_loop = defaultdict(list)
        for sequence, result in results:
            if output := self._outputs.get(sequence):
                by_loop[output.loop].append((output, result))
        for loop, items in by_loop.items():
            with contextlib.suppress(RuntimeError):  # the loop has been closed
                loop.call_soon_threadsafe(_put_all, items)


def _put_all(items: list[tuple[_OutputQueue, Result]]) -> None:
    for output, result in items:
        output.results.put_nowait(result)
