"""The settings that apply when the caller gives none. docs/decoder.md says how they were chosen."""

from antiphon_kernels.fusion.options import FusionOptions
from antiphon_kernels.lm import NGramLM
from antiphon_kernels.transducer.backend import RowOptions, SearchOptions

DEFAULT_BEAM_SIZE = 8


def default_weights(lm: NGramLM | None) -> tuple[float, float]:
    """The LM's weight and the word bonus."""
    return (0.0, 0.0) if lm is None else (0.15, 0.5)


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
        short_step_cost=2.0,
    )


def row_options(row: FusionOptions, beam_size: int, n_best: int) -> RowOptions:
    return RowOptions(
        **vars(row),
        token_threshold=14.0,
        insertion_threshold=8.0,
        beam_threshold=3.0 if n_best == 1 else 10.0,
        boost_threshold=6.0,
    )
