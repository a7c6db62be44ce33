"""The default engine: a decoder of our own, and transformers' `generate` for other models."""

import importlib
from asyncio import to_thread

from antiphon.chat.engines.interface import Engine
from antiphon.chat.types import ChatSpec

__all__ = ["follow", "open_engine"]


async def open_engine(spec: ChatSpec) -> Engine:
    """Load `spec.model`. Of a sharded model this is rank 0, and the others `follow`."""
    from antiphon.chat.engines.hf.engine import ThreadedEngine

    startup = await to_thread(importlib.import_module, f"{__name__}.startup")  # torch takes seconds
    return await ThreadedEngine.start(lambda: startup.open_core(spec))


def follow(spec: ChatSpec) -> None:
    """Be one of the other ranks until rank 0 closes. Raises `Unavailable` if the group breaks."""
    from antiphon.chat.engines.hf.startup import run_follower

    run_follower(spec)
