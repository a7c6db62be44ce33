"""What the public decoders share: their fusion settings, and the way from a call to results."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Generic, Literal, Protocol, TypeVar, get_args

import numpy as np

from antiphon_kernels.decoding import inputs
from antiphon_kernels.decoding.inputs import Lengths
from antiphon_kernels.decoding.paths import DecodedPath
from antiphon_kernels.decoding.result import Result
from antiphon_kernels.errors import DecodeError
from antiphon_kernels.fusion.keywords import Keywords, weigh_phrases
from antiphon_kernels.fusion.models import FusionModels
from antiphon_kernels.fusion.options import (
    FusionOptions,
    KeywordList,
    PerRowWeight,
    check_weight,
    options_for_rows,
)
from antiphon_kernels.fusion.prompt import prompt_keywords

BackendName = Literal["auto", "cpu", "reference", "triton"]

# A word LM can judge a word only once it is spelled, when a greedy search can no longer change it.
MIN_WORD_LM_BEAM = 4


class _SearchOptions(Protocol):
    @property
    def n_best(self) -> int: ...


Search = TypeVar("Search", bound=_SearchOptions)  # the settings that rows must share in a batch
Row = TypeVar("Row", bound=FusionOptions)  # the settings of one utterance
Paths = list[list[DecodedPath]]  # for each row, best first


class DecoderSettings:
    """A decoder's LM, weights and beam size, and the keyword lists that go with them."""

    def __init__(
        self,
        fusion: FusionModels,
        tuned_weights: tuple[float, float],
        lm_weight: float | None,
        word_bonus: float | None,
        beam_size: int | None,
    ) -> None:
        self.fusion = fusion
        lm_weight = check_weight("lm_weight", lm_weight, tuned_weights[0])
        word_bonus = check_weight("word_bonus", word_bonus, tuned_weights[1])
        self._defaults = FusionOptions(lm_weight, word_bonus, keywords=None)
        self._beam_size = None if beam_size is None else inputs.check_count("beam_size", beam_size)

    @property
    def lm_weight(self) -> float:
        return self._defaults.lm_weight

    @property
    def word_bonus(self) -> float:
        return self._defaults.word_bonus

    def compile_keywords(
        self,
        phrases: Iterable[str] | Mapping[str, float] = (),
        weights: Mapping[str, float] | None = None,
        prompt: str | None = None,
    ) -> Keywords:
        """Build a list once, for any decoder of this class with this vocabulary and LM.

        A phrase weighs 1 unless `weights` says otherwise, and a negative weight suppresses it.
        A `prompt` adds its items if it is a list, and its rare words if it is prose.
        """
        weighed = weigh_phrases(phrases, weights)
        has_case = self.fusion.vocab.letter_case == "mixed"
        suggested, plain = prompt_keywords(prompt or "", has_case)
        return Keywords(self.fusion, suggested | weighed, plain - weighed.keys())

    def _choose_beam_size(self, row: FusionOptions, n_best: int, default: int) -> int:
        """Searches differ between rows only where keywords call for the default beam."""
        beam_size = self._beam_size
        if beam_size is None:
            searches = self.fusion.lm is not None or row.keywords or n_best > 1
            beam_size = max(default, 2 * n_best) if searches else 1
        return MIN_WORD_LM_BEAM if beam_size == 1 and self.fusion.lexicon is not None else beam_size


class FusedDecoder(DecoderSettings, ABC, Generic[Search, Row]):
    """A search over a model's tokens, helped by an n-gram LM and keywords."""

    def __init__(
        self,
        fusion: FusionModels,
        tuned_weights: tuple[float, float],
        lm_weight: float | None,
        word_bonus: float | None,
        beam_size: int | None,
        backend: BackendName,
        threads: int | None,
    ) -> None:
        if backend not in get_args(BackendName):
            names = ", ".join(get_args(BackendName))
            raise DecodeError(f"backend must be one of {names}, not {backend!r}")
        super().__init__(fusion, tuned_weights, lm_weight, word_bonus, beam_size)
        self._backend = backend
        self._threads = None if threads is None else inputs.check_count("threads", threads)

    def decode_with(
        self,
        # Searches the rows that have these indices. It is given the options of all rows.
        search_rows: Callable[[list[int], list[Row], Search], Paths],
        lengths: Lengths,
        keywords: KeywordList | Sequence[KeywordList],
        lm_weight: PerRowWeight,
        word_bonus: PerRowWeight,
        n_best: int,
    ) -> list[Result]:
        """`decode` for input that is yet to be computed, as in one CUDA graph with the search."""
        n_best = inputs.check_count("n_best", n_best)
        given = options_for_rows(
            self.fusion, self._defaults, len(lengths), keywords, lm_weight, word_bonus
        )
        plans = {row: self._plan_row(row, n_best) for row in set(given)}
        groups: dict[Search, list[int]] = {}
        for index, row in enumerate(given):
            groups.setdefault(plans[row][0], []).append(index)
        rows, paths = [plans[row][1] for row in given], {}
        for search, indices in groups.items():
            for index, found in zip(indices, search_rows(indices, rows, search), strict=True):
                paths[index] = found[: search.n_best]
        return [
            self._result(paths[index], frames, rows[index].keywords)
            for index, frames in enumerate(lengths.tolist())
        ]

    def _decode_batch(
        self,
        search_batch: Callable[[Lengths, list[Row], Search], Paths],
        lengths: Lengths,
        keywords: KeywordList | Sequence[KeywordList],
        lm_weight: PerRowWeight,
        word_bonus: PerRowWeight,
        n_best: int,
    ) -> list[Result]:
        def search_rows(indices: list[int], rows: list[Row], search: Search) -> Paths:
            wanted = np.zeros_like(lengths)  # the other rows pass through with no frames
            wanted[indices] = lengths[indices]
            found = search_batch(wanted, rows, search)
            return [found[index] for index in indices]

        return self.decode_with(search_rows, lengths, keywords, lm_weight, word_bonus, n_best)

    def _plan_stream(
        self,
        keywords: KeywordList,
        lm_weight: float | None,
        word_bonus: float | None,
        n_best: int,
        max_undecided: int | None,
    ) -> tuple[Row, Search, int]:
        """A stream's checked settings. The last is `max_undecided`, with 0 for no bound."""
        [given] = options_for_rows(
            self.fusion, self._defaults, 1, [keywords], lm_weight, word_bonus
        )
        search, row = self._plan_row(given, inputs.check_count("n_best", n_best))
        bound = 0 if max_undecided is None else inputs.check_count("max_undecided", max_undecided)
        return row, search, bound

    def _result(self, paths: list[DecodedPath], frames: int, keywords: Keywords | None) -> Result:
        return Result(paths, frames, self.fusion.vocab, keywords)

    @abstractmethod
    def _plan_row(self, row: FusionOptions, n_best: int) -> tuple[Search, Row]: ...
