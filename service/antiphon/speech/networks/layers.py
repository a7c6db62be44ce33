"""Matrix multiplications and convolutions that run in the precision of their weights."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

# oneDNN keeps about a megabyte for each shape that it has met, so it is shown few.
_BLOCK_ROWS = 256


class Affine(NamedTuple):
    """The tensors of a linear layer."""

    weight: Tensor  # [outputs, inputs]
    bias: Tensor | None


class MatmulLayer(nn.Module):
    """A layer with a weight, a bias and perhaps a GELU after them."""

    weight: Tensor
    bias: Tensor | None

    def __init__(self, weight: Tensor, bias: Tensor | None, *, gelu: bool) -> None:
        super().__init__()
        self.register_buffer("weight", weight.detach())
        self.register_buffer("bias", None if bias is None else bias.detach())
        self.gelu = gelu
        self._packed: Callable[[Tensor], Tensor] | None = None

    def forward(self, hidden: Tensor) -> Tensor:
        hidden = hidden.to(self.weight.dtype)
        if self._packed is not None:
            return self._packed(hidden)
        hidden = self._multiply(hidden)
        return functional.gelu(hidden) if self.gelu else hidden

    def pack(self) -> None:
        """Lay the weight out for oneDNN once, which torch otherwise does at every call.

        This also fuses the GELU in. It is for the CPU only, and cannot be undone.
        """
        self._packed = self._pack(*(("gelu", [], "none") if self.gelu else ("none", [], "")))
        self.weight = self.weight.new_empty(0)

    def _multiply(self, hidden: Tensor) -> Tensor:
        raise NotImplementedError

    def _pack(self, *activation: object) -> Callable[[Tensor], Tensor]:
        raise NotImplementedError


class Dense(MatmulLayer):
    """One or more linear layers over the same [..., features] input, side by side."""

    def __init__(self, *layers: nn.Linear | Affine, gelu: bool = False) -> None:
        weight = joined([layer.weight for layer in layers])
        biases = [layer.bias for layer in layers if layer.bias is not None]
        super().__init__(weight, joined(biases) if biases else None, gelu=gelu)

    def _multiply(self, hidden: Tensor) -> Tensor:
        return functional.linear(hidden, self.weight, self.bias)

    def _pack(self, *activation: object) -> Callable[[Tensor], Tensor]:
        weight = torch.ops.mkldnn._reorder_linear_weight(self.weight, _BLOCK_ROWS)

        def multiply(hidden: Tensor) -> Tensor:
            blocks = [
                torch.ops.mkldnn._linear_pointwise(rows, weight, self.bias, *activation)
                for rows in hidden.flatten(0, -2).split(_BLOCK_ROWS)
            ]
            return joined(blocks).view(*hidden.shape[:-1], -1)

        return multiply


class Convolution(MatmulLayer):
    """A convolution over [batch, time, channels].

    It runs as a channels-last 2-D one, for which oneDNN, cuDNN and ONNX Runtime all have better
    kernels than for a 1-D one.
    """

    def __init__(self, conv: nn.Conv1d, *, gelu: bool) -> None:
        weight = conv.weight[:, :, None].contiguous(memory_format=torch.channels_last)
        super().__init__(weight, conv.bias, gelu=gelu)
        self.stride = [1, conv.stride[0]]
        self.padding = int(conv.padding[0])
        self.groups = conv.groups

    def forward(self, hidden: Tensor) -> Tensor:
        if self.padding:  # left to oneDNN, it costs 0.15 s a call and 10 MB for each length
            hidden = functional.pad(hidden, (0, 0, self.padding, self.padding))
        image = hidden.unsqueeze(1).permute(0, 3, 1, 2)  # [batch, channels, 1, time]
        return super().forward(image).permute(0, 2, 3, 1).squeeze(1)

    def _multiply(self, hidden: Tensor) -> Tensor:
        return functional.conv2d(hidden, self.weight, self.bias, self.stride, groups=self.groups)

    def _pack(self, *activation: object) -> Callable[[Tensor], Tensor]:
        geometry = ([0, 0], self.stride, [1, 1], self.groups)  # padding, stride, dilation, groups
        typical = [1, self.weight.shape[1] * self.groups, 1, 512]
        weight = torch.ops.mkldnn._reorder_convolution_weight(self.weight, *geometry, typical)
        bias = self.bias
        return lambda hidden: torch.ops.mkldnn._convolution_pointwise(
            hidden, weight, bias, *geometry, *activation
        )


def joined(tensors: list[Tensor]) -> Tensor:
    """Like `torch.cat`, but a lone tensor is not copied."""
    return torch.cat(tensors) if tensors[1:] else tensors[0]
