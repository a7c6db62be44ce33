"""Keeps one replica running."""

import asyncio
import logging
import time

from antiphon.errors import StartupError
from antiphon.gateway.workers.listener import Hub
from antiphon.gateway.workers.replica import Replica
from antiphon.supervisor.group import Group
from antiphon.supervisor.plan import GroupPlan
from antiphon.system.concurrency import first_of

log = logging.getLogger(__name__)

_STOP_GRACE_SECONDS = 5
_LONGEST_BACKOFF_SECONDS = 30
_STEADY_SECONDS = 60  # a replica that served this long starts again without delay


class Keeper:
    def __init__(self, plan: GroupPlan, hub: Hub) -> None:
        self._plan, self._hub = plan, hub
        self.has_served = asyncio.Event()

    async def run(self) -> None:
        """Run until cancelled. Only a failure of the very first start is fatal."""
        backoff = 0.0
        while True:
            reason, served = await self._run_once()
            if not self.has_served.is_set():
                raise StartupError(f"the model {self._plan.name!r} did not start: {reason}")
            backoff = (
                0 if served > _STEADY_SECONDS else min(2 * backoff + 0.5, _LONGEST_BACKOFF_SECONDS)
            )
            log.warning("restarting %s in %g s: %s", self._plan.name, backoff, reason)
            await asyncio.sleep(backoff)

    async def _run_once(self) -> tuple[str, float]:
        """One life of the group: why it ended, and how many seconds it served."""
        group = Group(self._plan)
        grace = _STOP_GRACE_SECONDS
        try:
            await group.start()
            replica = await first_of(self._hub.joined(group.worker_id), group.failure())
            if not isinstance(replica, Replica):
                grace = 0
                return str(replica), 0
            self.has_served.set()
            began = time.monotonic()
            reason = await first_of(group.failure(), self._hub.left(replica))
            self._hub.drop(replica, reason)
            grace = 0
            return reason, time.monotonic() - began
        except StartupError as error:
            return error.message, 0
        finally:
            await group.stop(grace)
