"""Decodes a batch of whole recordings on the GPU that has encoded them."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch

from antiphon.speech.arrays import Frames
from antiphon.speech.recognizer import DecodeConfig
from antiphon_kernels import Result, TransducerDecoder
from antiphon_kernels.decoding.inputs import Lengths
from antiphon_kernels.decoding.paths import DecodedPath
from antiphon_kernels.gpu.decoder_paths import warn_of_cpu
from antiphon_kernels.gpu.graphs import resolve_device
from antiphon_kernels.transducer.backend import RowOptions, SearchOptions
from antiphon_kernels.transducer.gpu.backend import choose_path, open_path


class _NotOnDeviceError(Exception):
    """The device cannot do this search."""


class DeviceDecoding:
    """For the encoder's thread. It leaves the CPU's work to others, so as to hold up no batch."""

    def __init__(self, device: str, plain: TransducerDecoder) -> None:
        """Runs the start-up check with `plain`, which has no LM."""
        self._device = resolve_device(device)
        self._notes: dict[str, None] = {}  # a set, in order
        self.path = self._path_for(plain)

    @property
    def notes(self) -> tuple[str, ...]:
        """Why a faster path was passed over, at start-up or for some request since."""
        return tuple(self._notes)

    def decode(
        self,
        encoder_output: torch.Tensor,  # [clips, frames, width]
        lengths: Sequence[int],
        configs: Sequence[DecodeConfig],  # with one LM, beam size and `n_best`
    ) -> list[Result | Frames]:
        """Each clip's result, or its frames on the host if the device cannot search them."""
        outcomes: dict[int, Result | Frames] = {}
        for network in dict.fromkeys(config.decoder.network for config in configs):
            rows = [row for row, config in enumerate(configs) if config.decoder.network is network]
            frames, sizes = encoder_output[rows], np.array(lengths, np.int64)[rows]
            try:
                results = self._decode_alike(frames, sizes, [configs[row] for row in rows])
                outcomes.update(zip(rows, results, strict=True))
            except _NotOnDeviceError:
                for row, padded, size in zip(rows, frames.cpu().numpy(), sizes, strict=True):
                    outcomes[row] = padded[:size].copy()
        return [outcomes[row] for row in range(len(configs))]

    def _decode_alike(
        self, frames: torch.Tensor, lengths: Lengths, configs: Sequence[DecodeConfig]
    ) -> list[Result]:
        decoder: TransducerDecoder = configs[0].decoder
        return decoder.decode_with(
            partial(self._search, decoder, frames, lengths),
            lengths,
            keywords=[config.keywords for config in configs],
            lm_weight=[config.decoder.lm_weight for config in configs],
            word_bonus=[config.decoder.word_bonus for config in configs],
            n_best=configs[0].options.n_best,
        )

    def _search(
        self,
        decoder: TransducerDecoder,
        frames: torch.Tensor,
        lengths: Lengths,
        indices: list[int],
        rows: list[RowOptions],
        search: SearchOptions,
    ) -> list[list[DecodedPath]]:
        path = self._path_for(decoder)
        if path == "cpu":
            raise _NotOnDeviceError
        backend = open_path(path, decoder.fusion, decoder.network)
        if refusal := backend.refusal(search):
            warn_of_cpu(refusal)
            self._notes[f"some requests are decoded on the CPU: {refusal}"] = None
            raise _NotOnDeviceError
        return backend.decode(frames[indices], lengths[indices], [rows[n] for n in indices], search)

    def _path_for(self, decoder: TransducerDecoder) -> str:
        path, notes = choose_path(decoder.fusion, decoder.network, self._device)
        self._notes |= dict.fromkeys(notes)
        return path
