"""The layers of a FastConformer (arXiv:2305.05084), over [batch, steps, width].

Only attention and the depthwise convolution see across time. So clips may come padded, one in each
row, or packed end to end in a single row, where no matrix multiplication meets any padding.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from antiphon.speech.networks.weights import Weights
from antiphon_kernels.interruption import pause_point

NORM_EPSILON = 1e-5  # torch's, for both kinds of norm
CACHED_STEPS = 416  # 33 s. The keys for longer clips' distances are computed for each batch.


class Layout(NamedTuple):
    """Where the clips are. One of the two is None."""

    steps: list[int] | None  # of each packed clip
    padding: Tensor | None  # [batch, steps], true past each row's clip

    def for_each_clip(self, work: Callable[[Tensor], Tensor], hidden: Tensor) -> Tensor:
        if self.steps is None or len(self.steps) == 1:
            return work(hidden)
        return torch.cat([work(clip) for clip in hidden.split(self.steps, dim=1)], dim=1)


class Conformer(nn.Module):
    def __init__(self, config: Any, weights: Weights) -> None:
        super().__init__()
        self.layers = nn.ModuleList(_Layer(config, weights, name) for name in layer_names(config))

    def forward(self, hidden: Tensor, layout: Layout) -> Tensor:
        for layer in self.layers:
            pause_point()
            hidden = layer(hidden, layout)
        return hidden


def layer_names(config: Any) -> list[str]:
    return [f"encoder.layers.{index}" for index in range(config.num_hidden_layers)]


def position_keys(project: nn.Module, steps: int, heads: int, size: int, device: Any) -> Tensor:
    """[heads, 2 * steps, head size], scaled, for distances from `steps` to 1 - `steps`."""
    rates = 1.0 / 10_000.0 ** (torch.arange(0, heads * size, 2, device=device) / (heads * size))
    angles = torch.arange(steps, -steps, -1, device=device)[:, None] * rates
    waves = torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)
    keys: Tensor = project(waves).float() * size**-0.5
    return keys.reshape(-1, heads, size).transpose(0, 1)


def depthwise_filter(config: Any, weights: Weights, name: str) -> tuple[Tensor, Tensor]:
    """[kernel size, width] taps and a bias, with the batch norm after them folded in."""
    gain, bias, mean, variance = (
        weights.tensor(f"{name}.norm.{part}")
        for part in ("weight", "bias", "running_mean", "running_var")
    )
    if config.convolution_bias:
        mean = mean - weights.tensor(f"{name}.depthwise_conv.bias")
    gain = gain / (variance + NORM_EPSILON).sqrt()
    taps = weights.tensor(f"{name}.depthwise_conv.weight")[:, 0].T * gain
    return taps.contiguous(), bias - mean * gain


class _Layer(nn.Module):
    def __init__(self, config: Any, weights: Weights, name: str) -> None:
        super().__init__()
        self.feed_forward1 = _FeedForward(config, weights, f"{name}.feed_forward1")
        self.attention = _Attention(config, weights, f"{name}.self_attn")
        self.convolution = _Convolution(config, weights, f"{name}.conv")
        self.feed_forward2 = _FeedForward(config, weights, f"{name}.feed_forward2")
        self.norms = nn.ModuleList(
            _LayerNorm(weights, f"{name}.norm_{part}")
            for part in ("feed_forward1", "self_att", "conv", "feed_forward2", "out")
        )

    def forward(self, hidden: Tensor, layout: Layout) -> Tensor:
        """Overwrites `hidden`, which stays in fp32 at any precision, since errors add up there."""
        hidden.add_(self.feed_forward1(self.norms[0](hidden)), alpha=0.5)
        hidden.add_(self.attention(self.norms[1](hidden), layout))
        hidden.add_(self.convolution(self.norms[2](hidden), layout))
        hidden.add_(self.feed_forward2(self.norms[3](hidden)), alpha=0.5)
        output: Tensor = self.norms[4](hidden)
        return output


class _LayerNorm(nn.Module):
    weight: Tensor
    bias: Tensor

    def __init__(self, weights: Weights, name: str) -> None:
        super().__init__()
        self.register_buffer("weight", weights.tensor(f"{name}.weight"))
        self.register_buffer("bias", weights.tensor(f"{name}.bias"))
        self._shape = [len(self.weight)]

    def forward(self, hidden: Tensor) -> Tensor:
        return functional.layer_norm(hidden, self._shape, self.weight, self.bias, NORM_EPSILON)


class _FeedForward(nn.Module):
    def __init__(self, config: Any, weights: Weights, name: str) -> None:
        super().__init__()
        self.linear1 = weights.linear(f"{name}.linear1", bias=config.attention_bias)
        self.linear2 = weights.linear(f"{name}.linear2", bias=config.attention_bias)

    def forward(self, hidden: Tensor) -> Tensor:
        output: Tensor = self.linear2(functional.silu(self.linear1(hidden), inplace=True))
        return output


class _Attention(nn.Module):
    """With Transformer-XL's relative positions: a key for each distance between two steps."""

    content_bias: Tensor  # [heads, 1, head size]
    position_bias: Tensor
    cached_keys: Tensor

    def __init__(self, config: Any, weights: Weights, name: str) -> None:
        super().__init__()
        self.heads, self.width = int(config.num_attention_heads), int(config.hidden_size)
        self.query_key_value = weights.linear(
            *(f"{name}.{part}_proj" for part in "qkv"), bias=config.attention_bias
        )
        self.position = weights.linear(f"{name}.relative_k_proj", bias=False)
        self.output = weights.linear(f"{name}.o_proj", bias=config.attention_bias)
        self.register_buffer("content_bias", weights.tensor(f"{name}.bias_u")[:, None])
        self.register_buffer("position_bias", weights.tensor(f"{name}.bias_v")[:, None])
        self.register_buffer("cached_keys", self._position_keys(CACHED_STEPS).contiguous())

    def forward(self, hidden: Tensor, layout: Layout) -> Tensor:
        longest = hidden.shape[1] if layout.steps is None else max(layout.steps)
        is_cached = not torch.onnx.is_in_onnx_export() and longest <= CACHED_STEPS
        keys = self.cached_keys if is_cached else self._position_keys(longest)
        hidden = self.query_key_value(hidden)
        if not hidden.is_cuda:  # in bf16, oneDNN would compile kernels for each length
            hidden = hidden.float()
        hidden = layout.for_each_clip(lambda clip: self._attend(clip, keys, layout.padding), hidden)
        output: Tensor = self.output(hidden)
        return output

    def _position_keys(self, steps: int) -> Tensor:
        device, size = self.content_bias.device, self.width // self.heads
        return position_keys(self.position, steps, self.heads, size, device)

    def _attend(self, hidden: Tensor, keys: Tensor, padding: Tensor | None) -> Tensor:
        batch, steps, dtype = hidden.shape[0], hidden.shape[1], hidden.dtype
        parts = hidden.reshape(batch, steps, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        query, key, value = parts[0], parts[1], parts[2]  # [batch, heads, steps, head size]
        middle = keys.shape[1] // 2
        keys = keys[:, middle - steps : middle + steps].to(dtype)
        by_distance = (query + self.position_bias.to(dtype)) @ keys.transpose(1, 2)
        # Read as rows that are one shorter, each row starts one distance further on.
        shifted = by_distance.flatten(2)[:, :, steps:].reshape(batch, self.heads, steps, -1)
        scores = shifted[..., :steps]
        if padding is not None:
            scores = scores.masked_fill(padding[:, None, None], torch.finfo(dtype).min)
        query = query + self.content_bias.to(dtype)
        attended = functional.scaled_dot_product_attention(query, key, value, scores)
        return attended.transpose(1, 2).flatten(2)


class _Convolution(nn.Module):
    taps: Tensor  # [kernel size, width]
    bias: Tensor

    def __init__(self, config: Any, weights: Weights, name: str) -> None:
        super().__init__()
        self.widen = weights.linear(f"{name}.pointwise_conv1", bias=config.convolution_bias)
        self.output = weights.linear(f"{name}.pointwise_conv2", bias=config.convolution_bias)
        taps, bias = depthwise_filter(config, weights, name)
        self.register_buffer("taps", taps)
        self.register_buffer("bias", bias)
        self._reach = int(config.conv_kernel_size) // 2

    def forward(self, hidden: Tensor, layout: Layout) -> Tensor:
        hidden = functional.glu(self.widen(hidden)).float()
        if layout.padding is None:
            hidden = layout.for_each_clip(self._sum_of_shifts, hidden)
        else:
            hidden = hidden.masked_fill(layout.padding[:, :, None], 0.0).transpose(1, 2)
            kernel, width = self.taps.T[:, None], int(self.taps.shape[1])
            hidden = functional.conv1d(hidden, kernel, self.bias, 1, self._reach, 1, width)
            hidden = hidden.transpose(1, 2)
        output: Tensor = self.output(functional.silu(hidden, inplace=True))
        return output

    def _sum_of_shifts(self, clip: Tensor) -> Tensor:
        """The depthwise convolution with no transposing, and no kernel kept for each length."""
        padded = functional.pad(clip, (0, 0, self._reach, self._reach))
        total = self.bias.expand_as(clip).clone()
        for shift, tap in enumerate(self.taps):
            total.addcmul_(padded[:, shift : shift + clip.shape[1]], tap)
        return total
