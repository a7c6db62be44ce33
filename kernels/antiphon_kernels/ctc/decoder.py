"""The public decoder: checks a call, picks a back end, and wraps what it returns."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from antiphon_kernels.ctc import defaults
from antiphon_kernels.ctc.backend import CtcBackend, RowOptions, SearchOptions
from antiphon_kernels.ctc.cpu import CpuBackend
from antiphon_kernels.ctc.stream import CtcStream
from antiphon_kernels.decoding import inputs
from antiphon_kernels.decoding.decoder import BackendName, FusedDecoder
from antiphon_kernels.decoding.inputs import LogProbs
from antiphon_kernels.decoding.result import Result
from antiphon_kernels.fusion.models import prepare_fusion
from antiphon_kernels.fusion.options import FusionOptions, KeywordList, PerRowWeight
from antiphon_kernels.lm import NGramLM
from antiphon_kernels.vocabulary import Vocabulary

if TYPE_CHECKING:
    import torch
    from numpy.typing import NDArray


class CtcDecoder(FusedDecoder[SearchOptions, RowOptions]):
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
        fusion, tuned = prepare_fusion(vocab, lm), defaults.default_weights(lm, beam_size == 1)
        super().__init__(fusion, tuned, lm_weight, word_bonus, beam_size, backend, threads)
        self._token_threshold = inputs.check_threshold("token_threshold", token_threshold)
        self._beam_threshold = inputs.check_threshold("beam_threshold", beam_threshold)
        self._cpu = CpuBackend(fusion, self._threads)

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
        search = partial(self._choose_backend(scores).decode, scores)
        return self._decode_batch(search, sizes, keywords, lm_weight, word_bonus, n_best)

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
        row, search, bound = self._plan_stream(
            keywords, lm_weight, word_bonus, n_best, max_undecided
        )
        opened = self._cpu.open(row, search, bound)
        opened.feed(np.empty((0, len(self.fusion.vocab)), np.float32))
        return CtcStream(opened, self.fusion.vocab, row.keywords, forget)

    def warm_up(self) -> None:
        """Compile the CPU kernels, or load them from numba's cache, ahead of the first call."""
        vocab = Vocabulary(["<blank>", "|", "a", "b"])
        noise = np.random.default_rng(0).normal(size=(512, len(vocab))).astype(np.float32)
        for beam_size in (1, 4):  # enough frames to fill the beam's history
            CtcDecoder(vocab, beam_size=beam_size).stream(keywords=["ab"]).feed(noise)

    def _plan_row(self, row: FusionOptions, n_best: int) -> tuple[SearchOptions, RowOptions]:
        beam_size = self._choose_beam_size(row, n_best, defaults.DEFAULT_BEAM_SIZE)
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
        return GpuBackend(self.fusion, self._threads)
