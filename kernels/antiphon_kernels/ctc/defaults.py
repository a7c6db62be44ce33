"""The settings that apply when the caller gives none. docs/decoder.md says how they were chosen."""

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from antiphon_kernels.fusion.keywords import Keywords
    from antiphon_kernels.lm import NGramLM

DEFAULT_BEAM_SIZE = 16
# A word LM can judge a word only once it is spelled, when a greedy search can no longer change it.
NARROWEST_WORD_BEAM = 4


class Weights(NamedTuple):
    lm_weight: float
    word_bonus: float


class Pruning(NamedTuple):
    max_tokens: int
    token_threshold: float
    beam_threshold: float


def default_weights(lm: "NGramLM | None", greedy: bool = False) -> Weights:
    if lm is None:
        return Weights(0.0, 0.0)
    if lm.unit == "token":
        return Weights(0.3 if greedy else 0.55, 0.0)
    return Weights(0.4, -1.25) if lm.name == "en-us" else Weights(0.63, -0.3)


def default_pruning(
    beam_size: int, n_best: int, lm_weight: float, keywords: "Keywords | None"
) -> Pruning:
    """The thresholds widen with the beam, so that its size alone trades speed for accuracy.

    They widen too for whatever the caller has asked to overrule the acoustic model by more than
    usual, since nothing can favour a hypothesis that has been pruned.
    """
    lightest, heaviest = keywords.weight_range if keywords else (0.0, 0.0)
    reach = min(max(0.0, 4.0 * (heaviest - 1.0), -8.0 * lightest, 10.0 * (n_best > 1)), 20.0)
    scale = max(1.0, lm_weight)
    return Pruning(
        max_tokens=min(max(8, beam_size // 4), 64),
        token_threshold=(4.0 + beam_size / 8) * scale + reach,
        beam_threshold=(6.0 + beam_size * 3 / 16) * scale + reach,
    )
