"""`antiphon doctor`."""

import os
import platform
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from importlib import import_module, metadata
from typing import TYPE_CHECKING, Annotated, Any

import typer

from antiphon import __version__
from antiphon.cli.flags.chat_model import CHAT_FLAGS
from antiphon.cli.flags.groups import option, takes
from antiphon.cli.flags.service import FILE_FLAGS, MODEL_FLAGS, ApiKey, Url, settings_from
from antiphon.errors import InvalidRequest, StartupError
from antiphon.kinds import KINDS, ModelSpec
from antiphon.system.gpus import Gpu, find_gpus, require_usable
from antiphon.system.memory import free_gpu_memory, gigabytes
from antiphon.system.resources import usable_cores
from antiphon_kernels.files import cache_dir

if TYPE_CHECKING:
    from antiphon.config import Settings
    from antiphon_client import Client
    from antiphon_client.types.service import ModelStatus, Status

_LIBRARIES = ("torch", "triton", "numba", "transformers", "onnxruntime", "av")


Load = Annotated[
    bool,
    option("", "Download and load on-demand models too, and do not only foresee them.", "--load"),
]


@takes(FILE_FLAGS, MODEL_FLAGS, CHAT_FLAGS)
def doctor(url: Url = None, api_key: ApiKey = None, load: Load = False, **flags: Any) -> None:
    """Start the service, and say which code runs each part, and why no faster path does."""
    from antiphon.cli.private_service import connect, private_service
    from antiphon.gateway.server import GatewayServer

    if url and load:
        raise InvalidRequest(f"--load is for a service that starts here, not the one at {url}")
    service: AbstractContextManager[Client]
    settings = None if url else settings_from(flags)
    if settings:
        _report_machine()
        _line("data folder", settings.data_dir)
        service = private_service(settings, GatewayServer.load_each_model if load else None)
    else:
        service = connect(url, api_key)
    with service as client:
        status = client.status()
    _report_models(status, settings)
    if not status.ready:
        raise typer.Exit(1)


def _report_machine() -> None:
    import torch

    _line("antiphon", f"{__version__} on Python {platform.python_version()}")
    _line("libraries", ", ".join(map(_version, _LIBRARIES)))
    cores = f"{usable_cores()} of {os.cpu_count()} cores"
    _line("cpu", f"{cores}, {torch.backends.cpu.get_cpu_capability()}")
    gpus = find_gpus()
    why_none = "none found" if torch.version.cuda else "none: this torch is built without CUDA"
    _line("gpu", ", ".join(gpu.name for gpu in gpus) or why_none)
    for gpu in gpus:
        _report_gpu(gpu)
    _line("cache", cache_dir())


def _report_gpu(gpu: Gpu) -> None:
    from antiphon.speech.families import FAMILIES

    if gpu.fault:
        _line(f"  {gpu.device}", f"not used: {gpu.fault}")
        return
    free = free_gpu_memory().get(gpu.device)
    unknown = "nvidia-smi does not give its free memory, so models are not budgeted on it"
    _line(f"  {gpu.device}", unknown if free is None else f"{gigabytes(free)} free")
    for family in FAMILIES:
        paths, notes = family.forecast_search(gpu.device)
        _line("    search", "; ".join([f"{family.NAME}: {paths['decoder']}", *notes]))


def _report_models(status: "Status", settings: "Settings | None") -> None:
    """`settings` are those of a service on this machine."""
    if not status.models:
        print("No worker has joined this gateway.")
    for model in (*status.models, *status.other_models):
        print(f"\n{model.kind} model {model.name}{_absence(model)}")
        if model.error:
            _line("  error", model.error)
        for device, size in model.memory_bytes.items():
            _line("  memory", f"{gigabytes(size)} on {device}")
        for rank in (rank for replica in model.replicas for rank in replica.ranks):
            _line(f"  rank {rank.rank}", f"{rank.device} on {rank.host}, pid {rank.pid}")
            if rank.threads:
                _line("    threads", str(rank.threads))
            _report_paths(rank.paths | rank.shard, rank.notes)
        if settings and model.state == "unloaded":
            try:
                _report_forecast(model.kind, getattr(settings, model.kind)[model.name])
            except StartupError as error:
                _line("  will fail", error.message)


def _report_forecast(kind_name: str, spec: ModelSpec) -> None:
    from antiphon.supervisor.budget import estimate_memory, model_devices
    from antiphon.supervisor.cards import Card
    from antiphon.system.checkpoints import checkpoint_size

    kind, gpus = KINDS[kind_name], find_gpus()
    usable = [gpu.device for gpu in gpus if not gpu.fault]
    devices = dict.fromkeys(model_devices(kind, spec, bool(usable)))
    reason = "its `devices` say so"
    if spec.devices in ((), ("auto",)):
        reason = "the first usable GPUs are taken" if usable else "there is no usable GPU"
        if len(devices) <= len(usable):
            devices = dict.fromkeys(usable[: len(devices)])
    for device in devices:
        require_usable(device, gpus)
        if device not in ("cpu", *usable):
            raise StartupError(f"there is no device {device}: torch finds {len(gpus)} GPUs here")
        _line("  will run on", f"{device}: {reason}")
        _report_paths(*import_module(kind.describer).forecast(spec, device))
    if (checkpoint := checkpoint_size(spec.model)).nbytes:
        cards = {name: Card(free, free) for name, free in free_gpu_memory().items()}
        for device, size in estimate_memory(kind, spec, checkpoint, cards).items():
            _line("  will need", f"about {gigabytes(size)} on {device}")


def _report_paths(paths: Mapping[str, str], notes: Iterable[str]) -> None:
    for part, value in paths.items():
        _line(f"    {part}", value)
    for note in notes:
        _line("    note", note)


def _absence(model: "ModelStatus") -> str:
    if model.replicas:
        return ""
    if model.load and model.state == "unloaded":
        return ": loads at its next request"
    return f": {model.state}" if model.load else ": no worker"


def _version(library: str) -> str:
    try:
        return f"{library} {metadata.version(library)}"
    except metadata.PackageNotFoundError:
        return f"no {library}"


def _line(label: str, value: object) -> None:
    print(f"{label:<17} {value}", flush=True)
