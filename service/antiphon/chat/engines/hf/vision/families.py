"""Which image-text models the decoder runs, and where their language model is. Imports no torch."""

from typing import Any

from antiphon.chat.model_files.repository import ModelRepo

# Their images are rows among the tokens, with plain positions and causal attention.
FAMILIES = ("llava", "llava_next", "idefics3", "smolvlm")
# How their checkpoints name the language model's weights, and how a plain one would.
KEY_PREFIXES = {
    "language_model.": "",
    "model.language_model.": "model.",
    "model.text_model.": "model.",
}


def text_config(repository: ModelRepo) -> dict[str, Any]:
    """`config.json` or, for one of `FAMILIES`, its language model's, with defaults filled in."""
    config = repository.read_json("config.json")
    if config.get("model_type") not in FAMILIES or config.get("quantization_config"):
        return config
    from transformers import AutoConfig

    whole = AutoConfig.from_pretrained(repository.require("config.json").parent)
    text: dict[str, Any] = whole.get_text_config().to_dict()
    text["dtype"] = config.get("dtype") or config.get("torch_dtype") or text.get("dtype")
    text["tie_word_embeddings"] = bool(getattr(whole, "tie_word_embeddings", False))
    return text
