"""The vision side of one of transformers' image-text models."""

from typing import Any

import torch
from torch import Tensor
from transformers import AutoConfig, AutoModelForImageTextToText, BatchFeature

from antiphon.chat.engines.hf.vision.image_processor import ImageProcessor
from antiphon.chat.model_files.load_pretrained import load_pretrained


class PretrainedEncoder:
    """Loads the model with no language layers: the decoder has those."""

    def __init__(
        self, source: str, processor: ImageProcessor, device: torch.device, dtype: torch.dtype
    ) -> None:
        config = AutoConfig.from_pretrained(source)
        config.get_text_config().num_hidden_layers = 0
        self._model = load_pretrained(
            AutoModelForImageTextToText, source, config=config, dtype=dtype
        )
        self._model.set_input_embeddings(torch.nn.Embedding(1, 1))
        self._model.lm_head = None
        self._model.to(device)
        self._device, self._dtype = device, dtype
        self._image_processor = processor
        self.image_token = self._image_processor.image_token

    def prepare(self, pixels: Any) -> tuple[list[int], Any]:
        return self._image_processor([pixels])[:2]

    def encode(self, prepared: dict[str, Tensor]) -> Tensor:
        inputs = BatchFeature(prepared).to(self._device, dtype=self._dtype)
        features = self._model.get_image_features(**inputs, return_dict=True).pooler_output
        return torch.cat([part.flatten(0, -2) for part in features])
