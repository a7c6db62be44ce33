"""The settings that apply when the caller gives none.

They were tuned with Parakeet TDT v3 and a beam, on the sets of docs/performance.md.
"""

import math

from antiphon_kernels.fusion.keyword_automaton import KeywordBoosts
from antiphon_kernels.fusion.options import FusionOptions
from antiphon_kernels.lm import NGramLM
from antiphon_kernels.transducer.backend import RowOptions, SearchOptions

DEFAULT_BEAM_SIZE = 8

# A transducer that has lost its place spells anything cheaply, so a long keyword earns no more than
# one of six letters, and a heavy one little more. Nearly all of it is pending by the last letter,
# or a hypothesis would gain by making up a next word, whose boundary pays the rest.
KEYWORD_BOOSTS = KeywordBoosts(
    base=0.0,
    per_letter=2.0,
    max_letters=6,
    pending_per_letter=2.4,
    max_pending=math.inf,
    heavy_power=1 / 3,
)

_MAX_WIDENING = 12.0


def default_weights(lm: NGramLM | None) -> tuple[float, float]:
    """The LM's weight and the word bonus."""
    if lm is None:
        return 0.0, 0.0
    return (0.05, 0.25) if lm.unit == "token" else (0.15, 0.5)


def search_options(beam_size: int, n_best: int) -> SearchOptions:
    if beam_size == 1:
        return SearchOptions(
            1, 1, max_tokens=1, max_durations=1, duration_threshold=0.0, short_step_cost=0.0
        )
    return SearchOptions(
        beam_size,
        min(n_best, beam_size),
        max_tokens=4,
        max_durations=2,
        duration_threshold=2.0,
        short_step_cost=2.5,
    )


def row_options(row: FusionOptions, n_best: int) -> RowOptions:
    """The thresholds widen for whatever the caller has asked to overrule the model by more.

    But not `insertion_threshold`, which keeps a keyword of any weight out of silence.
    """
    lightest, heaviest = row.keywords.weight_range if row.keywords else (0.0, 0.0)
    for_boosts = min(max(0.0, 4.0 * (KEYWORD_BOOSTS.effective(heaviest) - 1.0)), _MAX_WIDENING)
    for_second_choices = min(max(-8.0 * lightest, 6.0 * (n_best > 1)), _MAX_WIDENING)
    return RowOptions(
        **vars(row),
        token_threshold=16.0 + max(for_boosts, for_second_choices),
        insertion_threshold=10.0,
        beam_threshold=4.0 + for_second_choices,
        boost_threshold=11.0,
    )
