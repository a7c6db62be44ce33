"""One rank's life: load the model, serve, stop."""

import asyncio
import gc
import logging
import os
import signal
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from antiphon.chat.types import ChatSpec
from antiphon.system.logs import configure_logging
from antiphon.system.model_hub import use_cache_if_offline
from antiphon.worker.assignment import Assignment, SpeechAssignment
from antiphon.worker.link import Link
from antiphon.worker.service import LmFetcher, Service

log = logging.getLogger(__name__)


def run_worker(assignment: Assignment) -> None:
    """Serve until SIGINT, or SIGTERM and a drain. Only rank 0 talks to the gateway."""
    spec = assignment.spec
    sharded = isinstance(spec, ChatSpec) and spec.engine == "hf" and spec.tp * spec.pp > 1
    rank = int(os.environ.get("RANK", "0")) if sharded else 0
    process = assignment.name + (f" rank {rank}" if rank else "")
    configure_logging(process, assignment.conduct.log_level, assignment.conduct.log_format)
    use_cache_if_offline(spec.model)
    if isinstance(spec, ChatSpec) and rank:
        from antiphon.chat.engines.hf import follow

        if os.environ.get("GROUP_RANK", "0") == "0":
            # torchrun signals every rank of a host, but rank 0 needs the others while it drains.
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
        follow(spec)
        return
    with suppress(asyncio.CancelledError):
        asyncio.run(_lead(assignment))


async def _lead(assignment: Assignment) -> None:
    with closing(Link(assignment.conduct, assignment.worker_id)) as link:
        log.info("loading %s", assignment.spec.model)
        with _kept_from_the_collector(assignment):
            service = await _open_service(assignment, link.lm_files.fetch)
        serving = asyncio.create_task(link.serve(service))
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, link.drain)
        asyncio.get_running_loop().add_signal_handler(signal.SIGINT, serving.cancel)
        try:
            await serving
        finally:
            await service.close()


@contextmanager
def _kept_from_the_collector(assignment: Assignment) -> Iterator[None]:
    """What loads lives for ever, and each full collection would stall the worker to walk it."""
    spec = assignment.spec
    if not isinstance(spec, ChatSpec) or spec.engine == "hf":  # others may fork with it off
        gc.disable()
    try:
        yield
        gc.collect()
        gc.freeze()
    finally:
        gc.enable()


async def _open_service(assignment: Assignment, fetch_lm: LmFetcher) -> Service:
    # Imported here, because an engine's environment has nothing of the speech stack.
    if isinstance(assignment, SpeechAssignment):
        # By default an OpenMP thread spins for milliseconds on one that has lost its core, which
        # makes a batch three times slower on a busy machine. torch reads this as it is imported.
        if "OMP_WAIT_POLICY" not in os.environ:
            os.environ.setdefault("GOMP_SPINCOUNT", "3000")
        from antiphon.worker import speech

        spec = assignment.spec
        return await speech.open_service(assignment.name, spec, spec.devices[0], fetch_lm)
    from antiphon.worker import chat

    return await chat.open_service(assignment.name, assignment.spec)
