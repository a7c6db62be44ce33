"""Chooses what searches on the host: the CPU kernels, if they agree with the reference there."""

import numpy as np

from antiphon_kernels.caching import cache_while_alive
from antiphon_kernels.decoding.paths import describe_difference
from antiphon_kernels.fusion.keywords import Keywords
from antiphon_kernels.fusion.models import FusionModels, prepare_fusion
from antiphon_kernels.fusion.options import FusionOptions
from antiphon_kernels.gpu.startup import first_that_works
from antiphon_kernels.transducer import defaults
from antiphon_kernels.transducer.cpu import CpuBackend
from antiphon_kernels.transducer.made_up import made_up_model
from antiphon_kernels.transducer.network import TransducerNetwork
from antiphon_kernels.transducer.reference import ReferenceBackend
from antiphon_kernels.vocabulary import Vocabulary

_FRAMES, _BEAM_SIZE = 3, 3
_TRIALS = 3  # rounding may decide a near tie in one, but only a fault shows in all


def open_host_backend(
    models: FusionModels, network: TransducerNetwork, threads: int | None
) -> tuple[CpuBackend | ReferenceBackend, tuple[str, ...]]:
    """The back end, and why the kernels were passed over if they were."""
    if notes := _check_kernels(network, models.vocab):
        return ReferenceBackend(models, network), notes
    return CpuBackend(models, network, threads), ()


def compile_kernels() -> None:
    """Ahead of their first use. One compilation serves every model."""
    models, network = made_up_model()
    _difference(network, models.vocab, _BEAM_SIZE, seed=0)


@cache_while_alive
def _check_kernels(network: TransducerNetwork, vocab: Vocabulary) -> tuple[str, ...]:
    def check() -> None:
        for beam_size in (1, _BEAM_SIZE):
            differences = (_difference(network, vocab, beam_size, seed) for seed in range(_TRIALS))
            if (first := next(differences)) and all(differences):
                raise ArithmeticError(f"with a beam of {beam_size}, {first}")

    return tuple(first_that_works("The transducer's search on", {"cpu": check})[1])


def _difference(
    network: TransducerNetwork, vocab: Vocabulary, beam_size: int, seed: int
) -> str | None:
    """Search frames that each point towards a token, with those tokens' words as keywords."""
    rng, models = np.random.default_rng(seed), prepare_fusion(vocab, None)
    tokens = rng.integers(network.labels, size=_FRAMES)
    towards = network.head.weight[tokens] - network.head.weight[network.blank]
    frames = 2 * towards / towards.std(axis=1, keepdims=True).clip(min=1e-6)
    keywords = Keywords(models, dict.fromkeys(vocab.text(tokens.tolist()).split(), 1.0))
    row = defaults.row_options(FusionOptions(0.0, 0.5, keywords), n_best=1)
    inputs = frames[None], np.array([_FRAMES]), [row], defaults.search_options(beam_size, 1)
    [[found]] = CpuBackend(models, network).decode(*inputs)
    [[expected]] = ReferenceBackend(models, network).decode(*inputs)
    return describe_difference(found, expected)
