"""The public decoder: checks a call, picks a back end, and wraps what it returns."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from antiphon_kernels.decoding.decoder import BackendName, FusedDecoder
from antiphon_kernels.decoding.inputs import Floats, check_lengths
from antiphon_kernels.decoding.paths import DecodedPath
from antiphon_kernels.decoding.result import Result
from antiphon_kernels.errors import DecodeError
from antiphon_kernels.fusion.keywords import Keywords
from antiphon_kernels.fusion.models import prepare_fusion
from antiphon_kernels.fusion.options import FusionOptions, KeywordList, PerRowWeight
from antiphon_kernels.lm import NGramLM
from antiphon_kernels.transducer import defaults
from antiphon_kernels.transducer.backend import RowOptions, SearchOptions, TransducerBackend
from antiphon_kernels.transducer.cpu import CpuBackend
from antiphon_kernels.transducer.host import open_host_backend
from antiphon_kernels.transducer.network import TransducerNetwork
from antiphon_kernels.transducer.reference import ReferenceBackend
from antiphon_kernels.transducer.stream import TransducerStream, check_encoder_output
from antiphon_kernels.transducer.timing import fit_to_words
from antiphon_kernels.vocabulary import Vocabulary

if TYPE_CHECKING:
    import torch
    from numpy.typing import NDArray


class TransducerDecoder(FusedDecoder[SearchOptions, RowOptions]):
    """Turns an RNN-T or TDT model's encoder output into text, helped by an LM and keywords.

    A transcript scores its acoustic log-probability, plus `lm_weight` times its LM score, plus
    `word_bonus` for each word, plus what its keywords earn. Weights that are left out take tuned
    values for the kind of LM. `beam_size=1` is greedy, except with a word LM, where it is a beam
    of 4. Left out, it is greedy unless there is an LM, a keyword or an n-best list to search for.

    The `auto` back end decodes CUDA tensors on their device and all else on the CPU, with up to
    `threads` threads. A decoder is cheap to make, and can be shared between threads.
    """

    def __init__(
        self,
        vocab: Vocabulary,
        network: TransducerNetwork,
        lm: NGramLM | None = None,
        *,
        lm_weight: float | None = None,
        word_bonus: float | None = None,
        beam_size: int | None = None,
        backend: BackendName = "auto",
        threads: int | None = None,
    ) -> None:
        if not isinstance(network, TransducerNetwork):
            raise DecodeError(f"network must be a TransducerNetwork, not {type(network).__name__}")
        if (len(vocab), vocab.blank) != (network.labels, network.blank):
            raise DecodeError(
                f"{vocab} does not fit a network of {network.labels} labels, "
                f"whose blank is {network.blank}"
            )
        # The model knows capitals and punctuation better than an LM, which may have seen neither.
        fusion = prepare_fusion(vocab, lm, defaults.KEYWORD_BOOSTS, fold_case=True)
        tuned = defaults.default_weights(lm)
        super().__init__(fusion, tuned, lm_weight, word_bonus, beam_size, backend, threads)
        self.network = network

    @property
    def host_backend(self) -> str:
        """What runs streams, and input that is not on a GPU: `cpu`, or else `reference`."""
        return self._host[0].name

    @property
    def notes(self) -> tuple[str, ...]:
        """Why the CPU kernels were passed over, if they were."""
        return self._host[1]

    def decode(
        self,
        encoder_output: Floats,  # [batch, frames, width], after the encoder's projector
        lengths: "Sequence[int] | NDArray[np.integer] | torch.Tensor | None" = None,
        *,
        keywords: KeywordList | Sequence[KeywordList] = None,
        lm_weight: PerRowWeight = None,
        word_bonus: PerRowWeight = None,
        n_best: int = 1,
    ) -> list[Result]:
        """Decode a padded batch. Keywords and weights are given once, or once for each row."""
        frames = check_encoder_output(encoder_output, ("batch", "frames"), self.network.width)
        sizes = check_lengths(lengths, frames.shape[0], frames.shape[1])
        search = partial(self._choose_backend(frames).decode, frames)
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
    ) -> TransducerStream:
        """Start decoding in pieces. Streams run on the CPU, whatever the back end.

        With `forget`, results leave out the words that `feed` has returned, so memory stays flat.
        With `max_undecided`, the best hypothesis settles any token that is that many frames old.
        """
        row, search, bound = self._plan_stream(
            keywords, lm_weight, word_bonus, n_best, max_undecided
        )
        opened = self._host[0].open(row, search, bound)
        return TransducerStream(opened, self.network.width, self.fusion.vocab, row.keywords, forget)

    def warm_up(self) -> None:
        """Pack the weights, and compile and check the CPU kernels, ahead of the first call."""
        stream = self.stream(keywords=[min(self.fusion.spelling.letters, default="a")])
        stream.feed(np.zeros((2, self.network.width), np.float32))
        stream.break_utterance()
        stream.finish()

    def _plan_row(self, row: FusionOptions, n_best: int) -> tuple[SearchOptions, RowOptions]:
        beam_size = self._choose_beam_size(row, n_best, defaults.DEFAULT_BEAM_SIZE)
        search = defaults.search_options(beam_size, n_best)
        return search, defaults.row_options(row, n_best)

    def _result(self, paths: list[DecodedPath], frames: int, keywords: Keywords | None) -> Result:
        vocab = self.fusion.vocab
        timed = [path._replace(emissions=fit_to_words(path.emissions, vocab)) for path in paths]
        return Result(timed, frames, vocab, keywords)

    def _choose_backend(self, encoder_output: Floats) -> TransducerBackend:
        on_gpu = getattr(encoder_output, "is_cuda", False)
        if self._backend == "triton" or (self._backend == "auto" and on_gpu):
            return self._gpu
        return self._host[0]

    @cached_property
    def _host(self) -> tuple[CpuBackend | ReferenceBackend, tuple[str, ...]]:
        if self._backend == "reference":
            return ReferenceBackend(self.fusion, self.network), ()
        return open_host_backend(self.fusion, self.network, self._threads)

    @cached_property
    def _gpu(self) -> TransducerBackend:
        from antiphon_kernels.transducer.gpu.backend import GpuBackend, open_path

        if self._backend == "triton":  # unchecked, on the path that asks least of the driver
            return open_path("triton+graph", self.fusion, self.network)
        return GpuBackend(self.fusion, self.network, self._threads)
