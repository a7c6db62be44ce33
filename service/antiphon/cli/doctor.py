"""`antiphon doctor`."""

import os
import platform
from importlib import metadata
from typing import TYPE_CHECKING, Any

import typer

from antiphon import __version__
from antiphon.cli.flags.chat_model import CHAT_FLAGS
from antiphon.cli.flags.groups import takes
from antiphon.cli.flags.service import FILE_FLAGS, MODEL_FLAGS, ApiKey, Url, settings_from
from antiphon.system.gpus import find_gpus
from antiphon.system.memory import gigabytes
from antiphon.system.resources import usable_cores
from antiphon_kernels.files import cache_dir

if TYPE_CHECKING:
    from antiphon_client.types.service import ModelStatus, Status

_LIBRARIES = ("torch", "triton", "numba", "transformers", "onnxruntime", "av")


@takes(FILE_FLAGS, MODEL_FLAGS, CHAT_FLAGS)
def doctor(url: Url = None, api_key: ApiKey = None, **flags: Any) -> None:
    """Start the service, and say which code runs each part, and why no faster path does."""
    from antiphon.cli.private_service import connect, private_service

    if url:
        service = connect(url, api_key)
    else:
        settings = settings_from(flags)
        _report_machine()
        _line("data folder", settings.data_dir)
        service = private_service(settings)
    with service as client:
        status = client.status()
    _report_models(status)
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
        _line(f"  {gpu.device}", f"not used: {gpu.fault}" if gpu.fault else _decoder(gpu.device))
    _line("cache", cache_dir())


def _decoder(device: str) -> str:
    from antiphon_kernels.ctc.gpu import check_device

    path, notes = check_device(device)
    return "; ".join([f"decodes with {path}", *notes])


def _report_models(status: "Status") -> None:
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
            for part, value in (rank.paths | rank.shard).items():
                _line(f"    {part}", value)
            for note in rank.notes:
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
