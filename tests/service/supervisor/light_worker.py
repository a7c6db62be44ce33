"""A real worker process whose chat model is a script, so that it starts in a fraction of a second.

Files in the model's folder steer it: it does not finish loading while there is one named
`loading`, fails to load if there is one named `broken`, and answers only when `busy` is gone.
"""

import asyncio
import os
import sys
from pathlib import Path

from psutil import pid_exists

from antiphon.chat.messages import Generated
from antiphon.chat.types import ChatDelta, Usage
from antiphon.errors import StartupError
from antiphon.link.messages import ModelInfo
from antiphon.system.rank_status import RankStatus
from antiphon.worker.__main__ import main
from antiphon_kernels.files import atomic_write

WEIGHT_BYTES = 1_500_000_000  # with its CUDA context


async def _gone(path):
    while os.path.exists(path):  # noqa: ASYNC110, ASYNC240, PTH110
        await asyncio.sleep(0.02)


class LightService:
    def __init__(self, name, spec):
        self._folder = Path(spec.model)
        self._threads = None
        self.info = ModelInfo(name, "chat", spec.model)

    async def run(self, job, inputs):
        yield Generated(ChatDelta(content=self.info.name))
        await _gone(self._folder / "busy")
        yield Generated(ChatDelta(finish_reason="stop", usage=Usage(1, 1)))

    def ranks(self):
        return [RankStatus(0, os.getpid(), "here", "cpu", {}, threads=self._threads)]

    def limit_threads(self, threads):
        self._threads = threads

    def check(self):
        pass

    async def close(self):
        pass


def _take_memory(card, name, spec):
    """A made-up card is a folder, with the bytes that it has and that each process holds."""
    cache = spec.kv_cache_bytes or free_on(card) - WEIGHT_BYTES - (spec.gpu_reserve_bytes or 0)
    with atomic_write(card / f"{os.getpid()}.{name}.held") as file:
        file.write(b"%d" % (WEIGHT_BYTES + cache))


def free_on(card):
    living = [file for file in card.glob("[0-9]*.held") if pid_exists(int(file.name.split(".")[0]))]
    return int((card / "total").read_text()) - sum(int(file.read_text()) for file in living)


async def open_service(name, spec, fetch_lm):
    await _gone(Path(spec.model, "loading"))
    if Path(spec.model, "broken").exists():  # noqa: ASYNC240
        raise StartupError("its weights are damaged")
    if (card := Path(spec.model).with_name("card")).exists():
        _take_memory(card, name, spec)
    return LightService(name, spec)


if __name__ == "__main__":
    sys.modules["antiphon.chat.service"] = sys.modules[__name__]
    sys.modules["antiphon.worker.run"].use_cache_if_offline = lambda model: None
    main()
