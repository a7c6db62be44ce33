"""One rank's life: load the model, serve, stop."""

import asyncio
import gc
import logging
import os
import signal
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from importlib import import_module

from antiphon.kinds import KINDS
from antiphon.system.download_progress import download_progress
from antiphon.system.logs import configure_logging
from antiphon.system.model_hub import use_cache_if_offline
from antiphon.system.signals import TERMINATING, is_ignored
from antiphon.worker.assignment import WorkerAssignment
from antiphon.worker.gateways import Gateways

log = logging.getLogger(__name__)


def run_worker(assignment: WorkerAssignment) -> None:
    """Serve until SIGINT, or SIGTERM or SIGHUP and a drain. Only rank 0 talks to gateways."""
    rank = int(os.environ.get("RANK", "0")) if assignment.processes > 1 else 0
    process = assignment.name + (f" rank {rank}" if rank else "")
    configure_logging(process, assignment.settings.log_level, assignment.settings.log_format)
    use_cache_if_offline(assignment.spec.model)
    if rank:
        if os.environ.get("GROUP_RANK", "0") == "0":
            # torchrun signals every rank of a host, but rank 0 needs the others while it drains.
            for number in TERMINATING:
                signal.signal(number, signal.SIG_IGN)
        import_module(KINDS[assignment.kind].service).follow(assignment.spec)
        return
    with suppress(asyncio.CancelledError):
        asyncio.run(_lead(assignment))


async def _lead(assignment: WorkerAssignment) -> None:
    kind, spec = KINDS[assignment.kind], assignment.spec
    with closing(Gateways(assignment.settings, assignment.worker_id)) as gateways:
        log.info("loading %s", spec.model)
        pause_gc = not kind.starts_own_ranks(spec)  # which may fork
        with download_progress(spec.model), _frozen_afterwards(pause_gc):
            open_service = import_module(kind.service).open_service
            service = await open_service(assignment.name, spec, gateways.fetch_lm)
        serving = asyncio.create_task(gateways.serve(service))
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, gateways.drain)
        if not is_ignored(signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, gateways.drain)
        asyncio.get_running_loop().add_signal_handler(signal.SIGINT, serving.cancel)
        try:
            await serving
        finally:
            await service.close()


@contextmanager
def _frozen_afterwards(pause_gc: bool) -> Iterator[None]:
    """What loads lives for ever, and each full collection would stall the worker to walk it."""
    if pause_gc:
        gc.disable()
    try:
        yield
        gc.collect()
        gc.freeze()
    finally:
        gc.enable()
