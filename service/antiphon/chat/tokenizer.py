"""A model's tokenizer, as chat needs it: text to ids, and each id to its bytes."""

import os
import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from antiphon.chat.model_files.lookup import model_file, model_json
from antiphon.errors import StartupError
from antiphon.system.checkpoints import why_not_a_model

_VOCABULARY_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json")
_OPTIONAL_FILES = ("tokenizer_config.json", "chat_template.jinja")
_BYTE_PIECE = re.compile(r"<0x([0-9A-Fa-f]{2})>")


class Tokenizer:
    """Wraps a transformers tokenizer. Safe to share between threads."""

    def __init__(self, pretrained: Any) -> None:
        self.pretrained = pretrained
        # The first call also switches off any truncation that was saved with the tokenizer.
        letter = self.encode("a")
        if not letter:
            raise ValueError("it has no vocabulary")
        self._letter = letter[-1]
        self.token_bytes = cache(self._token_bytes)  # the vocabulary bounds it

        added: Mapping[int, Any] = pretrained.added_tokens_decoder
        self.added_ids = {token.content: id_ for id_, token in added.items()}
        self.special_ids = special_ids(pretrained)
        self.bos_id: int | None = pretrained.bos_token_id
        self.eos_id: int | None = pretrained.eos_token_id
        framed: list[int] = pretrained.encode("a")
        # What the tokenizer puts before a text of its own accord: BOS, as a rule, or nothing.
        self.prefix_ids = framed[: framed.index(letter[0])]
        # SentencePiece gives a text's first word a space that is not part of the text.
        self.pads_first_word = self.token_bytes(letter[0]).startswith(b" ")

    @classmethod
    def load(cls, source: str, trust_remote_code: bool) -> "Tokenizer":
        from transformers import AutoTokenizer

        try:
            for name in _OPTIONAL_FILES:  # which transformers does without, if the hub is down
                model_file(source, name)
            # mistral_common's tokenizer, if that is installed, has no template or added tokens.
            pretrained = AutoTokenizer.from_pretrained(
                source, trust_remote_code=trust_remote_code, mistral_format=False
            )
            # An image-text model's template is its processor's, which may keep it apart.
            if apart := model_json(source, "chat_template.json"):
                pretrained.chat_template = apart["chat_template"]
            return cls(pretrained)
        except Exception as error:  # the hub, the files and remote code each raise their own kinds
            cause = _plain_cause(source) or " ".join(str(error).split())
            raise StartupError(f"Cannot load the tokenizer of {source}: {cause}") from error

    def for_adapter(self, adapter: str | None, trust_remote_code: bool) -> "Tokenizer":
        """The tokenizer that an adapter was trained and saved with, or else this one."""
        if not adapter or not model_file(adapter, "tokenizer_config.json"):
            return self
        if not any(model_file(adapter, name) for name in _VOCABULARY_FILES):
            return self
        own = self.load(adapter, trust_remote_code)
        own.pretrained.chat_template = own.pretrained.chat_template or self.pretrained.chat_template
        return own

    def encode(self, text: str) -> list[int]:
        """Nothing is added to the text, and a control token in it becomes that token."""
        ids: list[int] = self.pretrained.encode(text, add_special_tokens=False, verbose=False)
        return ids

    def _token_bytes(self, token_id: int) -> bytes:
        """What a token adds to a text, which may be a part of a character."""
        try:
            piece = self.pretrained.convert_ids_to_tokens(token_id)
        except (IndexError, ValueError):
            piece = None
        if piece is None:  # many models have more rows than their tokenizer has tokens
            return b""
        if isinstance(piece, bytes):
            return piece
        # Decoding it after another token keeps the space that a first token would lose.
        text = self._decode([self._letter, token_id]).removeprefix(self._decode([self._letter]))
        if "\ufffd" in text:
            if byte := _BYTE_PIECE.fullmatch(piece):
                return bytes.fromhex(byte[1])
            if all(character in _byte_alphabet() for character in piece):
                return bytes(_byte_alphabet()[character] for character in piece)
        return text.encode()

    def _decode(self, ids: list[int]) -> str:
        text: str = self.pretrained.decode(
            ids, clean_up_tokenization_spaces=False, spaces_between_special_tokens=False
        )
        return text


def special_ids(pretrained: Any) -> frozenset[int]:
    added = pretrained.added_tokens_decoder.items()
    return frozenset(pretrained.all_special_ids) | {id_ for id_, token in added if token.special}


@cache
def _byte_alphabet() -> dict[str, int]:
    """The byte that each character of byte-level BPE stands for."""
    from transformers.convert_slow_tokenizer import bytes_to_unicode

    return {character: byte for byte, character in bytes_to_unicode().items()}


def _plain_cause(source: str) -> str | None:
    """The usual mistakes with a folder, which transformers describes in terms of the hub."""
    if cause := why_not_a_model(source):
        return f"{cause}."
    if not os.path.isdir(source):  # noqa: PTH112 (Path's raises on a very long name)
        return None
    if any(Path(source, name).exists() for name in ("tokenizer_config.json", *_VOCABULARY_FILES)):
        return None
    if Path(source, "adapter_config.json").exists():
        return "it is an adapter. Name its base model, and give this folder as --adapter."
    return "the folder has none. Copy in the tokenizer files of the model that it was tuned from."
