"""Parakeet's FastConformer encoder and the layer after it, with log-mel features on the device."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from antiphon.speech.networks.base import Network, framed, may_loop, within
from antiphon.speech.networks.conformer import Conformer, Layout
from antiphon.speech.networks.subsampling import Subsampling
from antiphon.speech.networks.weights import Weights

# As in the feature extractor.
_LOG_GUARD = 2**-24
_STD_GUARD = 1e-5

HEADS = {
    "parakeet_ctc": "ctc_head",
    "parakeet_rnnt": "encoder_projector",
    "parakeet_tdt": "encoder_projector",
}


def supports(config: Any) -> bool:
    if config.model_type not in HEADS:
        return False
    encoder = config.encoder_config
    return bool(
        (encoder.hidden_act, getattr(encoder, "subsampler_hidden_act", "relu")) == ("silu", "relu")
        and encoder.num_key_value_heads == encoder.num_attention_heads
        and encoder.subsampling_conv_stride == 2
        and encoder.subsampling_conv_kernel_size % 2
    )


class Parakeet(Network):
    """For a transducer, its output is the encoder's side of the joint network's input."""

    fourier: Tensor  # [n_fft, 2 * bins]: windowed cosines, then sines
    mel_filters: Tensor  # [bins, mels]

    def __init__(
        self, config: Any, extractor: Any, weights: Weights, conformer: nn.Module | None = None
    ) -> None:
        """`conformer` stands in for the `Conformer` over the same weights."""
        super().__init__()
        encoder = config.encoder_config
        self.gives_log_probs = config.model_type == "parakeet_ctc"
        self.preemphasis = extractor.preemphasis or 0.0
        self.mel_hop = int(extractor.hop_length)
        self.hop = self.mel_hop * int(encoder.subsampling_factor)
        self.min_samples = 2 * self.mel_hop  # a standard deviation needs two frames
        self.register_buffer("fourier", _fourier_basis(extractor.n_fft, extractor.win_length))
        self.register_buffer("mel_filters", torch.as_tensor(extractor.mel_filters).float().T)
        self.subsampling = Subsampling(encoder, weights)
        self.input_scale = math.sqrt(encoder.hidden_size) if encoder.scale_input else 1.0
        self.conformer = conformer or Conformer(encoder, weights)
        self.head = weights.linear(HEADS[config.model_type], bias=True)

    def frame_count(self, samples: int) -> int:
        return -(-(samples // self.mel_hop) // self.subsampling.factor)

    def forward(self, samples: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        factor = self.subsampling.factor
        steps = (lengths // self.mel_hop + factor - 1) // factor
        run = self._packed if may_loop(samples) else self._padded
        return run(samples, lengths.clamp(min=self.min_samples)), steps

    def _padded(self, samples: Tensor, lengths: Tensor) -> Tensor:
        frames, factor = lengths // self.mel_hop, self.subsampling.factor
        hidden = self.subsampling(self._features(samples, lengths), frames)
        padding = ~within((frames + factor - 1) // factor, hidden.shape[1])
        return self._encode(hidden, Layout(None, padding))

    def _packed(self, samples: Tensor, lengths: Tensor) -> Tensor:
        samples = functional.pad(samples, (0, max(self.min_samples - samples.shape[1], 0)))
        clips = [
            self._features(row[None, :length], length[None])[0, : length // self.mel_hop]
            for row, length in zip(samples, lengths, strict=True)
        ]
        steps = [self.frame_count(length) for length in lengths.tolist()]
        packed = self._encode(self.subsampling.packed(clips), Layout(steps, None))[0]
        rows = packed.new_zeros(len(steps), self.frame_count(samples.shape[1]), packed.shape[1])
        for row, clip in zip(rows, packed.split(steps), strict=True):
            row[: len(clip)] = clip
        return rows

    def _encode(self, hidden: Tensor, layout: Layout) -> Tensor:
        hidden = self.conformer(hidden * self.input_scale, layout)
        output = layout.for_each_clip(self.head, hidden).float()  # so it rounds as it would alone
        return output.log_softmax(-1) if self.gives_log_probs else output

    def _features(self, samples: Tensor, lengths: Tensor) -> Tensor:
        """Normalised log-mel features [batch, frames, mels], which are zero past each clip."""
        samples = samples - self.preemphasis * functional.pad(samples[:, :-1], (1, 0))
        samples = torch.where(within(lengths, samples.shape[1]), samples, 0.0)
        n_fft, bins = self.fourier.shape[0], self.mel_filters.shape[0]
        centred = functional.pad(samples, (n_fft // 2, n_fft // 2))
        squares = (framed(centred, n_fft, self.mel_hop) @ self.fourier).square()
        power = squares[:, :, :bins] + squares[:, :, bins:]
        features = (power @ self.mel_filters + _LOG_GUARD).log()

        steps = lengths // self.mel_hop
        valid = within(steps, features.shape[1])
        count = steps[:, None, None].float()
        mean = torch.where(valid[:, :, None], features, 0.0).sum(1, keepdim=True) / count
        features = torch.where(valid[:, :, None], features - mean, 0.0)
        deviation = (features.square().sum(1, keepdim=True) / (count - 1)).sqrt()
        return features / (deviation + _STD_GUARD)


def _fourier_basis(n_fft: int, width: int) -> Tensor:
    """The short-time Fourier transform as one matrix, which every runtime can multiply by."""
    before = (n_fft - width) // 2
    window = torch.hann_window(width, periodic=False, dtype=torch.float64)
    window = functional.pad(window, (before, n_fft - width - before))
    times = torch.arange(n_fft, dtype=torch.float64)
    angles = torch.outer(times, times[: n_fft // 2 + 1]) * (2 * math.pi / n_fft)
    return (torch.cat([angles.cos(), angles.sin()], dim=1) * window[:, None]).float()
