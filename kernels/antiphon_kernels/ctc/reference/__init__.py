"""The `reference` back end: slow and plain, the definition that the others are tested against."""

import numpy as np
import torch

from antiphon_kernels.ctc.backend import RowOptions, SearchOptions
from antiphon_kernels.ctc.reference.beam import beam_search
from antiphon_kernels.ctc.reference.greedy import GreedySteps
from antiphon_kernels.decoding.inputs import Lengths, LogProbs, as_float32, check_frames
from antiphon_kernels.decoding.paths import DecodedPath
from antiphon_kernels.fusion.models import FusionModels
from antiphon_kernels.fusion.reference.keyword_tensors import KeywordTensors


class ReferenceBackend:
    """Greedy decoding runs on the input's device, and beam search on the host."""

    name = "reference"

    def __init__(self, models: FusionModels) -> None:
        self._models = models

    def decode(
        self, log_probs: LogProbs, lengths: Lengths, rows: list[RowOptions], search: SearchOptions
    ) -> list[list[DecodedPath]]:
        if search.beam_size == 1:
            return [[path] for path in self._greedy(log_probs, lengths, rows)]
        paths = []
        for index, padded in enumerate(as_float32(log_probs)):
            frames = padded[: lengths[index]]
            check_frames(frames, index)
            paths.append(beam_search(frames, self._models, rows[index], search))
        return paths

    def _greedy(
        self, log_probs: LogProbs, lengths: Lengths, rows: list[RowOptions]
    ) -> list[DecodedPath]:
        if isinstance(log_probs, np.ndarray):
            log_probs = torch.tensor(as_float32(log_probs))
        device, keywords = log_probs.device, None
        if any(row.keywords for row in rows):
            keywords = KeywordTensors(self._models, rows, device)
        steps = GreedySteps(self._models, len(rows), log_probs.shape[1], device, keywords)
        steps.load(log_probs, lengths, rows)
        steps.set_up()
        for _ in range(lengths.max()):
            steps.step()
        return steps.paths(lengths)
