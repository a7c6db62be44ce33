"""An image-text model's own preprocessing, as far as it goes without torchvision."""

import logging
from typing import Any

import transformers
from transformers import PROCESSOR_MAPPING, AutoConfig, AutoImageProcessor, AutoProcessor

from antiphon.chat.model_files.lookup import model_file, model_json
from antiphon.chat.tokenizer import Tokenizer
from antiphon.errors import InvalidRequest

log = logging.getLogger(__name__)

_PER_TOKEN = ("input_ids", "attention_mask", "token_type_ids", "mm_token_type_ids")
_SETTINGS_FILES = ("preprocessor_config.json", "processor_config.json")


class ImageProcessor:
    """The model's own resizing and tiling, and the ids that it puts in place of an image."""

    def __init__(self, processor: Any) -> None:
        self._processor = processor
        self._placeholder = str(processor.image_token)
        self.image_token: int = processor.tokenizer.convert_tokens_to_ids(self._placeholder)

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


def open_image_processor(source: str, trust_remote_code: bool = False) -> ImageProcessor | None:
    """None, with a warning, if the model can only be served for text."""
    if not any(model_file(source, name) for name in _SETTINGS_FILES):  # as after tuning on text
        log.warning("%s takes no images here: it has no %s", source, _SETTINGS_FILES[0])
        return None
    try:
        return ImageProcessor(_load_processor(source, trust_remote_code))
    except (ImportError, ValueError) as error:
        if not isinstance(error, ImportError) and "torchvision" not in str(error).lower():
            raise
        log.warning("%s takes no images here: %s", source, " ".join(str(error).split()))
        return None


def _load_processor(source: str, trust_remote_code: bool) -> Any:
    config = AutoConfig.from_pretrained(source, trust_remote_code=trust_remote_code)
    if config.model_type == "smolvlm":  # its own is this with videos, for which it needs num2words
        return transformers.Idefics3Processor.from_pretrained(source)
    try:
        return AutoProcessor.from_pretrained(source, trust_remote_code=trust_remote_code)
    except (ImportError, ValueError):  # either, for want of torchvision
        if config.vision_config.model_type == "pixtral":
            return _PixtralProcessor(source)
        if type(config) not in PROCESSOR_MAPPING:
            raise
        return load_without_videos(PROCESSOR_MAPPING[type(config)], source)


def load_without_videos(processor_class: Any, source: str) -> Any:
    """Most can do images with PIL alone, but insist on a video processor, which cannot."""

    class WithoutVideos(processor_class):  # type: ignore[misc]
        def check_argument_for_proper_class(self, name: str, argument: Any) -> None:
            if name != "video_processor":
                super().check_argument_for_proper_class(name, argument)

    return WithoutVideos.from_pretrained(source, video_processor="unused")


class _PixtralProcessor:
    """For Mistral 3, since transformers' own cannot be imported. It is given only images."""

    image_token = "[IMG]"

    def __init__(self, source: str) -> None:
        self.tokenizer = Tokenizer.load(source, trust_remote_code=False).pretrained
        self._resize = AutoImageProcessor.from_pretrained(source)
        settings = model_json(source, "processor_config.json")
        self._token_side = settings.get("patch_size", 16) * settings.get("spatial_merge_size", 1)

    def __call__(self, images: list[Any], **_: object) -> dict[str, Any]:
        inputs = self._resize(images, patch_size=self._token_side, return_tensors="pt")
        text = ""
        for rows, columns in (inputs["image_sizes"] // self._token_side).tolist():
            text += "[IMG_BREAK]".join([self.image_token * columns] * rows) + "[IMG_END]"
        ids = self.tokenizer.encode(text, add_special_tokens=False, return_tensors="pt")
        return {"input_ids": ids, **inputs}
