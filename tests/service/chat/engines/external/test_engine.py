"""The thread and the watch around vLLM and LMDeploy, with a scripted back end for the failures."""

import asyncio
import sys
from contextlib import asynccontextmanager

import pytest

from antiphon.chat.engines.external import engine as external
from antiphon.chat.engines.interface import (
    Capabilities,
    EngineOutput,
    EngineRequest,
    Sampling,
)
from antiphon.errors import AntiphonError, InvalidRequest, StartupError, Unavailable
from antiphon.system.callers import caller_id

REQUEST = EngineRequest((1,), Sampling(4))


class Scripted:
    """Gives one token, and then does what `then` says."""

    capabilities = Capabilities("scripted", 64, 16)
    ranks = ()

    def __init__(self, then):
        self.maximums = {"temperature": 2.0, "logit_bias": 2}
        self.then, self.cause, self.closed = then, None, False

    async def stream(self, request):
        yield EngineOutput((7,))
        await self.then(self)

    def fault(self):
        return self.cause

    async def close(self):
        self.closed = True


@asynccontextmanager
async def running(then):
    backend = Scripted(then)
    engine = await external.ExternalEngine.start("Scripted", lambda: asyncio.sleep(0, backend))
    try:
        yield engine
    finally:
        await engine.close()
    assert backend.closed


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(external, "_CHECK_SECONDS", 0.01)


async def hang(backend):
    await asyncio.Event().wait()


async def die_in_silence(backend):
    backend.cause = "rank 1 is gone"
    await hang(backend)


async def leave(backend):
    sys.exit(1)


async def leave_from_elsewhere(backend):
    asyncio.get_running_loop().call_soon(sys.exit, 1)
    await hang(backend)


@pytest.mark.parametrize(
    ("error", "message"), [(SystemExit(1), "log above"), (MemoryError("no room"), "no room")]
)
def test_any_failure_to_load_is_a_startup_error(error, message):
    async def load():
        raise error

    with pytest.raises(StartupError, match=f"Scripted cannot load the model: .*{message}"):
        asyncio.run(external.ExternalEngine.start("Scripted", load))


@pytest.mark.parametrize(
    ("then", "message"),
    [
        (die_in_silence, "rank 1 is gone"),
        (hang, "no token for 0.2 s"),
        (leave, "SystemExit"),
        (leave_from_elsewhere, "SystemExit"),
    ],
)
def test_a_dead_or_hung_engine_fails_its_requests_and_its_check(then, message, monkeypatch):
    if then is hang:
        monkeypatch.setattr(external, "STALL_SECONDS", 0.2)

    async def scenario():
        async with running(then) as engine:
            engine.check()
            with pytest.raises(Unavailable, match=message):
                async for _ in engine.generate(REQUEST):
                    pass
            with pytest.raises(Unavailable, match=message):
                engine.check()

    asyncio.run(scenario())


@pytest.mark.parametrize("how", ["raises", "just ends"])
def test_one_failed_answer_is_an_error_and_the_engine_goes_on(how):
    async def fail(backend):
        if how == "raises":
            raise RuntimeError("bad luck")

    async def scenario():
        async with running(fail) as engine:
            with pytest.raises(AntiphonError, match="bad luck" if how == "raises" else "early"):
                async for _ in engine.generate(REQUEST):
                    pass
            engine.check()

    asyncio.run(scenario())


def test_closing_ends_the_answers_in_flight():
    async def scenario():
        async with running(hang) as engine:
            answer = engine.generate(REQUEST)
            await anext(answer)
        with pytest.raises(Unavailable, match="closed"):
            await anext(answer)

    asyncio.run(scenario())


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"temperature": 2.5}, "at most 2, not 2.5"),
        ({"logit_bias": {1: 1.0, 2: 1.0, 3: 1.0}}, "at most 2 entries, not 3"),
    ],
)
def test_more_than_the_engine_takes_is_refused_by_name(setting, message):
    async def scenario():
        async with running(hang) as engine:
            with pytest.raises(InvalidRequest, match=message) as refusal:
                await anext(engine.generate(EngineRequest((1,), Sampling(4, **setting))))
            assert [refusal.value.param] == list(setting)

    asyncio.run(scenario())


def test_a_flood_leaves_slots_of_the_engine_free_for_another_caller():
    async def main():
        async with running(hang) as engine:
            flood = [engine.generate(REQUEST) for _ in range(128)]
            firsts = [asyncio.ensure_future(anext(stream)) for stream in flood]
            await asyncio.wait(firsts[:56])
            caller_id.set("another")
            other = engine.generate(REQUEST)
            await asyncio.wait_for(anext(other), 30)
            assert engine._running == 57
            await other.aclose()
            await flood[0].aclose()
            await asyncio.wait_for(firsts[56], 30)

    asyncio.run(main())
