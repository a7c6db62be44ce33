"""Which worker processes the settings call for."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from antiphon.config import Settings
from antiphon.errors import StartupError
from antiphon.kinds import KINDS, model_flag
from antiphon.supervisor.budget import threads_per_process
from antiphon.system.resources import usable_cores
from antiphon.worker.assignment import WorkerAssignment, WorkerSettings


def supervised_workers(settings: Settings, gateway: str, secret: str) -> list[WorkerAssignment]:
    """Every replica of every model, for `antiphon serve`."""
    shared, assignments = _worker_settings(settings, gateway, secret), []
    for kind, name, spec in settings.models():
        replicas = spec.replicas()
        processes = len(replicas) * KINDS[kind].ranks(spec)
        threads = spec.threads or threads_per_process(usable_cores(), processes)
        assignments += [
            WorkerAssignment(kind, name, replace(replica, threads=threads), shared)
            for replica in replicas
        ]
    return assignments


def joining_worker(
    settings: Settings, name: str | None, devices: Sequence[str]
) -> WorkerAssignment:
    """The one replica that `antiphon worker` runs."""
    models = {table: (kind, spec) for kind, table, spec in settings.models()}
    workers = settings.workers
    if not models:
        flags = ", ".join(f"--{model_flag(kind).replace('_', '-')} ID" for kind in KINDS)
        raise StartupError(f"name a model: {flags} or --config FILE")
    if name is None and len(models) == 1:
        (name,) = models
    if name not in models:
        raise StartupError(f"a worker serves one model; name one of: {', '.join(models)}")
    if not workers.secret:
        raise StartupError("set ANTIPHON_WORKERS_SECRET to the secret that the gateway has")
    kind, spec = models[name]
    spec = replace(spec, devices=tuple(devices or spec.devices))
    if len(spec.devices) > KINDS[kind].ranks(spec):
        raise StartupError(
            f"the devices of {name!r} are for several replicas; choose this worker's with --device"
        )
    secret = workers.secret.get_secret_value()
    shared = _worker_settings(settings, workers.gateway, secret, workers.health_file)
    return WorkerAssignment(kind, name, spec, shared)


def _worker_settings(
    settings: Settings, gateway: str, secret: str, health_file: Path | None = None
) -> WorkerSettings:
    return WorkerSettings(
        gateway=gateway,
        secret=secret,
        log_level=settings.log_level,
        log_format=settings.log_format,
        drain_seconds=settings.drain_seconds,
        health_file=str(health_file) if health_file else None,
        encrypt=settings.workers.encrypt,
    )
