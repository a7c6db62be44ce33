"""Whisper's layers in torch, built from named weights. Sums and norms stay in fp32."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from antiphon.speech.networks.weights import Checkpoint, Weights
from antiphon.speech.whisper.backends.base import Dimensions
from antiphon_kernels.interruption import pause_point

EMBEDDINGS = "model.decoder.embed_tokens.weight"
POSITIONS = "model.decoder.embed_positions.weight"
OUTPUT = "proj_out"

_LEAST_POWER, _DYNAMIC_RANGE = 1e-10, 8.0  # the second in powers of ten

# Maps queries, keys and values to their attention. All are [clips, heads, tokens, head size].
Attend = Callable[[Tensor, Tensor, Tensor], Tensor]


def weight_reader(checkpoint: Checkpoint) -> Callable[[str], Tensor]:
    """Gives every projection a bias, and the output a matrix of its own."""

    def read(name: str) -> Tensor:
        if name.endswith("k_proj.bias"):
            return torch.zeros_like(checkpoint.read(name.replace("k_proj", "v_proj")))
        if name == f"{OUTPUT}.weight":
            matrix = checkpoint.read(name if name in checkpoint.names else EMBEDDINGS)
            # What all rows share changes no probability, and would take up their bits.
            return matrix.sub_(matrix.mean(dim=0))
        return checkpoint.read(name)

    return read


class Stem:
    """From samples to what the encoder's first layer takes: log-mels and two convolutions."""

    def __init__(self, extractor: Any, weights: Weights) -> None:
        self._first, self._second = (
            weights.linear(f"model.encoder.conv{number}", bias=True) for number in (1, 2)
        )
        self._positions = weights.tensor("model.encoder.embed_positions.weight")
        device = self._positions.device
        self._window = torch.hann_window(extractor.n_fft, device=device)
        self._filters = torch.tensor(extractor.mel_filters, dtype=torch.float32, device=device)
        self._mel_hop: int = extractor.hop_length
        self.hop = 2 * self._mel_hop

    def __call__(self, clip: Tensor, frames: int) -> Tensor:
        """[samples] to [frames, width]"""
        samples = functional.pad(clip.to(self._window.device), (0, frames * self.hop - len(clip)))
        spectrum = torch.stft(
            samples, len(self._window), self._mel_hop, window=self._window, return_complex=True
        ).T[:-1]
        power = spectrum.real.square() + spectrum.imag.square()
        mels = (power @ self._filters).clamp(min=_LEAST_POWER).log10()
        mels = (mels.maximum(mels.max() - _DYNAMIC_RANGE) + 4) / 4
        hidden = functional.gelu(self._first(_neighbourhoods(mels, stride=1)))
        hidden = functional.gelu(self._second(_neighbourhoods(hidden, stride=2)))
        return hidden.float() + self._positions[:frames]


def _neighbourhoods(frames: Tensor, stride: int) -> Tensor:
    """[frames, channels] to what a convolution of width 3 multiplies: [frames, 3 * channels]."""
    return functional.pad(frames, (0, 0, 1, 1)).unfold(0, 3, stride).flatten(1)


class Norm:
    def __init__(self, weights: Weights, name: str) -> None:
        self._gain, self._bias = (weights.tensor(f"{name}.{x}").float() for x in ("weight", "bias"))

    def __call__(self, hidden: Tensor) -> Tensor:
        return functional.layer_norm(hidden, self._gain.shape, self._gain, self._bias)


class Layer:
    """An encoder's. Its methods take and give [clips, tokens, width]."""

    def __init__(self, weights: Weights, name: str, heads: int) -> None:
        def linear(*parts: str) -> nn.Module:
            return weights.linear(*(f"{name}.{part}" for part in parts), bias=True)

        self._linear, self._heads = linear, heads
        self._attention_norm = Norm(weights, f"{name}.self_attn_layer_norm")
        self._query_key_value = linear(*(f"self_attn.{part}_proj" for part in "qkv"))
        self._attention_output = linear("self_attn.out_proj")
        self._feed_forward_norm = Norm(weights, f"{name}.final_layer_norm")
        self._widen, self._narrow = linear("fc1"), linear("fc2")

    def self_attention(self, hidden: Tensor, attend: Attend) -> Tensor:
        parts = self._query_key_value(self._attention_norm(hidden)).chunk(3, dim=-1)
        attended = attend(*map(self._by_head, parts))
        return torch.add(hidden, self._attention_output(attended.transpose(1, 2).flatten(2)))

    def feed_forward(self, hidden: Tensor) -> Tensor:
        inner = functional.gelu(self._widen(self._feed_forward_norm(hidden)))
        return torch.add(hidden, self._narrow(inner))

    def _by_head(self, hidden: Tensor) -> Tensor:
        return torch.unflatten(hidden, -1, (self._heads, -1)).transpose(-3, -2)


class DecoderLayer(Layer):
    def __init__(self, weights: Weights, name: str, heads: int) -> None:
        super().__init__(weights, name, heads)
        self._cross_norm = Norm(weights, f"{name}.encoder_attn_layer_norm")
        self._cross_query = self._linear("encoder_attn.q_proj")
        self._cross_key_value = self._linear("encoder_attn.k_proj", "encoder_attn.v_proj")
        self._cross_output = self._linear("encoder_attn.out_proj")

    def keys_and_values(self, encoded: Tensor) -> list[Tensor]:
        """[frames, width] to [heads, frames, head size] of each"""
        return list(map(self._by_head, self._cross_key_value(encoded).chunk(2, dim=-1)))

    def cross_attention(self, hidden: Tensor, attend: Callable[[Tensor], Tensor]) -> Tensor:
        attended = attend(self._by_head(self._cross_query(self._cross_norm(hidden))))
        return torch.add(hidden, self._cross_output(attended.transpose(1, 2).flatten(2)))


class WhisperNetwork:
    def __init__(self, dimensions: Dimensions, extractor: Any, weights: Weights) -> None:
        self.stem = Stem(extractor, weights)
        self._encoder_layers = [
            Layer(weights, f"model.encoder.layers.{index}", dimensions.heads)
            for index in range(dimensions.encoder_layers)
        ]
        self._encoder_norm = Norm(weights, "model.encoder.layer_norm")
        self.decoder_layers = [
            DecoderLayer(weights, f"model.decoder.layers.{index}", dimensions.heads)
            for index in range(dimensions.decoder_layers)
        ]
        self._embeddings, self._positions = weights.tensor(EMBEDDINGS), weights.tensor(POSITIONS)
        self._decoder_norm = Norm(weights, "model.decoder.layer_norm")
        self._output = weights.linear(OUTPUT, bias=False)

    def encode(self, clip: Tensor, frames: int) -> Tensor:
        hidden = self.stem(clip, frames)[None]
        for layer in self._encoder_layers:
            pause_point()
            hidden = layer.self_attention(hidden, functional.scaled_dot_product_attention)
            hidden = layer.feed_forward(hidden)
        return self._encoder_norm(hidden)[0]

    def embed(self, tokens: Tensor, positions: Tensor) -> Tensor:
        return self._embeddings[tokens].float() + self._positions[positions]

    def logits(self, hidden: Tensor) -> Tensor:
        logits: Tensor = self._output(self._decoder_norm(hidden))
        return logits.float()
