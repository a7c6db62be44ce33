"""Whisper's tokens: those that spell text, and those that tell the model what to do."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from antiphon.speech.language_codes import WHISPER_CODES
from antiphon_kernels import Vocabulary

_END = "<|endoftext|>"
_LANGUAGE = re.compile(r"<\|([a-z]{2,3})\|>")
# Bytes that are no whole character, and characters that mean something else to a `Vocabulary`.
_ESCAPED = re.compile("[\udc80-\udcff\x00-\x1f\x7f|▁<[]")
_CHARACTERS_PER_TOKEN = 16  # more than any prose has on average


def vocabulary(config: Any, tokenizer: Any) -> Vocabulary:
    """The blank is the token that ends the text."""
    from transformers.convert_slow_tokenizer import bytes_to_unicode

    byte_of = {ord(letter): byte for byte, letter in bytes_to_unicode().items()}
    ids = tokenizer.get_vocab()
    if _END not in ids or ids[_END] < len(byte_of):
        raise ValueError("its tokenizer's files are missing; copy them from the original model")
    tokens = [f"<unused{index}>" for index in range(config.vocab_size)]
    for token, index in ids.items():
        if index < ids[_END]:
            tokens[index] = _readable(token.translate(byte_of).encode("latin-1"))
        elif index < len(tokens):
            tokens[index] = token
    return Vocabulary(tokens, ids[_END])


def _readable(piece: bytes) -> str:
    def escape(found: re.Match[str]) -> str:
        return "".join(f"<0x{byte:02X}>" for byte in found[0].encode(errors="surrogateescape"))

    text = re.sub(r"[\t-\r]", " ", piece.decode(errors="surrogateescape"))
    return _ESCAPED.sub(escape, text).replace(" ", "▁")


def generation_settings(source: str, config: Any) -> Any:
    """An older fine-tune has them in its `config.json`, or not at all."""
    from transformers import GenerationConfig

    with suppress(OSError):
        return GenerationConfig.from_pretrained(source)
    return GenerationConfig.from_model_config(config)


def is_multilingual(config: Any, settings: Any) -> bool:
    """An English model has the language tokens too, though it never saw them."""
    return bool(getattr(settings, "is_multilingual", config.vocab_size > 51_864))


def tuned_language(settings: Any) -> tuple[str, ...]:
    """The one that a fine-tune is set to, if any. It may be named as `hi`, `<|hi|>` or `Hindi`."""
    from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

    name = str(getattr(settings, "language", None) or "").lower().strip("<|>")
    code = TO_LANGUAGE_CODE.get(name, name)
    return (WHISPER_CODES.get(code, code),) if code else ()


def language_tokens(vocab: Vocabulary) -> dict[str, int]:
    """By ISO 639 code, the commonest first."""
    named = ((_LANGUAGE.fullmatch(token), index) for index, token in enumerate(vocab.tokens))
    return {WHISPER_CODES.get(name[1], name[1]): index for name, index in named if name}


class Prompter:
    """Builds what the decoder is given before it writes, and knows what it may not write."""

    def __init__(self, vocab: Vocabulary, tokenizer: Any, config: Any, settings: Any) -> None:
        self._controls = {
            token[2:-2]: index for index, token in enumerate(vocab.tokens) if index >= vocab.blank
        }
        self._bpe = tokenizer.backend_tokenizer
        self.end, self.start = vocab.blank, self._controls["startoftranscript"]
        self.no_speech = self._controls.get("nospeech") or self._controls["nocaptions"]
        self.languages = language_tokens(vocab) if is_multilingual(config, settings) else {}
        self.max_tokens: int = config.max_target_positions
        # Recipes for fine-tuning empty these lists. They only keep out notes such as "[MUSIC]".
        listed = [token for token in settings.suppress_tokens or () if 0 <= token < len(vocab)]
        self.suppressed = [*listed, *range(self.end + 1, len(vocab))]
        self.suppressed_first = [*self.suppressed, self.end, *self.encode(" ")]

    def encode(self, text: str) -> list[int]:
        """As plain text, even if it spells a control token."""
        words = self._bpe.pre_tokenizer.pre_tokenize_str(text.encode(errors="replace").decode())
        return [token.id for word, _ in words for token in self._bpe.model.tokenize(word)]

    def context(self, prompt: str | None) -> list[int]:
        """The end of a caller's prompt, as text that came just before the audio."""
        most = self.max_tokens // 2 - 1
        text = " ".join((prompt or "")[-most * _CHARACTERS_PER_TOKEN :].lstrip("\ufeff").split())
        return self.encode(f" {text}")[-most:] if text else []

    def prefix(self, context: Sequence[int], language: str, task: str) -> list[int]:
        before = [self._controls["startofprev"], *context] if context else []
        orders = [self.languages[language], self._controls[task]] if self.languages else []
        return [*before, self.start, *orders, self._controls["notimestamps"]]
