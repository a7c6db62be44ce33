"""The public decoder: checks a call, picks a back end, and wraps what it returns."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Literal, get_args

import numpy as np

from antiphon_kernels.ctc import defaults
from antiphon_kernels.ctc.backend import CtcBackend, RowOptions, SearchOptions
from antiphon_kernels.ctc.cpu import CpuBackend
from antiphon_kernels.ctc.stream import CtcStream
from antiphon_kernels.decoding import inputs
from antiphon_kernels.decoding.inputs import Lengths, LogProbs
from antiphon_kernels.decoding.paths import DecodedPath
from antiphon_kernels.decoding.result import Result
from antiphon_kernels.errors import DecodeError
from antiphon_kernels.fusion.keywords import Keywords, weigh_phrases
from antiphon_kernels.fusion.models import prepare_fusion
from antiphon_kernels.fusion.options import (
    FusionOptions,
    KeywordList,
    PerRowWeight,
    check_weight,
    options_for_rows,
)
from antiphon_kernels.fusion.prompt import prompt_keywords
from antiphon_kernels.lm import NGramLM
from antiphon_kernels.vocabulary import Vocabulary

if TYPE_CHECKING:
    import torch
    from numpy.typing import NDArray

BackendName = Literal["auto", "cpu", "reference", "triton"]
# Searches the rows of a batch that have these indices. It is given the options of all rows.
SearchRows = Callable[[list[int], list[RowOptions], SearchOptions], list[list[DecodedPath]]]


class CtcDecoder:
    """Turns a CTC model's log-probabilities into text, helped by an n-gram LM and keywords.

    A transcript scores its acoustic log-probability, plus `lm_weight` times its LM score, plus
    `word_bonus` for each word, plus what its keywords earn. Weights that are left out take tuned
    values for the kind of LM. `beam_size=1` is greedy, except with a word LM, where it is a beam
    of 4. Left out, it is greedy unless there is an LM, a keyword or an n-best list to search for.
    The two thresholds prune a beam search, and widen with `beam_size` unless they are given.

    The `auto` back end decodes CUDA tensors on their device and all else on the CPU, with up to
    `threads` threads. A decoder is cheap to make, and can be shared between threads.
    """

    def __init__(
        self,
        vocab: Vocabulary,
        lm: NGramLM | None = None,
        *,
        lm_weight: float | None = None,
        word_bonus: float | None = None,
        beam_size: int | None = None,
        token_threshold: float | None = None,
        beam_threshold: float | None = None,
        backend: BackendName = "auto",
        threads: int | None = None,
    ) -> None:
        if backend not in get_args(BackendName):
            names = ", ".join(get_args(BackendName))
            raise DecodeError(f"backend must be one of {names}, not {backend!r}")
        self.fusion = prepare_fusion(vocab, lm)
        tuned_weight, tuned_bonus = defaults.default_weights(lm, greedy=beam_size == 1)
        lm_weight = check_weight("lm_weight", lm_weight, tuned_weight)
        word_bonus = check_weight("word_bonus", word_bonus, tuned_bonus)
        self._defaults = FusionOptions(lm_weight, word_bonus, keywords=None)
        self._beam_size = None if beam_size is None else inputs.check_count("beam_size", beam_size)
        self._token_threshold = inputs.check_threshold("token_threshold", token_threshold)
        self._beam_threshold = inputs.check_threshold("beam_threshold", beam_threshold)
        self._backend = backend
        threads = None if threads is None else inputs.check_count("threads", threads)
        self._cpu = CpuBackend(self.fusion, threads)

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
        """Build a list once, for any decoder with this vocabulary and LM.

        A phrase weighs 1 unless `weights` says otherwise, and a negative weight suppresses it.
        A `prompt` adds its items if it is a list, and its rare words if it is prose.
        """
        weighed, (suggested, plain) = weigh_phrases(phrases, weights), prompt_keywords(prompt or "")
        return Keywords(self.fusion, suggested | weighed, plain - weighed.keys())

    def decode(
        self,
        log_probs: LogProbs,  # [batch, frames, vocab]
        lengths: "Sequence[int] | NDArray[np.integer] | torch.Tensor | None" = None,
        *,
        keywords: KeywordList | Sequence[KeywordList] = None,
        lm_weight: PerRowWeight = None,
        word_bonus: PerRowWeight = None,
        n_best: int = 1,
    ) -> list[Result]:
        """Decode a padded batch. Keywords and weights are given once, or once for each row."""
        scores = inputs.check_log_probs(log_probs, ("batch", "frames"), self.fusion.vocab)
        sizes = inputs.check_lengths(lengths, scores.shape[0], scores.shape[1])

        def search_rows(
            indices: list[int], rows: list[RowOptions], search: SearchOptions
        ) -> list[list[DecodedPath]]:
            wanted = np.zeros_like(sizes)  # the other rows pass through with no frames
            wanted[indices] = sizes[indices]
            found = self._choose_backend(scores).decode(scores, wanted, rows, search)
            return [found[index] for index in indices]

        return self.decode_with(search_rows, sizes, keywords, lm_weight, word_bonus, n_best)

    def decode_with(
        self,
        search_rows: SearchRows,
        lengths: Lengths,
        keywords: KeywordList | Sequence[KeywordList],
        lm_weight: PerRowWeight,
        word_bonus: PerRowWeight,
        n_best: int,
    ) -> list[Result]:
        """`decode` for scores that are yet to be computed, as in one CUDA graph with the search."""
        n_best = inputs.check_count("n_best", n_best)
        given = options_for_rows(
            self.fusion, self._defaults, len(lengths), keywords, lm_weight, word_bonus
        )
        plans = {row: self._plan_row(row, n_best) for row in set(given)}
        groups: dict[SearchOptions, list[int]] = {}
        for index, row in enumerate(given):
            groups.setdefault(plans[row][0], []).append(index)
        rows, paths = [plans[row][1] for row in given], {}
        for search, indices in groups.items():
            for index, found in zip(indices, search_rows(indices, rows, search), strict=True):
                paths[index] = found[: search.n_best]
        return [
            Result(paths[index], frames, self.fusion.vocab, rows[index].keywords)
            for index, frames in enumerate(lengths.tolist())
        ]

    def stream(
        self,
        *,
        keywords: KeywordList = None,
        lm_weight: float | None = None,
        word_bonus: float | None = None,
        n_best: int = 1,
        forget: bool = False,
        max_undecided: int | None = None,
    ) -> CtcStream:
        """Start decoding one utterance in pieces. Streams run on the CPU, whatever the back end.

        With `forget`, results leave out the words that `feed` has returned, so memory stays flat.
        With `max_undecided`, the best hypothesis settles any token that is that many frames old.
        """
        [given] = options_for_rows(
            self.fusion, self._defaults, 1, [keywords], lm_weight, word_bonus
        )
        search, row = self._plan_row(given, inputs.check_count("n_best", n_best))
        bound = 0 if max_undecided is None else inputs.check_count("max_undecided", max_undecided)
        return CtcStream(
            self._cpu.open(row, search, bound), self.fusion.vocab, row.keywords, forget
        )

    def warm_up(self) -> None:
        """Compile the CPU kernels, or load them from numba's cache, ahead of the first call."""
        vocab = Vocabulary(["<blank>", "|", "a", "b"])
        noise = np.random.default_rng(0).normal(size=(512, len(vocab))).astype(np.float32)
        for beam_size in (1, 4):  # enough frames to fill the beam's history
            CtcDecoder(vocab, beam_size=beam_size).stream(keywords=["ab"]).feed(noise)

    def _plan_row(self, row: FusionOptions, n_best: int) -> tuple[SearchOptions, RowOptions]:
        """Searches differ between rows only where keywords call for the default beam."""
        beam_size = self._beam_size
        if beam_size is None:
            searches = self.fusion.lm is not None or row.keywords or n_best > 1
            beam_size = max(defaults.DEFAULT_BEAM_SIZE, 2 * n_best) if searches else 1
        if beam_size == 1 and self.fusion.lexicon is not None:
            beam_size = defaults.MIN_WORD_LM_BEAM
        max_tokens = min(max(8, beam_size // 4), 64, len(self.fusion.vocab) - 1)
        token_threshold, beam_threshold = defaults.default_thresholds(beam_size, n_best, row)
        return SearchOptions(beam_size, min(n_best, beam_size), max_tokens), RowOptions(
            **vars(row),
            token_threshold=self._token_threshold or token_threshold,
            beam_threshold=self._beam_threshold or beam_threshold,
        )

    def _choose_backend(self, scores: LogProbs) -> CtcBackend:
        on_gpu = getattr(scores, "is_cuda", False)
        if self._backend == "cpu" or (self._backend == "auto" and not on_gpu):
            return self._cpu
        return self._torch_backend

    @cached_property
    def _torch_backend(self) -> CtcBackend:
        if self._backend == "reference":
            from antiphon_kernels.ctc.reference import ReferenceBackend

            return ReferenceBackend(self.fusion)
        from antiphon_kernels.ctc.gpu.backend import GpuBackend, open_path

        if self._backend == "triton":
            return open_path("triton+graph", self.fusion)
        return GpuBackend(self.fusion)
