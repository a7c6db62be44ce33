"""Any other CTC model, run as transformers runs it, on one unpadded clip at a time."""

from typing import Any

import torch
from torch import Tensor

from antiphon.speech.networks.base import Network


class TransformersCtc(Network):
    pads_exactly = False

    def __init__(self, model: Any, extractor: Any) -> None:
        super().__init__()
        self.model = model
        self.extractor = extractor
        rate = int(extractor.sampling_rate)
        self.min_samples = rate // 5
        # Configurations name their strides in too many ways, so measure. 1.92 s is a whole number
        # of frames for any frame of 10, 20, 30, 40, 60, 80, 160 or 320 ms.
        probe = rate * 192 // 100
        self.hop = round(probe / (self.frame_count(2 * probe) - self.frame_count(probe)))

    def frame_count(self, samples: int) -> int:
        noise = torch.randn(1, samples, generator=torch.Generator().manual_seed(0))
        with torch.inference_mode():
            return int(self(noise, torch.tensor([samples]))[1])

    def lower_precision(self, dtype: torch.dtype) -> None:
        self.model.to(dtype)

    def forward(self, samples: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        if len(samples) != 1:
            raise ValueError(f"{type(self.model).__name__} takes one clip at a time")
        clip = samples[0, : int(lengths[0])].cpu().numpy()
        rate = self.extractor.sampling_rate
        inputs = self.extractor(clip, sampling_rate=rate, return_tensors="pt")
        logits = self.model(**inputs.to(device=self.model.device, dtype=self.model.dtype)).logits
        return logits.float().log_softmax(-1), torch.full_like(lengths, logits.shape[1])
