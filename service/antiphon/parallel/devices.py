"""From a model's `devices` and `Mapping` to the device of each rank."""

import os
import re
from dataclasses import replace

from antiphon.errors import StartupError
from antiphon.parallel.mapping import Mapping

_DEVICE = re.compile(r"cpu|cuda(?::(\d+))?")


def launched_mapping(replica: Mapping) -> Mapping:
    """This process's place in `replica`, by the variables of torchrun or `antiphon serve`."""
    size = replica.world_size
    if size == 1:
        return replica
    started = int(os.environ.get("WORLD_SIZE", 1))
    if started != size:
        raise StartupError(
            f"tp={replica.tp_size} and pp={replica.pp_size} need {size} processes, but WORLD_SIZE "
            f"is {started}: start the model with `antiphon serve` or with torchrun"
        )
    per_host = int(os.environ.get("LOCAL_WORLD_SIZE", size))
    return replace(replica, rank=int(os.environ["RANK"]), gpus_per_node=per_host)


def replica_devices(replica: Mapping, devices: tuple[str, ...]) -> list[tuple[str, ...]]:
    """`devices`, cut into those of each replica."""
    size, devices = replica.world_size, _normalised(devices)
    if devices in ((), ("cpu",)):
        return [devices]
    if len(devices) % size:
        raise StartupError(
            f"tp={replica.tp_size} and pp={replica.pp_size} take {size} devices for each replica, "
            f"but devices lists {len(devices)}"
        )
    return [devices[i : i + size] for i in range(0, len(devices), size)]


def rank_device(mapping: Mapping, devices: tuple[str, ...], gpu_count: int) -> str:
    """The device of `mapping.rank`, on a host that has `gpu_count` GPUs.

    `devices` names one for each rank of the replica, or one for each rank of a host, or is
    "cpu" alone. If it is empty, ranks take the host's GPUs in order, or the CPU if it has none.
    """
    devices = _normalised(devices)
    per_host = mapping.ranks_per_host
    if not devices:
        devices = tuple(f"cuda:{i}" for i in range(per_host)) if gpu_count else ("cpu",)
    if devices == ("cpu",):
        return "cpu"
    if len(devices) not in (mapping.world_size, per_host):
        raise StartupError(
            f"tp={mapping.tp_size} and pp={mapping.pp_size} take {mapping.world_size} devices, "
            f"but devices lists {len(devices)}"
        )
    if "cpu" in devices:
        if len(set(devices)) > 1:
            raise StartupError(f"one replica cannot mix CPUs and GPUs: {', '.join(devices)}")
        return "cpu"
    first = mapping.node_rank * per_host if len(devices) > per_host else 0
    on_host = devices[first : first + per_host]
    for device in on_host:
        if on_host.count(device) > 1:
            raise StartupError(f"two ranks of one replica cannot share {device}")
        if int(device.removeprefix("cuda:")) >= gpu_count:
            raise StartupError(
                f"the model needs {device}, but this host has {gpu_count} usable GPU(s): "
                'lower tp or pp, or set devices = ["cpu"]'
            )
    return on_host[mapping.local_rank]


def rank_devices(replica: Mapping, devices: tuple[str, ...], gpu_count: int) -> list[str]:
    """The device of every rank of one replica on one host, in rank order."""
    ranks = range(replica.world_size)
    return [rank_device(replace(replica, rank=rank), devices, gpu_count) for rank in ranks]


def _normalised(devices: tuple[str, ...]) -> tuple[str, ...]:
    names = []
    for device in devices:
        match = _DEVICE.fullmatch(device.strip().lower())
        if not match:
            raise StartupError(f'{device!r} is not a device: write "cpu" or "cuda:N"')
        names.append("cpu" if match[0] == "cpu" else f"cuda:{int(match[1] or 0)}")
    return tuple(names)
