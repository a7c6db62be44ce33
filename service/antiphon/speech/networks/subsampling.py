"""The FastConformer's first stage: strided convolutions from log-mel frames to fewer steps."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from antiphon.speech.networks.base import within
from antiphon.speech.networks.weights import Weights
from antiphon_kernels.interruption import pause_point

# Inside, a second of audio takes 3 MB. Tiles keep that near the cache, whatever a clip's length.
_TILE_STEPS = 16
# oneDNN keeps about a megabyte for each shape that it has met, so it is shown few.
_STEP_MULTIPLE = 4


class Subsampling(nn.Module):
    def __init__(self, config: Any, weights: Weights) -> None:
        super().__init__()
        self.factor = int(config.subsampling_factor)
        name = "encoder.subsampling"
        later = range(2, 3 * int(math.log2(self.factor)) - 1, 3)
        self.halvings = nn.ModuleList(
            _Halving(weights, f"{name}.layers.{index}") for index in (0, *later)
        )
        self.pointwise = nn.ModuleList(
            [
                nn.Identity(),
                *(weights.linear(f"{name}.layers.{index + 1}", bias=True) for index in later),
            ]
        )
        self.linear = weights.linear(f"{name}.linear", bias=True)
        # A step sees this many frames on each side of its first.
        reach = config.subsampling_conv_kernel_size // 2 * (self.factor - 1)
        self._steps_before, self._steps_after = -(-reach // self.factor), reach // self.factor

    def forward(self, features: Tensor, frames: Tensor) -> Tensor:
        """From [batch, frames, mels], zero past each row's `frames`, to [batch, steps, width]."""
        hidden: Tensor = self.linear(self._convolve(features, frames))
        return hidden.float()

    def packed(self, clips: list[Tensor]) -> Tensor:
        """From each clip's [frames, mels] to [1, steps of all clips, width]."""
        tiles = [
            self._tile(clip, first)
            for clip in clips
            for first in range(0, -(-len(clip) // self.factor), _TILE_STEPS)
        ]
        hidden: Tensor = self.linear(torch.cat(tiles, dim=1))
        return hidden.float()

    def _tile(self, clip: Tensor, first: int) -> Tensor:
        pause_point()
        start = max(first - self._steps_before, 0)
        stop = first + _TILE_STEPS + self._steps_after
        features = clip[None, start * self.factor : stop * self.factor]
        frames, context = features.shape[1], first - start
        missing = -(frames - context * self.factor) % (_STEP_MULTIPLE * self.factor)
        padded = functional.pad(features, (0, 0, 0, missing))
        hidden = self._convolve(padded, torch.tensor([frames]) if missing else None)
        return hidden[:, context : min(context + _TILE_STEPS, -(-frames // self.factor))]

    def _convolve(self, features: Tensor, frames: Tensor | None) -> Tensor:
        hidden = features[..., None]  # [batch, time, mels, channels]
        for halving, pointwise in zip(self.halvings, self.pointwise, strict=True):
            hidden = pointwise(halving(hidden)).relu_()
            if frames is not None:
                frames = (frames + 1) // 2
                hidden *= within(frames, hidden.shape[1])[:, :, None, None]
        return hidden.transpose(2, 3).flatten(2)


class _Halving(nn.Module):
    """A convolution of stride 2 over [batch, time, mels, channels] that mixes no channels."""

    weight: Tensor
    bias: Tensor

    def __init__(self, weights: Weights, name: str) -> None:
        super().__init__()
        weight = weights.tensor(f"{name}.weight")
        self.register_buffer("weight", weight.to(memory_format=torch.channels_last))
        self.register_buffer("bias", weights.tensor(f"{name}.bias"))
        self._padding = weight.shape[-1] // 2
        self._groups = 1 if name.endswith(".0") else len(weight)

    def forward(self, hidden: Tensor) -> Tensor:
        image = hidden.float().permute(0, 3, 1, 2)
        image = functional.conv2d(image, self.weight, self.bias, 2, self._padding, 1, self._groups)
        return image.permute(0, 2, 3, 1)
