"""Puts images into a prompt, whatever the encoder."""

import hashlib
from array import array
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from antiphon.chat.engines.hf.vision.families import FAMILIES
from antiphon.chat.engines.interface import DecodedImage, EngineRequest
from antiphon.chat.engines.prompt_checks import room_for_answer
from antiphon.chat.model_files.repository import ModelRepo
from antiphon.chat.types import ChatSpec
from antiphon.errors import StartupError

_CACHE_BYTES = 256 << 20


class ImageEncoder(Protocol):
    image_token: int

    def prepare(self, pixels: Any) -> tuple[list[int], Any]:
        """The ids for a PIL image, with `image_token` for each row, and what `encode` needs."""

    def encode(self, prepared: Any) -> Tensor:
        """[rows, hidden_size]"""


class _EmbeddedImage(NamedTuple):
    ids: list[int]
    rows: Tensor


class ImageEmbedder:
    """A row's id is negative, and is drawn from its image's hash.

    So the prefix cache tells images apart, and every rank can see which tokens have no embedding.
    """

    def __init__(self, encoder: ImageEncoder) -> None:
        from cachetools import LRUCache  # only here, so that text models run without it

        self.image_token = encoder.image_token
        self._encoder = encoder
        # Each turn sends its images again.
        self._cache = LRUCache[bytes, _EmbeddedImage](_CACHE_BYTES, lambda kept: kept.rows.nbytes)

    def expand(self, request: EngineRequest, context_length: int) -> tuple[EngineRequest, Tensor]:
        """The request with its images' ids, and the rows for the negative ones. One at a time."""
        with torch.inference_mode():
            images, ids, rows = iter(request.images), [], []
            length = len(request.prompt_ids)
            for token in request.prompt_ids:
                if token == self.image_token:
                    embedded = self._embed(next(images), length - 1, context_length)
                    length += len(embedded.ids) - 1
                    ids += embedded.ids
                    rows.append(embedded.rows)
                else:
                    ids.append(token)
            return replace(request, prompt_ids=tuple(ids), images=()), torch.cat(rows)

    def _embed(self, image: DecodedImage, other_tokens: int, context_length: int) -> _EmbeddedImage:
        if embedded := self._cache.get(image.digest):
            room_for_answer(other_tokens + len(embedded.ids), context_length)
            return embedded
        ids, prepared = self._encoder.prepare(image.pixels)
        room_for_answer(other_tokens + len(ids), context_length)  # before the costly part
        marks = array("I", hashlib.shake_256(image.digest).digest(4 * len(ids)))
        ids = [~(m >> 1) if i == self.image_token else i for i, m in zip(ids, marks, strict=True)]
        embedded = _EmbeddedImage(ids, self._encoder.encode(prepared).cpu())
        if embedded.rows.nbytes <= _CACHE_BYTES:
            self._cache[image.digest] = embedded
        return embedded


def load_image_embedder(
    spec: ChatSpec, hidden_size: int, device: torch.device, dtype: torch.dtype
) -> ImageEmbedder | None:
    """None for a model that takes no images."""
    try:
        if spec.llava:
            from antiphon.chat.engines.hf.vision.xtuner_encoder import XtunerEncoder

            return ImageEmbedder(XtunerEncoder(spec, hidden_size, device, dtype))
        if ModelRepo(spec.model).read_json("config.json").get("model_type") in FAMILIES:
            from antiphon.chat.engines.hf.vision.image_processor import open_image_processor
            from antiphon.chat.engines.hf.vision.pretrained_encoder import PretrainedEncoder

            if processor := open_image_processor(spec.model):
                return ImageEmbedder(PretrainedEncoder(spec.model, processor, device, dtype))
    except StartupError:
        raise
    except Exception as error:  # the hub, the files and transformers each raise their own kinds
        raise StartupError(f"the visual encoder cannot be loaded: {error}") from error
    return None
