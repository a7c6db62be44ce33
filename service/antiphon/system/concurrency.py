"""Running coroutines side by side."""

import asyncio
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Coroutine, Sequence
from typing import Any, TypeVar

log = logging.getLogger(__name__)

Result = TypeVar("Result")


async def first_of(*coroutines: Coroutine[Any, Any, Result]) -> Result:
    """The outcome of whichever ends first. The others are cancelled and waited for."""
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            if task.cancel():
                task.add_done_callback(_log_failure)
        await asyncio.gather(*tasks, return_exceptions=True)
    return next(task for task in tasks if task in done).result()


async def uninterrupted(work: Awaitable[Result], *, log_failure: bool = False) -> Result:
    """For work that must not stop halfway: a cancellation takes effect only once it has ended.

    Nobody is then left to report its failure to. With `log_failure`, that goes to the log.
    """
    running = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        running.add_done_callback(_log_failure if log_failure else _drop_failure)
        await asyncio.wait([running])
        raise


async def interleave(
    streams: Sequence[AsyncIterator[Result]],
) -> AsyncGenerator[tuple[int, Result], None]:
    """Items as they come, each with its stream's index. None runs more than one item ahead."""
    if len(streams) == 1:  # with no task for each item
        async for item in streams[0]:
            yield 0, item
        return
    waiting = {asyncio.ensure_future(anext(stream)): n for n, stream in enumerate(streams)}
    try:
        while waiting:
            ready, _ = await asyncio.wait(waiting, return_when=asyncio.FIRST_COMPLETED)
            for step in [step for step in waiting if step in ready]:
                index = waiting.pop(step)
                if not isinstance(step.exception(), StopAsyncIteration):
                    item = step.result()
                    waiting[asyncio.ensure_future(anext(streams[index]))] = index
                    yield index, item
    finally:
        for step in waiting:
            step.cancel()
        await asyncio.gather(*waiting, return_exceptions=True)


def _log_failure(task: asyncio.Future[Any]) -> None:
    if not task.cancelled() and (error := task.exception()):
        log.error("a task failed after it was no longer awaited", exc_info=error)


def _drop_failure(task: asyncio.Future[Any]) -> None:
    if not task.cancelled():  # a loop that closes cancels it
        task.exception()
