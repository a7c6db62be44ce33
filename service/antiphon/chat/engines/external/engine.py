"""An `Engine` over another project's asynchronous engine, which gets its own thread and loop.

Both block their loop while they load, and LMDeploy runs the model on it, so neither may share the
loop that sends the worker's heartbeats.
"""

import asyncio
import logging
import math
import threading
import time
from collections import Counter
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine
from concurrent.futures import Future
from contextlib import aclosing, suppress
from typing import TYPE_CHECKING, Any, Protocol, Self, runtime_checkable

from antiphon.chat.engines.interface import Capabilities, EngineOutput, EngineRequest
from antiphon.chat.types import ChatSpec
from antiphon.errors import AntiphonError, InvalidRequest, StartupError, Unavailable
from antiphon.system.fair_share import FairSemaphore
from antiphon.system.rank_status import RankStatus

if TYPE_CHECKING:
    from antiphon.chat.model_files.lora_adapters import LoraAdapter

logger = logging.getLogger(__name__)

# With work to do and no token for this long, an engine hangs. Both compile kernels on first use.
STALL_SECONDS = 300.0
_CHECK_SECONDS = 0.5
_CLOSE_SECONDS = 30.0

Result = EngineOutput | AntiphonError


class ExternalBackend(Protocol):
    """A loaded model. All but `fault` run on the engine's thread."""

    capabilities: Capabilities
    ranks: list[RankStatus]
    maximums: dict[str, float]  # of a `Sampling` field, or of the number of its entries

    def stream(self, request: EngineRequest) -> AsyncGenerator[EngineOutput, None]:
        """The answer. Cancelling it frees its slot."""

    def fault(self) -> str | None:
        """Why it can serve no more, if so. Called from any thread, and never blocks."""

    async def close(self) -> None: ...


@runtime_checkable
class AdapterLoader(Protocol):
    """A back end that takes adapters while it runs. Any other refuses `adapter_dir`."""

    async def load_adapter(self, name: str, adapter: "LoraAdapter") -> None: ...

    async def unload_adapter(self, name: str) -> None: ...


