"""Images for a model that runs through transformers' `generate`."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from transformers import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING, BatchFeature

from antiphon.chat.engines.hf.vision.embedder import ImageEmbedder, load_image_embedder
from antiphon.chat.engines.hf.vision.image_processor import ImageProcessor, open_image_processor
from antiphon.chat.engines.interface import EngineRequest
from antiphon.chat.engines.prompt_checks import room_for_answer
from antiphon.chat.types import ChatSpec


class _PixelInputs:
    """An image-text model, which is given the pixels."""

    def __init__(self, processor: ImageProcessor, model: Any) -> None:
        self._model = model
        self._image_processor = processor
        self.image_token = self._image_processor.image_token

    def expand(self, request: EngineRequest, context_length: int) -> tuple[EngineRequest, Any]:
        images = [picture.pixels for picture in request.images]
        expansions = (self._image_processor([image])[0] for image in images)
        parts = (next(expansions) if t == self.image_token else [t] for t in request.prompt_ids)
        ids = tuple(token for part in parts for token in part)
        room_for_answer(len(ids), context_length)
        return replace(request, prompt_ids=ids, images=()), self._image_processor(images)[1:]

    def inputs(self, prompt: Tensor, images: Any) -> dict[str, Any]:
        pixels, marks = images
        is_image = (prompt == self._model.config.image_token_id).long()
        inputs = BatchFeature(pixels).to(self._model.device, dtype=self._model.dtype)
        return {"input_ids": prompt, **inputs, **dict.fromkeys(marks, is_image)}


class _EmbeddingInputs:
    """A plain language model under a LLaVA folder, which is given embeddings."""

    def __init__(self, embedder: ImageEmbedder, model: Any) -> None:
        self.image_token, self.expand = embedder.image_token, embedder.expand
        self._embed = model.get_input_embeddings()

    @torch.no_grad()
    def inputs(self, prompt: Tensor, images: Tensor) -> dict[str, Any]:
        embeddings = self._embed(prompt.clamp(min=0))
        embeddings[prompt < 0] = images.to(embeddings)
        return {"inputs_embeds": embeddings}


def takes_images(config: Any) -> bool:
    return type(config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING and hasattr(config, "vision_config")


def load_image_inputs(spec: ChatSpec, model: Any) -> _PixelInputs | _EmbeddingInputs | None:
    if takes_images(model.config):
        processor = open_image_processor(spec.model, spec.trust_remote_code)
        return _PixelInputs(processor, model) if processor else None
    if not spec.llava:
        return None
    hidden_size = model.get_input_embeddings().weight.shape[1]
    embedder = load_image_embedder(spec, hidden_size, model.device, model.dtype)
    return _EmbeddingInputs(embedder, model) if embedder else None
