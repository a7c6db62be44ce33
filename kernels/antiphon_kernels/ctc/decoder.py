"""The public decoder: checks a call, picks a back end, and wraps what it returns."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING, Literal, get_args

import numpy as np

from antiphon_kernels.ctc.backend import Backend, Scores
from antiphon_kernels.ctc.cpu import CpuBackend
from antiphon_kernels.ctc.inputs import check_lengths, check_scores
from antiphon_kernels.ctc.models import prepare_models
from antiphon_kernels.ctc.prompt import prompt_keywords
from antiphon_kernels.ctc.result import Result
from antiphon_kernels.ctc.settings import KeywordList, RowWeights, Settings, check_count
from antiphon_kernels.ctc.stream import Stream
from antiphon_kernels.errors import DecodeError
from antiphon_kernels.fusion.keywords import Keywords, weigh_phrases
from antiphon_kernels.vocabulary import Vocabulary

if TYPE_CHECKING:
    import torch
    from numpy.typing import NDArray

    from antiphon_kernels.lm import NGramLM

BackendName = Literal["auto", "cpu", "reference", "triton"]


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
        lm: "NGramLM | None" = None,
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
        self._models = prepare_models(vocab, lm)
        self._settings = Settings(
            self._models, lm_weight, word_bonus, beam_size, token_threshold, beam_threshold
        )
        self._backend = backend
        threads = None if threads is None else check_count("threads", threads)
        self._cpu = CpuBackend(self._models, threads)

    @property
    def lm_weight(self) -> float:
        return self._settings.lm_weight

    @property
    def word_bonus(self) -> float:
        return self._settings.word_bonus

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
        return Keywords(self._models, suggested | weighed, plain - weighed.keys())

    def decode(
        self,
        log_probs: Scores,  # [batch, frames, vocab]
        lengths: "Sequence[int] | NDArray[np.integer] | torch.Tensor | None" = None,
        *,
        keywords: KeywordList | Sequence[KeywordList] = None,
        lm_weight: RowWeights = None,
        word_bonus: RowWeights = None,
        n_best: int = 1,
    ) -> list[Result]:
        """Decode a padded batch. Keywords and weights are given once, or once for each row."""
        vocab = self._models.vocab
        scores = check_scores(log_probs, ("batch", "frames"), vocab)
        sizes = check_lengths(lengths, scores.shape[0], scores.shape[1])
        plans = self._settings.plan(len(sizes), keywords, lm_weight, word_bonus, n_best)
        searches, rows = [search for search, _ in plans], [row for _, row in plans]

        results: dict[int, Result] = {}
        backend, frames = self._choose_backend(scores), sizes.tolist()
        for search in dict.fromkeys(searches):
            # The rows that need another search pass through this one with no frames.
            wanted = [each == search for each in searches]
            found = backend.decode(scores, sizes if all(wanted) else sizes * wanted, rows, search)
            for index in compress(range(len(rows)), wanted):
                paths = found[index][: search.n_best]
                results[index] = Result(paths, frames[index], vocab, rows[index].keywords)
        return [results[index] for index in range(len(rows))]

    def stream(
        self,
        *,
        keywords: KeywordList = None,
        lm_weight: float | None = None,
        word_bonus: float | None = None,
        n_best: int = 1,
        forget: bool = False,
        max_undecided: int | None = None,
    ) -> Stream:
        """Start decoding one utterance in pieces. Streams run on the CPU, whatever the back end.

        With `forget`, results leave out the words that `feed` has returned, so memory stays flat.
        With `max_undecided`, the best hypothesis settles any token that is that many frames old.
        """
        [(search, row)] = self._settings.plan(1, [keywords], lm_weight, word_bonus, n_best)
        bound = 0 if max_undecided is None else check_count("max_undecided", max_undecided)
        return Stream(self._cpu.open(row, search, bound), self._models.vocab, row.keywords, forget)

    def warm_up(self) -> None:
        """Compile the CPU kernels, or load them from numba's cache, ahead of the first call."""
        vocab = Vocabulary(["<blank>", "|", "a", "b"])
        noise = np.random.default_rng(0).normal(size=(512, len(vocab))).astype(np.float32)
        for beam_size in (1, 4):  # enough frames to fill the beam's history
            CtcDecoder(vocab, beam_size=beam_size).stream(keywords=["ab"]).feed(noise)

    def _choose_backend(self, scores: Scores) -> Backend:
        on_gpu = getattr(scores, "is_cuda", False)
        if self._backend == "cpu" or (self._backend == "auto" and not on_gpu):
            return self._cpu
        return self._torch_backend

    @cached_property
    def _torch_backend(self) -> Backend:
        if self._backend == "reference":
            from antiphon_kernels.ctc.reference import ReferenceBackend

            return ReferenceBackend(self._models)
        from antiphon_kernels.ctc import gpu

        return (gpu.TritonBackend if self._backend == "triton" else gpu.GpuBackend)(self._models)
