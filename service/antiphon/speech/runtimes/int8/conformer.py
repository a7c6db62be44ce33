"""`networks.conformer` over our own kernels: one call for each step of a layer, and two buffers."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from antiphon.speech.networks.conformer import (
    CACHED_STEPS,
    Layout,
    depthwise_filter,
    layer_names,
    position_keys,
)
from antiphon.speech.runtimes.int8.attention import as_panels, attend
from antiphon.speech.runtimes.int8.depthwise import gate_and_convolve
from antiphon.speech.runtimes.int8.matmul import SILU, Int8Matrix, new_rows, normalize_rows
from antiphon.speech.runtimes.int8.vectors import LANES, Floats
from antiphon.speech.runtimes.int8.weights import Int8Weights
from antiphon.speech.runtimes.threads import kernel_threads
from antiphon_kernels.interruption import pause_point


class Int8Conformer(nn.Module):
    """For packed clips only."""

    def __init__(self, config: Any, weights: Int8Weights) -> None:
        super().__init__()
        if config.hidden_size % (config.num_attention_heads * LANES):
            raise ValueError(f"the size of the model's attention heads is no multiple of {LANES}")
        self._layers = [_Layer(config, weights, name) for name in layer_names(config)]
        self._widest = max(config.intermediate_size, 3 * config.hidden_size)

    def forward(self, hidden: Tensor, layout: Layout) -> Tensor:
        _, count, width = hidden.shape
        rows, inner = new_rows(count, width), new_rows(count, self._widest)
        rows[:, :width], rows[:, width:] = hidden[0].numpy(), 0
        edges = np.cumsum([0, *(layout.steps or [count])])
        with kernel_threads() as threads:
            for layer in self._layers:
                pause_point()
                layer(rows, inner, edges, threads)
        return torch.from_numpy(rows)[None, :, :width]


class _Layer:
    def __init__(self, config: Any, weights: Int8Weights, name: str) -> None:
        def matrix(*parts: str, bias: bool = config.attention_bias, **options: Any) -> Int8Matrix:
            return weights.matrix([f"{name}.{part}" for part in parts], bias, **options)

        # These two norms' biases are most of their output. The others' offset its mean.
        self._feed_forward1, self._feed_forward2 = (
            (
                matrix(f"{part}.linear1", norm=f"{name}.norm_{part}", folds_norm_bias=True),
                matrix(f"{part}.linear2", first=SILU, scale=0.5),
            )
            for part in ("feed_forward1", "feed_forward2")
        )
        self._query_key_value = matrix(
            *(f"self_attn.{part}_proj" for part in "qkv"), norm=f"{name}.norm_self_att"
        )
        self._attention_output = matrix("self_attn.o_proj")
        self._biases = np.stack([weights.tensor(f"{name}.self_attn.bias_{x}") for x in "uv"])
        position = f"{name}.self_attn.relative_k_proj"
        self._position = weights.linear(position, bias=False)
        self._cached_keys = weights.derived(
            f"{position}:keys",
            lambda: self._position_keys(weights.plain.linear(position, bias=False), CACHED_STEPS),
        ).numpy()
        bias = config.convolution_bias
        self._widen = matrix("conv.pointwise_conv1", bias=bias, norm=f"{name}.norm_conv")
        self._taps = weights.derived(
            f"{name}.conv:taps",
            lambda: torch.vstack(depthwise_filter(config, weights.plain, f"{name}.conv")),
        ).numpy()
        self._convolution_output = matrix("conv.pointwise_conv2", bias=bias, first=SILU)
        self._norm = weights.norm(f"{name}.norm_out")

    def __call__(self, rows: Floats, inner: Floats, edges: NDArray[np.int64], threads: int) -> None:
        keys = self._cached_keys
        if len(rows) > CACHED_STEPS and (longest := int(np.diff(edges).max())) > CACHED_STEPS:
            keys = self._position_keys(self._position, longest + -longest % LANES).numpy()
            extra = (keys.shape[1] - self._cached_keys.shape[1]) // 2
            keys[:, extra:-extra] = self._cached_keys  # so a short clip meets what it would alone
        self._feed_forward1[0](rows, inner, threads)
        self._feed_forward1[1](inner, rows, threads, add=True)
        self._query_key_value(rows, inner, threads)
        attend(inner, edges, self._biases, keys, threads)
        self._attention_output(inner, rows, threads, add=True)
        self._widen(rows, inner, threads)
        gate_and_convolve(inner, edges, self._taps, threads)
        self._convolution_output(inner, rows, threads, add=True)
        self._feed_forward2[0](rows, inner, threads)
        self._feed_forward2[1](inner, rows, threads, add=True)
        normalize_rows(rows, self._norm)

    def _position_keys(self, project: nn.Module, steps: int) -> Tensor:
        _, heads, size = self._biases.shape
        return as_panels(position_keys(project, steps, heads, size, "cpu"))
