"""The settings that apply when the caller gives none.

They were tuned with wav2vec2-base, on the sets of docs/performance.md.
"""

from antiphon_kernels.fusion.options import FusionOptions
from antiphon_kernels.lm import NGramLM

DEFAULT_BEAM_SIZE = 16


def default_weights(lm: NGramLM | None, greedy: bool) -> tuple[float, float]:
    """The LM's weight and the word bonus."""
    if lm is None:
        return 0.0, 0.0
    if lm.unit == "token":
        return 0.3 if greedy else 0.55, 0.0
    return (0.4, -1.25) if lm.name == "en-us" else (0.63, -0.3)


def default_thresholds(beam_size: int, n_best: int, row: FusionOptions) -> tuple[float, float]:
    """The thresholds widen with the beam, so that its size alone trades speed for accuracy.

    They widen too for whatever the caller has asked to overrule the acoustic model by more than
    usual, since nothing can favour a hypothesis that has been pruned.
    """
    lightest, heaviest = row.keywords.weight_range if row.keywords else (0.0, 0.0)
    reach = min(max(0.0, 4.0 * (heaviest - 1.0), -8.0 * lightest, 10.0 * (n_best > 1)), 20.0)
    scale = max(1.0, row.lm_weight)
    return (4.0 + beam_size / 8) * scale + reach, (6.0 + beam_size * 3 / 16) * scale + reach
