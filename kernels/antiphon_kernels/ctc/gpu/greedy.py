"""The host's side of the greedy kernel: its buffers, its launch and its results."""

from collections.abc import Mapping
from typing import Any

import torch
import triton
from numpy.typing import NDArray

from antiphon_kernels.ctc.gpu.kernels.greedy import GreedyOutputs, greedy_kernel
from antiphon_kernels.ctc.gpu.rows import check_usable, device_rows, row_fields
from antiphon_kernels.decoding.inputs import Lengths
from antiphon_kernels.decoding.paths import EMISSION, DecodedPath
from antiphon_kernels.fusion.gpu.tables import device_tables, tensors_of
from antiphon_kernels.fusion.models import FusionModels
from antiphon_kernels.gpu.graphs import DeviceGraphs
from antiphon_kernels.gpu.program import BufferSpec, GraphProgram, LogProbSource, Tensors

_LANES_PER_WARP = 128
_ARGMAX_PER_WARP = 512  # log-probabilities that are read at once


def greedy_program(
    graphs: DeviceGraphs, models: FusionModels, source: LogProbSource, captured: bool
) -> GraphProgram:
    tables = device_tables(models, graphs.device)
    batch, frames, vocab = source.batch, source.frames, models.vocab
    lanes = max(32, triton.next_power_of_2(len(vocab)))
    warps = min(max(1, lanes // _LANES_PER_WARP), 16)

    def work(inputs: Tensors, outputs: Tensors) -> None:
        greedy_kernel[(batch,)](
            source.log_probs(inputs),
            tables,
            device_rows(inputs),
            GreedyOutputs(**outputs),
            frames,
            len(vocab),
            vocab.blank,
            lanes,
            chunk=max(1, min(32, _ARGMAX_PER_WARP * warps // lanes)),
            num_warps=warps,
            enable_fp_fusion=False,  # so that scores round as the reference's do
        )

    results = GreedyOutputs(
        emissions=BufferSpec(torch.int32, (batch, frames, EMISSION.itemsize // 4)),
        count=BufferSpec(torch.int32, (batch,)),
        score=BufferSpec(torch.float32, (batch,)),
        unusable=BufferSpec(torch.int32, (batch,)),
    )
    inputs = {**source.fields(), **row_fields(batch)}
    return GraphProgram(
        graphs, inputs, results._asdict(), work, captured=captured, holds=tensors_of(tables)
    )


def greedy_paths(outputs: Mapping[str, NDArray[Any]], lengths: Lengths) -> list[DecodedPath]:
    check_usable(outputs["unusable"], lengths, 0)
    counts, scores = outputs["count"][: len(lengths)].tolist(), outputs["score"].tolist()
    emissions = outputs["emissions"][: len(lengths), : max(counts)].copy().view(EMISSION)
    return [DecodedPath(emissions[row, :count, 0], scores[row]) for row, count in enumerate(counts)]
