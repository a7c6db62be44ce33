"""A network run by torch, with its matrix multiplications in 16-bit integers."""

import torch
from torch import Tensor, nn

from antiphon.speech.networks import Network
from antiphon.speech.networks.layers import Convolution, Dense
from antiphon.speech.runtimes.eager import TorchRuntime
from antiphon.speech.runtimes.int16.matmul import Matrix
from antiphon.speech.runtimes.int16.tile import HAS_AVX2


class Int16Runtime(TorchRuntime):
    """It changes the network in place."""

    def __init__(self, network: Network) -> None:
        for parent in list(network.modules()):
            for name, layer in list(parent.named_children()):
                if isinstance(layer, Dense | nn.Linear):
                    setattr(parent, name, Int16Dense(layer))
                elif isinstance(layer, Convolution) and layer.groups == 1 and not layer.padding:
                    setattr(parent, name, Int16Convolution(layer))
        super().__init__(network)
        self.paths = {"acoustic": "torch-int16"}


class _Int16Layer(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor | None, gelu: bool) -> None:
        if not HAS_AVX2:
            raise ValueError("the processor has no AVX2 instructions")
        super().__init__()
        biases = None if bias is None else bias.detach().numpy()
        self._matrix = Matrix(weight.detach().numpy(), biases, gelu=gelu)

    def _multiply(self, hidden: Tensor, stride: int) -> Tensor:
        values = hidden.contiguous().view(-1).numpy()
        return torch.from_numpy(self._matrix(values, stride))


class Int16Dense(_Int16Layer):
    def __init__(self, layer: Dense | nn.Linear) -> None:
        super().__init__(layer.weight, layer.bias, isinstance(layer, Dense) and layer.gelu)

    def forward(self, hidden: Tensor) -> Tensor:
        rows = self._multiply(hidden, hidden.shape[-1])
        return rows.view(*hidden.shape[:-1], rows.shape[1])


class Int16Convolution(_Int16Layer):
    """In [batch, time, channels], what the kernel sees at one step is one stretch of memory."""

    def __init__(self, layer: Convolution) -> None:
        weight = layer.weight[:, :, 0].transpose(1, 2).flatten(1)  # [outputs, time * channels]
        super().__init__(weight, layer.bias, layer.gelu)
        self._stride = layer.stride[1] * layer.weight.shape[1]

    def forward(self, hidden: Tensor) -> Tensor:
        rows = [self._multiply(row, self._stride) for row in hidden]
        return torch.stack(rows) if rows[1:] else rows[0][None]
