"""The arrays of a search: their types, how the kernels group them, and their first values."""

from collections.abc import Mapping

import numpy as np
import torch

from antiphon_kernels.decoding.gpu.backpointers import Emission
from antiphon_kernels.decoding.inputs import Lengths
from antiphon_kernels.fusion.gpu import tables
from antiphon_kernels.fusion.gpu.scoring import DeviceFusionState, DeviceRows
from antiphon_kernels.fusion.models import FusionModels
from antiphon_kernels.gpu.program import BufferSpec, StagingBuffers, Tensors
from antiphon_kernels.transducer.backend import RowOptions, SearchOptions
from antiphon_kernels.transducer.gpu.kernels.state import Hypothesis, Requests, Rows, Settings

_SCALARS = Hypothesis._fields[:-2]  # all but its state and its latest emission
HYPOTHESIS_DTYPES = {
    **dict.fromkeys([*_SCALARS, *DeviceFusionState._fields, *Emission._fields], torch.int32),
    **dict.fromkeys(["prefix", "tail", "text"], torch.int64),
    **dict.fromkeys(["pending", "peak"], torch.float32),
    "score": torch.float64,
}
_REQUEST_DTYPES = {"parent": torch.int64, "wrote": torch.bool, "label": torch.int64}
_ROW_DTYPES = {
    **dict.fromkeys(Settings._fields, torch.float32),
    **dict.fromkeys(["length", "records", "beam_size", "n_best"], torch.int32),
    "now": torch.int64,
}


def search_fields(batch: int, slots: int) -> dict[str, BufferSpec]:
    """All that a step changes is among these, so uploading them starts a search afresh."""
    of_slots = HYPOTHESIS_DTYPES | _REQUEST_DTYPES
    return {
        **{name: BufferSpec(dtype, (batch * slots,)) for name, dtype in of_slots.items()},
        **{name: BufferSpec(dtype, (batch,)) for name, dtype in _ROW_DTYPES.items()},
        **tables.row_fields(batch),
    }


def hypotheses_in(tensors: Tensors) -> Hypothesis:
    return Hypothesis(
        **_named(tensors, _SCALARS),
        state=DeviceFusionState(**_named(tensors, DeviceFusionState._fields)),
        latest=Emission(**_named(tensors, Emission._fields)),
    )


def requests_in(tensors: Tensors) -> Requests:
    return Requests(**_named(tensors, Requests._fields))


def rows_in(tensors: Tensors) -> Rows:
    return Rows(
        **_named(tensors, ("length", "now", "records")),
        settings=Settings(**_named(tensors, Settings._fields)),
        fusion=DeviceRows(**_named(tensors, DeviceRows._fields)),
    )


def write_start(
    buffers: StagingBuffers,
    models: FusionModels,
    lengths: Lengths,
    rows: list[RowOptions],
    search: SearchOptions,
) -> None:
    """Give each row the empty prefix alone. The rows past the batch get no frames or keywords."""
    host, device = buffers.host, buffers.device["length"].device
    chosen = [search._asdict() | vars(row) for row in rows]
    buffers.write_rows(
        length=lengths,
        **{name: [each[name] for each in chosen] for name in Settings._fields},
        **tables.row_columns(rows, device)._asdict(),
    )
    slots = len(host["score"]) // len(host["length"])
    index = np.arange(len(host["score"]))
    start = {
        "score": np.where(index % slots, -np.inf, 0.0),
        **dict.fromkeys(["link", "token", "start"], -1),
        "lm_state": models.lm.start if models.lm else 0,
        "keyword_state": host["keyword_start"].repeat(slots),
        "parent": index,
        "wrote": True,
        "label": models.vocab.blank,
    }
    for name in HYPOTHESIS_DTYPES | _REQUEST_DTYPES:
        host[name][:] = start.get(name, 0)


def _named(tensors: Tensors, names: tuple[str, ...]) -> Mapping[str, torch.Tensor]:
    return {name: tensors[name] for name in names}
