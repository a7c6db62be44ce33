"""Tiny image-text models, and pictures to show them."""

import hashlib
import json

import torch
from PIL import Image, ImageDraw
from safetensors.torch import save_file
from transformers import (
    CLIPImageProcessorPil,
    CLIPVisionConfig,
    CLIPVisionModel,
    LlamaConfig,
    LlavaConfig,
    LlavaForConditionalGeneration,
    LlavaProcessor,
)

from antiphon.chat.engines.interface import DecodedImage
from tests.service.chat.models import CONTEXT, VOCAB, byte_tokenizer

SIDE, PATCH = 56, 8
TEMPLATE = (
    "{% for m in messages %}{{ m.role }}: {% for part in m.content %}"
    "{% if part.type == 'image' %}<image>{% else %}{{ part.text }}{% endif %}{% endfor %}\n"
    "{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}"
)


def drawing(colour, shape="circle", size=(320, 240)):
    image = Image.new("RGB", size, "white")
    x, y, radius = size[0] // 2, size[1] // 2, min(size) // 3
    draw = ImageDraw.Draw(image)
    if shape == "circle":
        draw.circle((x, y), radius, fill=colour)
    else:
        draw.regular_polygon((x, y, radius), {"triangle": 3, "square": 4}[shape], fill=colour)
    return image


def picture(image):
    return DecodedImage(image, hashlib.sha256(image.tobytes()).digest())


def _clip_config():
    sizes = {"hidden_size": 128, "intermediate_size": 128, "num_attention_heads": 2}
    return CLIPVisionConfig(**sizes, num_hidden_layers=3, image_size=SIDE, patch_size=PATCH)


def _clip_processor():
    return CLIPImageProcessorPil(size={"shortest_edge": SIDE}, crop_size=SIDE)


def save_tiny_llava(folder, **text_settings):
    """transformers' LLaVA with random weights. An image takes 49 tokens."""
    tokenizer = byte_tokenizer(None)
    tokenizer.add_special_tokens({"additional_special_tokens": ["<image>"]})
    text = LlamaConfig(
        vocab_size=VOCAB,
        hidden_size=128,
        intermediate_size=256,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=64,
        max_position_embeddings=CONTEXT,
        initializer_range=0.1,
        **text_settings,
    )
    config = LlavaConfig(
        vision_config=_clip_config(),
        text_config=text,
        image_token_index=tokenizer.convert_tokens_to_ids("<image>"),
        image_seq_length=(SIDE // PATCH) ** 2,
    )
    torch.manual_seed(0)
    LlavaForConditionalGeneration(config).save_pretrained(folder)
    LlavaProcessor(
        _clip_processor(),
        tokenizer,
        patch_size=PATCH,
        vision_feature_select_strategy="default",
        num_additional_image_tokens=1,
        chat_template=TEMPLATE,
    ).save_pretrained(folder)
    return str(folder)


def save_tiny_clip(folder):
    torch.manual_seed(1)
    clip = CLIPVisionModel(_clip_config()).eval()
    clip.save_pretrained(folder)
    _clip_processor().save_pretrained(folder)
    return clip


def save_xtuner_parts(folder, clip, hidden_size):
    """Write a projector and a LoRA for `clip`, merge that into `clip`, and give the projector."""
    torch.manual_seed(2)
    projector = torch.nn.Sequential(
        torch.nn.Linear(128, hidden_size),
        torch.nn.GELU(),
        torch.nn.Linear(hidden_size, hidden_size),
    )
    down, up = torch.randn(4, 128) * 0.2, torch.randn(128, 4) * 0.2
    module = "encoder.layers.0.self_attn.v_proj"
    getattr(clip, "vision_model", clip).get_submodule(module).weight.data += 2 * up @ down
    key = f"base_model.model.vision_model.{module}"
    parts = {
        "projector": (
            "",
            {"visual_hidden_size": 128, "llm_hidden_size": hidden_size, "depth": 2},
            {f"model.{name}": value for name, value in projector.state_dict().items()},
        ),
        "visual_encoder_adapter": (
            "adapter_",
            {"peft_type": "LORA", "r": 4, "lora_alpha": 8},
            {f"{key}.lora_A.weight": down, f"{key}.lora_B.weight": up},
        ),
    }
    for name, (prefix, config, weights) in parts.items():
        (folder / name).mkdir(parents=True)
        (folder / name / f"{prefix}config.json").write_text(json.dumps(config))
        save_file(weights, folder / name / f"{prefix}model.safetensors")
    return projector