class ExternalEngine:
    """Requests may come from any event loop.

    Such an engine serves in order of arrival, and no slot can be taken back. So requests wait here,
    and an eighth of the `slots` is kept for callers who have less than their share.
    """

    def __init__(
        self, name: str, load: Callable[[], Awaitable[ExternalBackend]], slots: int
    ) -> None:
        self._slots = FairSemaphore(slots - (math.ceil(slots / 8) if slots > 2 else 0))
        self._name = name
        self._loop = asyncio.new_event_loop()
        self._backend: Future[ExternalBackend] = Future()
        self._backend.set_running_or_notify_cancel()  # a cancelled waiter must not cancel it
        self._closing = asyncio.Event()
        self._fault: str | None = None
        self._running = 0
        self._relays: Counter[str | None] = Counter()  # by adapter
        self._last_progress = time.monotonic()
        self._thread = threading.Thread(target=self._run, args=(load,), name=name, daemon=True)
        self._thread.start()

    @classmethod
    async def start(
        cls,
        name: str,
        load: Callable[[], Awaitable[ExternalBackend]],
        slots: int = ChatSpec.max_batch_size,
    ) -> Self:
        engine = cls(name, load, slots)
        try:
            await asyncio.wrap_future(engine._backend)
        except asyncio.CancelledError:
            engine._request_close()
            raise
        return engine

    @property
    def capabilities(self) -> Capabilities:
        return self._backend.result().capabilities

    def ranks(self) -> list[RankStatus]:
        return list(self._backend.result().ranks)

    def check(self) -> None:
        self._fault = self._fault or self._backend.result().fault() or self._stall()
        if self._fault:
            raise Unavailable(f"{self._name} cannot serve: {self._fault}.")

    async def generate(self, request: EngineRequest) -> AsyncGenerator[EngineOutput, None]:
        self.check()
        self._refuse_excess(request)
        loop = asyncio.get_running_loop()
        results: asyncio.Queue[Result] = asyncio.Queue()  # never longer than `max_tokens`

        def deliver(result: Result) -> None:
            with suppress(RuntimeError):  # the reader's loop has closed
                loop.call_soon_threadsafe(results.put_nowait, result)

        relay = asyncio.run_coroutine_threadsafe(self._relay(request, deliver), self._loop)
        finished = False
        try:
            while not finished:
                output = await self._next(results)
                finished = output.finish_reason is not None
                yield output
        finally:
            if not finished and not self._loop.is_closed():
                relay.cancel()

    async def load_adapter(self, name: str, adapter: "LoraAdapter") -> None:
        await self._with_loader(lambda loader: loader.load_adapter(name, adapter))

    async def unload_adapter(self, name: str) -> None:
        async def unload(loader: AdapterLoader) -> None:
            while self._relays[name]:  # noqa: ASYNC110 (a reader has left, and its abort is on its way)
                await asyncio.sleep(0.005)
            await loader.unload_adapter(name)

        await self._with_loader(unload)

    async def _with_loader(
        self, work: Callable[[AdapterLoader], Coroutine[Any, Any, None]]
    ) -> None:
        self.check()
        loader = self._backend.result()
        assert isinstance(loader, AdapterLoader)
        done = asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work(loader), self._loop))
        while not (await asyncio.wait([done], timeout=_CHECK_SECONDS))[0]:
            self.check()
        done.result()

    async def close(self) -> None:
        self._request_close()
        await asyncio.to_thread(self._thread.join, _CLOSE_SECONDS)

    def _request_close(self) -> None:
        self._fault = self._fault or "it is closed"
        with suppress(RuntimeError):  # it has stopped already
            self._loop.call_soon_threadsafe(self._closing.set)

    def _stall(self) -> str | None:
        if self._running and time.monotonic() - self._last_progress > STALL_SECONDS:
            return f"it has given no token for {STALL_SECONDS:g} seconds"
        return None

    def _refuse_excess(self, request: EngineRequest) -> None:
        for name, most in self._backend.result().maximums.items():
            value = getattr(request.sampling, name)
            amount, unit = (len(value), " entries") if isinstance(value, dict) else (value, "")
            if amount > most:
                raise InvalidRequest(
                    f"{self._name} takes a {name} of at most {most:g}{unit}, not {amount:g}.",
                    param=name,
                    code="unsupported_parameter",
                )

    async def _next(self, results: asyncio.Queue[Result]) -> EngineOutput:
        """A dead engine may say nothing more, so check on it while waiting."""
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_CHECK_SECONDS):
                    result = await results.get()
                if isinstance(result, EngineOutput):
                    return result
                self.check()  # if the engine has died, that is the cause to report
                raise result
            self.check()

    # The rest runs on the engine's thread.

    def _run(self, load: Callable[[], Awaitable[ExternalBackend]]) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            try:
                runner.run(self._live(load))
            except (Exception, SystemExit) as error:  # an exit in any task stops the whole loop
                logger.exception("%s has stopped", self._name)
                self._fault = self._fault or f"it has stopped with {error!r}"
                if not self._backend.done():
                    self._backend.set_exception(self._startup_error(error))

    async def _live(self, load: Callable[[], Awaitable[ExternalBackend]]) -> None:
        try:
            backend = await load()
        except (Exception, SystemExit) as error:  # LMDeploy exits when one of its checks fails
            self._backend.set_exception(self._startup_error(error))
            return
        self._backend.set_result(backend)
        try:
            await self._closing.wait()
        finally:
            await backend.close()

    def _startup_error(self, error: BaseException) -> StartupError:
        if isinstance(error, StartupError):
            return error
        if isinstance(error, SystemExit):
            cause = "it gave up. Its log above says why; most often the GPU or its driver is unfit"
        else:
            behind = f" ({error.__cause__})" if error.__cause__ else ""
            cause = f"{type(error).__name__}: {error}{behind}"
        failure = StartupError(f"{self._name} cannot load the model: {cause}")
        failure.__cause__ = error
        return failure

    async def _relay(self, request: EngineRequest, deliver: Callable[[Result], None]) -> None:
        self._relays[request.adapter] += 1
        try:
            async with self._slots.hold(len(request.prompt_ids) + request.sampling.max_tokens):
                await self._stream(request, deliver)
        finally:
            self._relays -= Counter([request.adapter])

    async def _stream(self, request: EngineRequest, deliver: Callable[[Result], None]) -> None:
        if not self._running:
            self._last_progress = time.monotonic()
        self._running += 1
        failure = AntiphonError(f"{self._name} ended the answer early.")
        try:
            async with aclosing(self._backend.result().stream(request)) as outputs:
                async for output in outputs:
                    self._last_progress = time.monotonic()
                    if output.token_ids or output.finish_reason or output.prompt_logprobs:
                        deliver(output)
        except AntiphonError as error:
            failure = error
        except SystemExit as error:
            self._fault = f"it has stopped with {error!r}"
        except Exception as error:
            logger.exception("%s failed a request", self._name)
            failure = AntiphonError(f"{self._name} failed: {error.__cause__ or error}")
        finally:
            self._running -= 1
            deliver(failure)  # unread, if the answer has had its finish reason
