"""MMS: one encoder, with a small adapter, an output layer and a vocabulary for each language."""

from typing import Any

from antiphon.errors import suggestion
from antiphon.speech.language_codes import short_code


def choose_adapter(source: str, config: Any, tokenizer: Any, language: str) -> str:
    """The model's name for a language's adapter. Turns `config` and `tokenizer` over to it."""
    from safetensors import safe_open
    from transformers.utils.hub import cached_file

    if not (getattr(config, "adapter_attn_dim", None) and getattr(tokenizer, "target_lang", None)):
        raise ValueError("target_language is for models with an adapter for each language, as MMS")
    names, code = list(tokenizer.vocab), None if "-" in language else short_code(language)
    matches = [language] if language in names else [n for n in names if short_code(n) == code]
    if not matches:
        raise ValueError(f"it has no target_language {language!r}.{suggestion(language, names)}")
    if len(matches) > 1:
        raise ValueError(f"target_language {language!r} could be any of {', '.join(matches)}")
    (name,) = matches
    tokenizer.set_target_lang(name)
    with safe_open(str(cached_file(source, f"adapter.{name}.safetensors")), "np") as adapter:
        config.vocab_size = adapter.get_slice("lm_head.bias").get_shape()[0]
    config.pad_token_id = tokenizer.pad_token_id
    return name
