"""Each row's length and settings, on their way to the kernels, and its faults on the way back."""

import numpy as np
import torch
from numpy.typing import NDArray

from antiphon_kernels.ctc.backend import RowOptions
from antiphon_kernels.ctc.gpu.kernels.candidates import CtcRows
from antiphon_kernels.decoding.inputs import Lengths, unusable_frame
from antiphon_kernels.fusion.gpu import tables
from antiphon_kernels.fusion.gpu.scoring import DeviceRows
from antiphon_kernels.gpu.program import BufferSpec, StagingBuffers, Tensors


def row_fields(batch: int) -> dict[str, BufferSpec]:
    length, threshold = BufferSpec(torch.int32, (batch,)), BufferSpec(torch.float32, (batch,))
    own = {"length": length, "token_threshold": threshold, "beam_threshold": threshold}
    return own | tables.row_fields(batch)


def device_rows(inputs: Tensors) -> CtcRows:
    fusion = DeviceRows(*(inputs[name] for name in DeviceRows._fields))
    return CtcRows(inputs["length"], inputs["token_threshold"], inputs["beam_threshold"], fusion)


def load_rows(
    inputs: StagingBuffers, lengths: Lengths, rows: list[RowOptions], device: torch.device
) -> None:
    """Write a batch's settings. The rows past it get no frames and no keywords."""
    inputs.write_rows(
        length=lengths,
        token_threshold=[row.token_threshold for row in rows],
        beam_threshold=[row.beam_threshold for row in rows],
        **tables.row_columns(rows, device)._asdict(),
    )


def check_usable(unusable: NDArray[np.int32], lengths: Lengths, first_frame: int) -> None:
    """Raise for the first row in which a kernel met a frame that it could not use."""
    for row in np.flatnonzero(unusable[: len(lengths)] < lengths).tolist():
        raise unusable_frame(row, first_frame + int(unusable[row]))
