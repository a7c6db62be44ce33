import asyncio
import threading
from contextlib import suppress

from antiphon.system.callers import caller_id
from antiphon.system.fair_share import FairSemaphore, FairThreads
from antiphon_kernels.interruption import pause_point


async def as_caller(caller, coroutine):
    caller_id.set(caller)
    return await coroutine


def test_a_flood_holds_up_neither_another_caller_nor_small_work_and_leaves_nothing_behind():
    async def main():
        semaphore, inside = FairSemaphore(2, size_classes=(10,)), []

        async def work(name, cost):
            async with semaphore.hold(cost):
                inside.append(name)
                await asyncio.Future()

        wanted = [*[("flood", "large", 99)] * 9, ("other", "other", 99), ("flood", "small", 1)]
        for _ in range(2):
            tasks = [asyncio.create_task(as_caller(who, work(*rest))) for who, *rest in wanted]
            await asyncio.sleep(0)
            assert inside == ["large", "large", "other", "small"]
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            inside.clear()

    asyncio.run(main())


def test_work_that_nobody_awaits_stops_at_a_pause_point_or_never_starts():
    started, never = threading.Event(), []

    def endless():
        started.set()
        while not threading.Event().wait(0.001):
            pause_point()

    async def main():
        threads = FairThreads("test", 1)
        tasks = [asyncio.create_task(threads.run(1, *w)) for w in ([endless], [never.append, 1])]
        await asyncio.to_thread(started.wait)
        for task in reversed(tasks):
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task
        assert await asyncio.wait_for(threads.run(1, len, "free"), 30) == 4

    asyncio.run(main())
    assert not never
