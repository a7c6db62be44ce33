"""Weights in 8 bits, each group of a row's neighbours with a scale of its own.

Only weights are rounded. Activations and sums stay in float32.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

GROUP_SIZE = 64
_LARGEST = 127


class Int8Weights(NamedTuple):
    values: Tensor  # [..., inputs], int8
    scales: Tensor  # [..., inputs / GROUP_SIZE rounded up], float32

    def dequantize(self) -> Tensor:
        scales = self.scales.repeat_interleave(GROUP_SIZE, -1)
        return self.values * scales[..., : self.values.shape[-1]]


def quantize(weights: Tensor) -> Int8Weights:
    """`weights` is [..., inputs]."""
    inputs = weights.shape[-1]
    groups = pad(weights.float(), (0, -inputs % GROUP_SIZE)).unflatten(-1, (-1, GROUP_SIZE))
    scales = groups.abs().amax(-1) / _LARGEST
    values = (groups / scales.clamp(min=torch.finfo().tiny)[..., None]).round_().to(torch.int8)
    return Int8Weights(values.flatten(-2)[..., :inputs], scales)
