"""Which processes the settings call for."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from antiphon.chat.types import ChatSpec
from antiphon.config import Settings
from antiphon.errors import StartupError
from antiphon.parallel.devices import replicas
from antiphon.speech.types import SpeechSpec
from antiphon.system.resources import usable_cores
from antiphon.worker.assignment import Assignment, ChatAssignment, Conduct, SpeechAssignment

Spec = SpeechSpec | ChatSpec


@dataclass(frozen=True)
class GroupPlan:
    """One replica of one model."""

    assignment: Assignment

    @property
    def name(self) -> str:
        return self.assignment.name

    @property
    def python(self) -> str:
        return self.assignment.spec.python or sys.executable

    @property
    def processes(self) -> int:
        """vLLM and LMDeploy start their own ranks, so only `hf` needs more than one."""
        spec = self.assignment.spec
        return spec.tp * spec.pp if isinstance(spec, ChatSpec) and spec.engine == "hf" else 1


def plan_groups(settings: Settings, gateway: str, secret: str) -> list[GroupPlan]:
    """Every replica of every model, for `antiphon serve`."""
    plans = []
    for name, spec in _models(settings).items():
        copies = _replicas(spec)
        ranks = spec.tp * spec.pp if isinstance(spec, ChatSpec) else 1
        threads = spec.threads or _share_of_cores(len(copies) * ranks)
        for copy in copies:
            shared = replace(copy, threads=threads)
            plans.append(GroupPlan(_assign(name, shared, _conduct(settings, gateway, secret))))
    return plans


def joining_worker(settings: Settings, name: str | None, devices: Sequence[str]) -> Assignment:
    """The one replica that `antiphon worker` runs."""
    models, workers = _models(settings), settings.workers
    if not models:
        raise StartupError("name a model: --speech-model ID, --chat-model ID or --config FILE")
    if name is None and len(models) == 1:
        (name,) = models
    if name not in models:
        raise StartupError(f"a worker serves one model; name one of: {', '.join(models)}")
    if not workers.secret:
        raise StartupError("set ANTIPHON_WORKERS_SECRET to the secret that the gateway has")
    spec = replace(models[name], devices=tuple(devices)) if devices else models[name]
    size = spec.tp * spec.pp if isinstance(spec, ChatSpec) else 1
    if len(spec.devices) > size:
        raise StartupError(
            f"the devices of {name!r} are for several replicas; choose this worker's with --device"
        )
    secret = workers.secret.get_secret_value()
    return _assign(name, spec, _conduct(settings, workers.gateway, secret, workers.health_file))


def _models(settings: Settings) -> dict[str, Spec]:
    return {**settings.speech, **settings.chat}


def _replicas(spec: Spec) -> Sequence[Spec]:
    if isinstance(spec, ChatSpec):
        return replicas(spec)
    return [replace(spec, devices=(device,)) for device in spec.devices]


def _conduct(settings: Settings, gateway: str, secret: str, health: Path | None = None) -> Conduct:
    logs = (settings.log_level, settings.log_format)
    return Conduct(gateway, secret, *logs, settings.drain_seconds, str(health) if health else None)


def _assign(name: str, spec: Spec, conduct: Conduct) -> Assignment:
    if isinstance(spec, ChatSpec):
        return ChatAssignment(name=name, spec=spec, conduct=conduct)
    return SpeechAssignment(name=name, spec=spec, conduct=conduct)


def _share_of_cores(processes: int) -> int | None:
    """Threads for each process of one model. A lone process chooses for itself."""
    return None if processes == 1 else max(1, usable_cores() // processes)
