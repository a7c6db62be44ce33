"""The start-up check: a small batch must decode on the device as it does on the reference."""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from antiphon_kernels.decoding.paths import describe_difference
from antiphon_kernels.fusion.keywords import Keywords
from antiphon_kernels.fusion.models import FusionModels
from antiphon_kernels.fusion.options import FusionOptions
from antiphon_kernels.transducer import defaults
from antiphon_kernels.transducer.backend import RowOptions, TransducerBackend
from antiphon_kernels.transducer.network import TransducerNetwork
from antiphon_kernels.transducer.reference import ReferenceBackend
from antiphon_kernels.transducer.reference.network import Prediction

_LENGTHS = (6, 0, 3)
_ELIGIBLE = 16  # about as many tokens as the reference scores for each hypothesis
_LEAD = 100.0  # what a frame adds to its token's logit, before the activation


def check_backend(
    backend: TransducerBackend,
    models: FusionModels,
    network: TransducerNetwork,
    device: torch.device,
) -> None:
    """Raise unless both searches agree, on rows with and without keywords."""
    frames, spoken = _spoken_frames(models, network)
    lengths, reach = np.array(_LENGTHS), _reach(network, frames[0, 0])
    keywords = Keywords(models, dict.fromkeys(models.vocab.text(spoken).split(), 0.5))
    fused, plain = FusionOptions(0.2, 0.5, keywords), FusionOptions(0.1, 0.0, None)

    def options(row: FusionOptions, n_best: int) -> RowOptions:
        usual = defaults.row_options(row, n_best)
        return replace(usual, token_threshold=reach, insertion_threshold=reach)

    for beam_size, n_best in ((1, 1), (defaults.DEFAULT_BEAM_SIZE, 2)):
        search = defaults.search_options(beam_size, n_best)
        rows = [options(row, n_best) for row in (fused, plain, plain)]
        expected = ReferenceBackend(models, network).decode(frames, lengths, rows, search)
        found = backend.decode(torch.tensor(frames, device=device), lengths, rows, search)
        for ours, theirs in zip(found, expected, strict=True):
            if len(ours) != len(theirs):
                raise ValueError(f"it has {len(ours)} paths, and the reference {len(theirs)}")
            for difference in filter(None, map(describe_difference, ours, theirs)):
                raise ValueError(f"at beam {beam_size}, {difference}")


def _spoken_frames(
    models: FusionModels, network: TransducerNetwork
) -> tuple[NDArray[np.float32], list[int]]:
    """Frames that each favour a token, and the first row's tokens. Noise would give only blanks."""
    rng = np.random.default_rng(0)
    tokens = rng.choice(np.flatnonzero(~models.spelling.special), (len(_LENGTHS), max(_LENGTHS)))
    directions = network.head.weight[tokens] - network.head.weight[network.blank]
    frames = _LEAD * directions / np.square(directions).sum(axis=2, keepdims=True).clip(min=1e-6)
    return frames.astype(np.float32), tokens[0].tolist()


def _reach(network: TransducerNetwork, frame: NDArray[np.float32]) -> float:
    """A threshold that keeps the reference quick, however flat the network's output is."""
    log_probs, _ = Prediction(network, network.blank, None).joint(frame)
    best = np.sort(log_probs)[-_ELIGIBLE:]
    return float(best[-1] - best[:2].mean())
