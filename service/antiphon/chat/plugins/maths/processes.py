"""The two plugins. Each call has a process of its own, which can be ended at any moment."""

import asyncio
import json
import os
import sys
from asyncio.subprocess import DEVNULL, PIPE
from contextlib import suppress
from pathlib import Path

import antiphon
from antiphon.chat.plugins.plugin import PluginError
from antiphon.system.fair_share import FairSemaphore

_AT_ONCE = 4


class MathsPlugins:
    """`decimals` fixes how many `calculate` shows."""

    def __init__(self, seconds: float, decimals: int | None = None) -> None:
        self._seconds = seconds
        self._decimals = decimals
        self._places = FairSemaphore(_AT_ONCE)

    async def calculate(self, expression: str) -> str:
        """Calculate the value of an arithmetic expression, such as (12.5 + 3) * 4^2 / sqrt(9)."""
        return await self._evaluate("calculate", expression)

    async def solve(self, equation: str) -> str:
        """Solve equations for their unknowns, such as x^2 = 9 or x + y = 3; x - y = 1."""
        return await self._evaluate("solve", equation)

    async def _evaluate(self, kind: str, text: str) -> str:
        problem = {"kind": kind, "text": text, "decimals": self._decimals, "seconds": self._seconds}
        paths = [str(Path(antiphon.__file__).parent.parent), os.environ.get("PYTHONPATH", "")]
        async with self._places.hold(cost=1):
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", "antiphon.chat.plugins.maths"),
                stdin=PIPE,
                stdout=PIPE,
                stderr=DEVNULL,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))},
            )
            try:
                output, _ = await process.communicate(json.dumps(problem).encode())
            finally:
                with suppress(ProcessLookupError):
                    process.kill()
                await process.wait()
        if process.returncode:
            raise PluginError("it ran out of time or memory")
        outcome: dict[str, str] = json.loads(output)
        if "error" in outcome:
            raise PluginError(outcome["error"])
        return outcome["result"]
