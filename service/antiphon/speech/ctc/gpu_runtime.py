"""The speech runtime of a GPU worker: the model and the decoder, in one graph where they can be."""

import logging
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, cast

from antiphon.speech.arrays import LogProbs, Samples
from antiphon.speech.networks import Network
from antiphon.speech.runtimes.base import probe_clips
from antiphon.speech.runtimes.cuda import CudaRuntime, load_clips
from antiphon_kernels import CtcDecoder, Keywords, Result, Vocabulary
from antiphon_kernels.ctc.backend import CtcBackend, RowOptions, SearchOptions
from antiphon_kernels.ctc.gpu.backend import choose_path, open_path
from antiphon_kernels.ctc.reference import ReferenceBackend
from antiphon_kernels.decoding.paths import DecodedPath, describe_difference
from antiphon_kernels.errors import DecodeError
from antiphon_kernels.fusion.models import FusionModels, prepare_fusion
from antiphon_kernels.gpu.graphs import resolve_device
from antiphon_kernels.gpu.startup import first_that_works

if TYPE_CHECKING:
    from antiphon_kernels.ctc.gpu.triton_backend import TritonBackend

logger = logging.getLogger(__name__)

_JOINABLE = "triton+graph"  # the decoder path that can share the model's graph


class GpuRuntime:
    """Checks each part at start-up, and takes the next way for any that fails. For one thread."""

    def __init__(self, network: Network, vocab: Vocabulary, device: str) -> None:
        self._vocab, self._device = vocab, resolve_device(device)
        self._pads_exactly = network.pads_exactly
        self._notes: dict[str, None] = {}  # a set, in order
        self._acoustic = CudaRuntime(network, device)
        self._model = self._acoustic.model
        self._decoder_path, self._joined = "cpu", False
        if self._pads_exactly:
            self._decoder_path, notes = choose_path(prepare_fusion(vocab, None), self._device)
            self._notes |= dict.fromkeys(notes)
        if self._model.captured and self._decoder_path == _JOINABLE:
            check = partial(self._check_joined, probe_clips(network.hop))
            joined, reasons = first_that_works("one graph for", {"model and decoder": check})
            self._joined = bool(joined)
            self._notes |= dict.fromkeys(reasons)

    @property
    def paths(self) -> dict[str, str]:
        paths = {"acoustic": self._model.name, "decoder": self._decoder_path}
        return paths | ({"graph": "acoustic+decoder"} if self._joined else {})

    @property
    def notes(self) -> tuple[str, ...]:
        """Why a faster path was passed over, at start-up or for some request since."""
        return (*self._acoustic.notes, *self._notes)

    def run(self, clips: Sequence[Samples]) -> list[LogProbs]:
        return self._acoustic.run(clips)

    def decode(
        self,
        clips: Sequence[Samples],
        decoder: CtcDecoder,
        *,
        keywords: Sequence[Keywords | None],
        lm_weight: Sequence[float],
        word_bonus: Sequence[float],
        n_best: int,
    ) -> list[Result] | None:
        """Transcribe whole clips on the device. None leaves them to `run` and the CPU."""
        if self._decoder_path == "cpu":
            return None
        search, lengths = (
            partial(self._search, clips, decoder.fusion),
            self._model.frame_counts(clips),
        )
        try:
            return decoder.decode_with(search, lengths, keywords, lm_weight, word_bonus, n_best)
        except DecodeError:  # beyond the device, or NaN, which `run` may be able to mend
            return None

    def _search(
        self,
        clips: Sequence[Samples],
        models: FusionModels,
        indices: list[int],
        rows: list[RowOptions],
        search: SearchOptions,
    ) -> list[list[DecodedPath]]:
        path, notes = choose_path(models, self._device)
        self._notes |= dict.fromkeys(notes)
        if path == "cpu":
            raise DecodeError("no decoder on the device passed its check with this LM")
        backend = open_path(path, models)
        if refusal := backend.refusal(search):
            self._note(f"some requests are decoded on the CPU: {refusal}")
            raise DecodeError(refusal)
        decode = self._decode_joined if self._joined and path == _JOINABLE else self._decode_apart
        return decode(backend, [clips[i] for i in indices], [rows[i] for i in indices], search)

    def _decode_joined(
        self,
        backend: CtcBackend,
        clips: Sequence[Samples],
        rows: list[RowOptions],
        search: SearchOptions,
    ) -> list[list[DecodedPath]]:
        source, lengths = self._model.source(clips), self._model.frame_counts(clips)
        return cast("TritonBackend", backend).decode_from(
            self._device, source, partial(load_clips, clips), lengths, rows, search
        )

    def _decode_apart(
        self,
        backend: CtcBackend,
        clips: Sequence[Samples],
        rows: list[RowOptions],
        search: SearchOptions,
    ) -> list[list[DecodedPath]]:
        log_probs = self._model.run_on_device(clips)
        return backend.decode(log_probs, self._model.frame_counts(clips), rows, search)

    def _check_joined(self, clips: Sequence[Samples]) -> bool:
        models, search = prepare_fusion(self._vocab, None), SearchOptions(1, 1, 1)
        rows = [RowOptions(0.0, 0.0, None, 0.0, 0.0)] * len(clips)
        found = self._decode_joined(open_path(_JOINABLE, models), clips, rows, search)
        expected = self._decode_apart(ReferenceBackend(models), clips, rows, search)
        for [ours], [theirs] in zip(found, expected, strict=True):
            if difference := describe_difference(ours, theirs):
                raise ValueError(difference)
        return True

    def _note(self, note: str) -> None:
        if note not in self._notes:
            logger.warning("%s", note)
            self._notes[note] = None
