"""Running coroutines side by side."""

import asyncio
import logging
from collections.abc import Coroutine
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


async def to_the_end(coroutine: Coroutine[Any, Any, Result]) -> Result:
    """For work that must not stop halfway: a cancellation takes effect only once it has ended."""
    task = asyncio.create_task(coroutine)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        task.add_done_callback(_log_failure)
        await asyncio.wait([task])
        raise


def _log_failure(task: asyncio.Task[Any]) -> None:
    if not task.cancelled() and (error := task.exception()):
        log.error("a task failed after it was no longer awaited", exc_info=error)
