"""Greedy decoding by the reference's step, frame by frame. It needs no Triton."""

from functools import partial
from typing import Literal

import torch

from antiphon_kernels.ctc.backend import RowOptions, SearchOptions
from antiphon_kernels.ctc.reference.greedy import GreedySteps
from antiphon_kernels.decoding.inputs import Lengths, LogProbs, as_tensor
from antiphon_kernels.decoding.paths import DecodedPath
from antiphon_kernels.errors import DecodeError
from antiphon_kernels.fusion.models import FusionModels
from antiphon_kernels.fusion.reference.keyword_tensors import KeywordTensors
from antiphon_kernels.gpu.buckets import bucket, bucket_frames
from antiphon_kernels.gpu.graphs import DeviceGraphs, graphs_on
from antiphon_kernels.gpu.loop import DeviceLoop, LoopMode
from antiphon_kernels.gpu.program import memory_of

# The step inside a conditional while node; one graph replayed for each frame; no graphs.
StepMode = Literal["steps+while", "steps+graph", "steps"]
_LOOPS: dict[StepMode, LoopMode] = {
    "steps+while": "while",
    "steps+graph": "graph",
    "steps": "eager",
}


class StepwiseBackend:
    """Decodes on the input's device. A batch with keywords runs without graphs."""

    def __init__(self, models: FusionModels, mode: StepMode) -> None:
        self._models = models
        self.name = mode

    def refusal(self, search: SearchOptions) -> str | None:
        return None if search.beam_size == 1 else "beam search on a GPU needs the Triton kernels"

    def decode(
        self, log_probs: LogProbs, lengths: Lengths, rows: list[RowOptions], search: SearchOptions
    ) -> list[list[DecodedPath]]:
        if refusal := self.refusal(search):
            raise DecodeError(refusal)
        scores = as_tensor(log_probs)[:, : lengths.max()]
        graphs = graphs_on(scores.device)
        shape = bucket(len(rows)), bucket_frames(scores.shape[1])
        with graphs.exclusive():
            if any(row.keywords for row in rows):  # their tables would be part of the graph
                keywords = KeywordTensors(self._models, rows, graphs.device)
                program = _StepProgram(graphs, self._models, len(rows), shape[1], "steps", keywords)
            else:
                # Whatever the input's dtype, the step's buffer is fp32.
                key = (self.name, self._models.vocab, self._models.lm, shape)
                build = partial(_StepProgram, graphs, self._models, *shape, self.name)
                program = graphs.cache.get(key, build)
            program.steps.load(scores, lengths, rows)
            program.loop.run_steps(scores.shape[1])
            return [[path] for path in program.steps.paths(lengths)]


class _StepProgram:
    """The step's static buffers, and the graphs over them."""

    def __init__(
        self,
        graphs: DeviceGraphs,
        models: FusionModels,
        batch: int,
        frames: int,
        mode: StepMode,
        keywords: KeywordTensors | None = None,
    ) -> None:
        self.steps = steps = GreedySteps(models, batch, frames, graphs.device, keywords)
        held = list(vars(steps).values())
        if models.lm is not None:
            automaton = models.lm.tensors(graphs.device)
            steps.advance = automaton.advance  # the LM's own would use Triton
            held += vars(automaton).values()
        self.memory = memory_of(value for value in held if isinstance(value, torch.Tensor))

        self.loop = DeviceLoop(graphs, steps.set_up, steps.step, steps.active, _LOOPS[mode])
