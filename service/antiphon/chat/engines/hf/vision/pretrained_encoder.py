"""The vision side of one of transformers' image-text models."""

from typing import Any

import torch
from torch import Tensor
from transformers import AutoConfig, AutoModelForImageTextToText, AutoProcessor, BatchFeature

from antiphon.chat.model_files.load_pretrained import load_pretrained
from antiphon.errors import InvalidRequest

_PER_TOKEN = ("input_ids", "attention_mask", "token_type_ids", "mm_token_type_ids")


class ImageProcessor:
    """The model's own resizing and tiling, and the ids that it puts in place of an image."""

    def __init__(self, source: str, trust_remote_code: bool) -> None:
        self._processor = AutoProcessor.from_pretrained(source, trust_remote_code=trust_remote_code)
        self._placeholder = str(getattr(self._processor, "boi_token", self._processor.image_token))
        self.image_token: int = self._processor.tokenizer.convert_tokens_to_ids(self._placeholder)

    def __call__(self, images: list[Any]) -> tuple[list[int], dict[str, Any], list[str]]:
        """The ids, the model's inputs for the pixels, and the names of those that mark tokens."""
        text = self._placeholder * len(images)
        try:
            inputs = self._processor(
                text=[text], images=[images], add_special_tokens=False, return_tensors="pt"
            )
        except ValueError as error:
            raise InvalidRequest(f"The model cannot take this image: {error}") from error
        pixels = {name: value for name, value in inputs.items() if name not in _PER_TOKEN}
        return inputs["input_ids"][0].tolist(), pixels, [n for n in _PER_TOKEN[2:] if n in inputs]


class PretrainedEncoder:
    """Loads the model with no language layers: the decoder has those."""

    def __init__(self, source: str, device: torch.device, dtype: torch.dtype) -> None:
        config = AutoConfig.from_pretrained(source)
        config.get_text_config().num_hidden_layers = 0
        self._model = load_pretrained(
            AutoModelForImageTextToText, source, config=config, dtype=dtype
        )
        self._model.set_input_embeddings(torch.nn.Embedding(1, 1))
        self._model.lm_head = None
        self._model.to(device)
        self._device, self._dtype = device, dtype
        self._image_processor = ImageProcessor(source, trust_remote_code=False)
        self.image_token = self._image_processor.image_token

    def prepare(self, pixels: Any) -> tuple[list[int], Any]:
        return self._image_processor([pixels])[:2]

    def encode(self, prepared: dict[str, Tensor]) -> Tensor:
        inputs = BatchFeature(prepared).to(self._device, dtype=self._dtype)
        features = self._model.get_image_features(**inputs, return_dict=True).pooler_output
        return torch.cat([part.flatten(0, -2) for part in features])
