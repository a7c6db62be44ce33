"""The search of batches of one shape: its static buffers, its step, and its results.

A step advances the prediction network, runs the joint, and launches the kernels that choose the
next hypotheses. They leave on the device all that the next step needs.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from triton import next_power_of_2

from antiphon_kernels.decoding.gpu.backpointers import EMISSION_WORDS, Backpointers
from antiphon_kernels.decoding.inputs import Lengths
from antiphon_kernels.decoding.paths import EMISSION, DecodedPath
from antiphon_kernels.fusion.gpu.tables import device_tables, tensors_of
from antiphon_kernels.fusion.models import FusionModels
from antiphon_kernels.gpu.graphs import DeviceGraphs
from antiphon_kernels.gpu.loop import DeviceLoop, LoopMode
from antiphon_kernels.gpu.program import BufferSpec, StagingBuffers, memory_of
from antiphon_kernels.transducer.backend import RowOptions, SearchOptions, unusable_frame
from antiphon_kernels.transducer.gpu import buffers
from antiphon_kernels.transducer.gpu.kernels.ending import Endings, ending_kernel
from antiphon_kernels.transducer.gpu.kernels.expansion import expand_kernel
from antiphon_kernels.transducer.gpu.kernels.greedy import label_kernel
from antiphon_kernels.transducer.gpu.kernels.joint import Joint
from antiphon_kernels.transducer.gpu.kernels.pruning import prune_kernel
from antiphon_kernels.transducer.gpu.network import device_network
from antiphon_kernels.transducer.network import TransducerNetwork

WINDOW = 8  # frames that a greedy step can pass over
PAIRS = 8192  # of successors, that are compared at once
_WARPS = 8


class SearchShape(NamedTuple):
    batch: int
    frames: int
    slots: int  # 1 is greedy
    max_tokens: int
    max_durations: int


class DeviceSearch:
    """Make and run it in `exclusive`. It keeps alive all that its graphs address."""

    def __init__(
        self,
        graphs: DeviceGraphs,
        models: FusionModels,
        network: TransducerNetwork,
        shape: SearchShape,
        mode: LoopMode,
    ) -> None:
        self._models, self._steps = models, SearchSteps(models, network, shape, graphs.device)
        steps = self._steps
        self._loop = DeviceLoop(graphs, steps.set_up, steps.step, steps.more, mode)
        self.memory = memory_of(steps.tensors())

    def decode(
        self,
        encoder_output: Tensor,  # [rows, frames, width], within the shape
        lengths: Lengths,
        rows: list[RowOptions],
        search: SearchOptions,
    ) -> list[list[DecodedPath]]:
        steps = self._steps
        steps.frames[: len(rows), : encoder_output.shape[1]].copy_(encoder_output)
        buffers.write_start(steps.inputs, self._models, lengths, rows, search)
        steps.inputs.upload()
        self._loop.run()
        emissions = steps.finish(len(rows), search.n_best, int(lengths.max()))
        steps.outputs.download()
        host = steps.outputs.host
        for row in np.flatnonzero(host["unusable"][: len(rows)] < lengths).tolist():
            raise unusable_frame(row, int(host["unusable"][row]))
        counts, scores = (host[name][: len(rows), : search.n_best] for name in ("count", "score"))
        trails = emissions[:, :, : int(counts.max())].contiguous().cpu().numpy().view(EMISSION)
        return [
            [
                DecodedPath(trail[: count - 1, 0][::-1].copy(), score)
                for trail, count, score in zip(*row, strict=True)
                if count
            ]
            for row in zip(trails, counts.tolist(), scores.tolist(), strict=True)
        ]


class SearchSteps:
    """The work on the device. None of it waits, and only `finish` has shapes that vary."""

    def __init__(
        self,
        models: FusionModels,
        network: TransducerNetwork,
        shape: SearchShape,
        device: torch.device,
    ) -> None:
        batch, frames, slots = shape.batch, shape.frames, shape.slots
        self._shape, self._model, self._device = shape, network, device
        self._network, self._tables = device_network(network, device), device_tables(models, device)
        self._special = torch.tensor(models.spelling.special, dtype=torch.int8, device=device)
        self._opens_word = torch.tensor(models.spelling.opens_word, dtype=torch.int8, device=device)
        self._durations = torch.tensor(network.durations or (0,), dtype=torch.int32, device=device)

        self.inputs = StagingBuffers(buffers.search_fields(batch, slots), device)
        self._rows = buffers.rows_in(self.inputs.device)
        self._beam = buffers.hypotheses_in(self.inputs.device)
        self._requests = buffers.requests_in(self.inputs.device)
        results = {
            "score": BufferSpec(torch.float64, (batch, slots)),
            "count": BufferSpec(torch.int32, (batch, slots)),
            "unusable": BufferSpec(torch.int64, (batch,)),  # the first frame that is not finite
        }
        self.outputs = StagingBuffers(results, device)
        self.more = torch.zeros((), dtype=torch.bool, device=device)

        # A row's `now` may be its length, so a whole window follows the last frame.
        window = WINDOW if slots == 1 else 1
        size = batch, frames + window, network.width
        self.frames = torch.zeros(size, dtype=torch.float32, device=device)
        self._windows = self.frames.unfold(1, window, 1).transpose(2, 3)
        self._row_indices = torch.arange(batch, device=device)
        self._state = self._network.new_state(batch * slots)
        self._capacity = frames * network.max_symbols * slots
        self._records = Backpointers(
            self._empty(batch, self._capacity, EMISSION_WORDS.value),
            self._empty(batch, self._capacity),
        )

    def tensors(self) -> list[Tensor]:
        own = [value for value in vars(self).values() if isinstance(value, Tensor)]
        shared = [*self._network.tensors, *tensors_of(self._tables)]
        return [*own, *shared, *self._records, *self.inputs.device.values()]

    def set_up(self) -> None:
        self._state.zero_()
        count = self.frames.shape[1]
        indices = torch.arange(count, device=self._device)
        unusable = indices.masked_fill(self.frames.isfinite().all(dim=2), count)
        torch.amin(unusable, dim=1, out=self.outputs.device["unusable"])

    def step(self) -> None:
        model, rows = self._model, self._rows
        self._network.advance(self._state, *self._requests)
        joint = Joint(
            self._network.joint(self._windows[self._row_indices, rows.now], self._state),
            self._empty(self._shape.batch, self._shape.slots, model.labels),
            self._special,
            self._opens_word,
            self._durations,
            model.labels,
            model.blank,
            len(model.durations),
            model.max_symbols,
        )
        if self._shape.slots == 1:
            self._take_labels(joint)
        else:
            self._advance_beams(joint)
        torch.any(rows.now < rows.length, out=self.more)

    def finish(self, rows: int, places: int, frames: int) -> Tensor:
        """Fill `outputs`, and return the emissions of `Endings`."""
        room, results = frames * self._model.max_symbols + 1, self.outputs.device
        emissions = self._empty(rows, places, room, EMISSION_WORDS.value)
        ending_kernel[(rows,)](
            self._tables,
            self._rows,
            self._beam,
            self._records,
            Endings(results["score"], results["count"], emissions),
            self._capacity,
            places,
            room,
            self._shape.slots,
        )
        return emissions

    def _take_labels(self, joint: Joint) -> None:
        label_kernel[(self._shape.batch,)](
            joint,
            self._tables,
            self._rows,
            self._beam,
            self._records,
            self._requests,
            self._capacity,
            self._windows.shape[2],
            duration_lanes=_lanes(len(self._durations)),
            num_warps=_WARPS,
        )

    def _advance_beams(self, joint: Joint) -> None:
        batch, _, slots, max_tokens, max_durations = self._shape
        max_durations = min(max_durations, len(self._durations))
        ways = max_durations + bool(joint.duration_count)
        lanes = _lanes((max_tokens + 1) * ways)
        successors = buffers.hypotheses_in(
            {
                name: self._empty(batch, slots, lanes, dtype=dtype)
                for name, dtype in buffers.HYPOTHESIS_DTYPES.items()
            }
        )
        expand_kernel[batch, slots](
            joint,
            self._tables,
            self._rows,
            self._beam,
            successors,
            self._records,
            self._capacity,
            max_tokens,
            max_durations,
            ways,
            lanes,
            token_lanes=_lanes(max_tokens),
            duration_lanes=_lanes(len(self._durations)),
            num_warps=_WARPS,
        )
        total = slots * lanes
        prune_kernel[(batch,)](
            self._rows,
            successors,
            self._beam,
            self._records,
            self._requests,
            self._capacity,
            slots,
            lanes,
            tile=min(total, max(1, PAIRS // total)),
            num_warps=_WARPS,
        )

    def _empty(self, *size: int, dtype: torch.dtype = torch.int32) -> Tensor:
        return torch.empty(size, dtype=dtype, device=self._device)


def _lanes(count: int) -> int:
    return int(next_power_of_2(max(count, 2)))
