"""The vision side of a LLaVA folder as xtuner saves it: a CLIP encoder and a projector."""

from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn
from transformers import CLIPImageProcessorPil, CLIPVisionModel
from transformers.activations import get_activation

from antiphon.chat.engines.interface import XTUNER_IMAGE_TOKEN
from antiphon.chat.model_files.checkpoint import Checkpoint
from antiphon.chat.model_files.load_pretrained import load_pretrained
from antiphon.chat.model_files.lora_adapters import LoraAdapter
from antiphon.chat.model_files.repository import ModelRepo
from antiphon.chat.types import ChatSpec
from antiphon.errors import StartupError

_LONGEST_SIDE = 8192  # padding a panorama to a square at its full size would take gigabytes


class XtunerEncoder:
    image_token = XTUNER_IMAGE_TOKEN

    def __init__(
        self, spec: ChatSpec, hidden_size: int, device: torch.device, dtype: torch.dtype
    ) -> None:
        folder = Path(spec.llava or "")
        own = folder / "visual_encoder"
        source = str(own) if own.is_dir() else spec.visual_encoder
        if source is None:
            raise StartupError(f"{folder} holds no visual encoder: name it with --visual-encoder")
        if own.is_dir() and spec.visual_encoder:
            raise StartupError(f"{folder} holds its own visual encoder: leave --visual-encoder out")
        clip = load_pretrained(CLIPVisionModel, source, dtype=torch.float32)
        if (adapter := folder / "visual_encoder_adapter").is_dir():
            _merge(LoraAdapter(str(adapter)), clip)
        config, self._layer = clip.config, spec.visual_select_layer
        if not -config.num_hidden_layers - 1 <= self._layer <= config.num_hidden_layers:
            layers = config.num_hidden_layers
            raise StartupError(
                f"visual_select_layer is {self._layer}, but there are {layers} layers"
            )
        self._clip = clip.to(device, dtype)
        projector = _projector(folder / "projector", config.hidden_size, hidden_size)
        self._projector = projector.to(device, dtype)
        self._processor = CLIPImageProcessorPil.from_pretrained(source)
        self._patches = (config.image_size // config.patch_size) ** 2

    def prepare(self, pixels: Image.Image) -> tuple[list[int], Tensor]:
        if max(pixels.size) > _LONGEST_SIDE:
            pixels = pixels.reduce(-(-max(pixels.size) // _LONGEST_SIDE))
        side, mean = max(pixels.size), tuple(int(255 * x) for x in self._processor.image_mean)
        square = Image.new("RGB", (side, side), mean)
        square.paste(pixels, ((side - pixels.width) // 2, (side - pixels.height) // 2))
        values = self._processor(square, return_tensors="pt")["pixel_values"]
        return [self.image_token] * self._patches, values

    def encode(self, prepared: Tensor) -> Tensor:
        values = prepared.to(self._clip.device, self._clip.dtype)
        hidden = self._clip(values, output_hidden_states=True).hidden_states[self._layer]
        rows: Tensor = self._projector(hidden[0, 1:])  # the first token stands for the whole image
        return rows


def _projector(folder: Path, visual_size: int, hidden_size: int) -> nn.Sequential:
    repository = ModelRepo(str(folder))
    config = repository.read_json("config.json")
    sizes = (config.get("visual_hidden_size", 4096), config.get("llm_hidden_size", 4096))
    if sizes != (visual_size, hidden_size):
        raise StartupError(
            f"the projector in {folder} maps {sizes[0]} to {sizes[1]}, but the visual encoder "
            f"gives {visual_size} and the language model takes {hidden_size}"
        )
    bias = config.get("bias", True)
    layers: list[nn.Module] = [nn.Linear(visual_size, hidden_size, bias)]
    for _ in range(1, config.get("depth", 2)):
        layers += [
            get_activation(config.get("hidden_act", "gelu")),
            nn.Linear(hidden_size, hidden_size, bias),
        ]
    projector = nn.Sequential(*layers).requires_grad_(False)
    weights = Checkpoint(repository)
    for name, parameter in projector.named_parameters():
        parameter.copy_(weights.read(f"model.{name}", tuple(parameter.shape)))
    return projector


@torch.no_grad()
def _merge(adapter: LoraAdapter, clip: Any) -> None:
    if adapter.variant:
        raise StartupError(
            f"adapter {adapter.source} uses {adapter.variant}, which cannot be merged"
        )
    # transformers 4, under which xtuner trains, has `vision_model.` before these names.
    linears = {
        prefix + name.removeprefix("vision_model."): module
        for name, module in clip.named_modules()
        for prefix in ("", "vision_model.")
        if isinstance(module, nn.Linear)
    }
    adapter.check_keys(linears)
    for name, keys in adapter.factors.items():
        linear, rank = linears[name], adapter.weights.shape(keys["A"])[0]
        down = adapter.weights.read(keys["A"], (rank, linear.in_features)).float()
        up = adapter.weights.read(keys["B"], (linear.out_features, rank)).float()
        linear.weight += adapter.scale(name, rank) * up @ down
