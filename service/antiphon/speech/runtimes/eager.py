"""A network run by torch itself."""

from collections.abc import Sequence

import torch

from antiphon.speech.arrays import Frames, Samples
from antiphon.speech.networks import Network
from antiphon.speech.networks.layers import MatmulLayer
from antiphon.speech.runtimes.base import padded

# oneDNN compiles and keeps kernels for each shape that it meets, so it should meet few.
_BF16_FRAME_MULTIPLE = 8


class TorchRuntime:
    """With `bf16`, it changes the network in place."""

    def __init__(self, network: Network, device: str = "cpu", *, bf16: bool = False) -> None:
        self.paths = {"acoustic": "torch-bf16" if bf16 else "torch-fp32"}
        self.network = network.to(device)
        self._device = device
        self._multiple = _BF16_FRAME_MULTIPLE * network.hop if bf16 else 1
        if bf16:
            network.lower_precision(torch.bfloat16)
        if bf16 and device == "cpu" and has_bf16_kernels():
            for module in network.modules():
                if isinstance(module, MatmulLayer):
                    module.pack()

    def run(self, clips: Sequence[Samples]) -> list[Frames]:
        samples, lengths = padded(clips, self._multiple)
        with torch.inference_mode():
            output, frames = self.network(
                torch.from_numpy(samples).to(self._device),
                torch.from_numpy(lengths).to(self._device),
            )
        rows = output.cpu().numpy()
        return [row[:count] for row, count in zip(rows, frames.tolist(), strict=True)]


def has_bf16_kernels() -> bool:
    return bool(
        torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )
