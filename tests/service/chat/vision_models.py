"""Tiny image-text models, and pictures to show them."""

import hashlib
import json

import torch
from PIL import Image, ImageDraw
from safetensors.torch import save_file
from transformers import (
    AutoConfig,
    AutoModelForImageTextToText,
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


_TEXT = {
    **{"vocab_size": VOCAB, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2},
    **{"num_attention_heads": 2, "num_key_value_heads": 1, "initializer_range": 0.3},
    **{"max_position_embeddings": CONTEXT, "eos_token_id": None, "bos_token_id": 1},
}
_VISION = {"hidden_size": 32, "intermediate_size": 32, "initializer_range": 0.3}
_QWEN_TOKENS = {
    "vision_start_token": "<|vision_start|>",
    "image_token": "<|image_pad|>",
    "vision_end_token": "<|vision_end|>",
    "video_token": "<|video_pad|>",
}
_QWEN_VISION = _VISION | {"depth": 1, "num_heads": 2, "out_hidden_size": 32, "patch_size": 14}
_QWEN_IMAGES = {"image_processor_type": "Qwen2VLImageProcessorFast", "max_pixels": 112 * 112}
_MROPE = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 3, 3]}
# Each family's special tokens, text and vision settings, processor, and image processor.
FAMILIES = {
    "qwen2_5_vl": (
        _QWEN_TOKENS,
        {"rope_parameters": _MROPE},
        _QWEN_VISION,
        {"processor_class": "Qwen2_5_VLProcessor"},
        _QWEN_IMAGES,
    ),
    "qwen3_5": (
        _QWEN_TOKENS,
        {
            "rope_parameters": _MROPE | {"partial_rotary_factor": 1.0},
            "layer_types": ["linear_attention", "full_attention"],
            **{"head_dim": 16, "linear_key_head_dim": 8, "linear_value_head_dim": 8},
        },
        _QWEN_VISION,
        {"processor_class": "Qwen3VLProcessor"},
        _QWEN_IMAGES,
    ),
    "gemma4": (
        {
            "image_token": "<|image|>",
            "boi_token": "<|image>",
            "eoi_token": "<image|>",
            **{"audio_token": "<|audio|>", "boa_token": "<|audio>", "eoa_token": "<audio|>"},
            "pad_token": "<pad>",
        },
        {"head_dim": 16, "vocab_size_per_layer_input": VOCAB, "hidden_size_per_layer_input": 8},
        _VISION | {"num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 2},
        {
            "processor_class": "Gemma4Processor",
            "feature_extractor": {"feature_extractor_type": "Gemma4AudioFeatureExtractor"},
        },
        {"image_processor_type": "Gemma4ImageProcessor", "max_soft_tokens": 70},
    ),
    "mistral3": (
        {"image_token": "[IMG]", "break_token": "[IMG_BREAK]", "end_token": "[IMG_END]"},
        {"model_type": "mistral", "head_dim": 16},
        _VISION
        | {
            "model_type": "pixtral",
            "num_hidden_layers": 1,
            "num_attention_heads": 2,
            "patch_size": 14,
        },
        {"processor_class": "PixtralProcessor", "patch_size": 14, "spatial_merge_size": 2},
        {"image_processor_type": "PixtralImageProcessorFast", "size": {"longest_edge": 112}},
    ),
}


def save_tiny_family(folder, family):
    """A model with random weights, and a prompt with an image as its template writes one."""
    tokens, text, vision, processor, images = FAMILIES[family]
    tokenizer = byte_tokenizer()
    tokenizer.add_special_tokens({"additional_special_tokens": list(tokens.values())})
    tokenizer.save_pretrained(folder)
    saved = json.loads((folder / "tokenizer_config.json").read_text())
    (folder / "tokenizer_config.json").write_text(json.dumps(saved | tokens))
    (folder / "processor_config.json").write_text(json.dumps(processor))
    (folder / "preprocessor_config.json").write_text(json.dumps(images))
    ids = {f"{name}_id": tokenizer.convert_tokens_to_ids(token) for name, token in tokens.items()}
    config = AutoConfig.for_model(
        family, text_config=_TEXT | text, vision_config=dict(vision), **ids
    )
    torch.manual_seed(0)
    model = AutoModelForImageTextToText.from_config(config).eval()
    model.save_pretrained(folder)
    names = ("vision_start_token_id", "image_token_id", "vision_end_token_id")
    return model, [9, *(ids[name] for name in names if name in ids), 70, 80]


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
