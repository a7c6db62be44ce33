"""What every acoustic network offers, whatever its architecture."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from antiphon.speech.networks.layers import MatmulLayer


class Network(nn.Module, ABC):
    """Raw audio in, and a vector out for each frame.

    Where `pads_exactly` holds, a row's result depends on its padding and its batch-mates only
    through rounding, and `forward` never waits for the device, so it can be exported or captured
    in a CUDA graph. Other networks take one unpadded clip at a time.
    """

    pads_exactly = True
    gives_log_probs = True  # as CTC models do, and a transducer's encoder does not
    hop: int  # samples from one frame to the next
    min_samples: int  # the shortest clip that the network can take

    @abstractmethod
    def forward(self, samples: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Map [batch, samples] and [batch] to fp32 [batch, frames, width] and [batch]."""

    @abstractmethod
    def frame_count(self, samples: int) -> int:
        """How many frames a clip of this length gives."""

    def lower_precision(self, dtype: torch.dtype) -> None:
        """Do the heavy arithmetic in `dtype` from now on. Input and output stay in fp32."""
        # So do the norms and the residual sums: they are cheap, and errors add up there.
        for module in self.modules():
            if isinstance(module, MatmulLayer):
                module.to(dtype)


def may_loop(samples: Tensor) -> bool:
    """Whether Python may look at lengths and loop: not in a CUDA graph, nor in an export."""
    return not samples.is_cuda and not torch.onnx.is_in_onnx_export()


def within(lengths: Tensor, size: int) -> Tensor:
    """A [batch, size] mask that is true before each row's length."""
    return torch.arange(size, device=lengths.device) < lengths[:, None]


def framed(samples: Tensor, width: int, hop: int) -> Tensor:
    """Cut [batch, samples] into [batch, frames, width], as `unfold` does, but exportably."""
    starts = torch.arange(0, samples.shape[1] - width + 1, hop, device=samples.device)
    return samples[:, starts[:, None] + torch.arange(width, device=samples.device)]
