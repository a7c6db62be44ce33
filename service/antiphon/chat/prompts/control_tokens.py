"""Keeps a control token that someone typed in a message from acting as one.

A message is `escape`d before a template sees it, which swaps each control token in it for a
placeholder. `encode` then gives the template's own control tokens their ids, and tokenises what
the placeholders stand for as ordinary text.
"""

import re
import secrets
from collections.abc import Container
from functools import cached_property
from typing import Any

import tokenizers

from antiphon.chat.tokenizer import Tokenizer


class EscapedText(str):
    """A message's text that is escaped already, and whose control tokens are meant.

    Whatever comes over a socket is a plain `str`, so only this process can make one.
    """


class ControlTokens:
    """The special tokens, and any other added token that `template_text` holds."""

    def __init__(self, tokenizer: Tokenizer, template_text: str) -> None:
        self._tokenizer = tokenizer
        self._ids = {
            text: id_
            for text, id_ in tokenizer.added_ids.items()
            if text.strip() and (id_ in tokenizer.special_ids or text in template_text)
        }
        self._texts = {id_: text for text, id_ in self._ids.items()}
        longest_first = sorted(self._ids, key=len, reverse=True)
        self._control = re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")
        # Digits pass unchanged through a template's filters, and nobody can guess these.
        self._mark = str(10**30 + secrets.randbelow(10**30))
        self._placeholder = re.compile(f"{self._mark}x([0-9]+)x", re.IGNORECASE)

    def escape(self, text: str, keep: Container[str] = ()) -> str:
        """Swap each control token for a placeholder, but for those in `keep`."""
        return self._control.sub(
            lambda found: found[0] if found[0] in keep else f"{self._mark}x{self._ids[found[0]]}x",
            text,
        )

    def escape_json(self, value: Any) -> Any:
        """`escape` every string in a JSON value."""
        if isinstance(value, str):
            return self.escape(value)
        if isinstance(value, dict):
            return {self.escape_json(key): self.escape_json(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.escape_json(item) for item in value]
        return value

    def encode(self, text: str) -> list[int]:
        """The ids of a template's output. With no placeholder in it, they are the tokenizer's."""
        if self._mark not in text:
            return self._tokenizer.encode(text)
        pieces = self._control.split(text)  # text and control tokens by turns
        pieces[::2] = map(self.unescape, pieces[::2])
        if hasattr(self._tokenizer.pretrained, "backend_tokenizer"):
            return self._encode_whole(pieces)
        return self._encode_apart(pieces)

    def unescape(self, text: str) -> str:
        return self._placeholder.sub(lambda found: self._texts[int(found[1])], text)

    def _encode_whole(self, pieces: list[str]) -> list[int]:
        """In one pass, since a piece's tokens depend on whether it comes first, and after what."""
        renamed, original_ids = self._renamed
        pieces[1::2] = map(self._rename, pieces[1::2])
        (encoding,) = renamed.encode_batch(["".join(pieces)], add_special_tokens=False)
        ids: list[int] = []
        for id_ in encoding.ids:
            if id_ in original_ids:
                ids.append(original_ids[id_])
            else:
                ids += self._as_text(id_)
        return ids

    def _encode_apart(self, pieces: list[str]) -> list[int]:
        """For tokenizers written in Python, which cut a text at its control tokens anyway."""
        pretrained = self._tokenizer.pretrained
        ids: list[int] = []
        for place, piece in enumerate(pieces):
            if place % 2:
                ids.append(self._ids[piece])
            elif piece:
                for id_ in pretrained.encode(
                    piece, add_special_tokens=False, split_special_tokens=True, verbose=False
                ):
                    ids += self._as_text(id_)
        return ids

    def _as_text(self, id_: int) -> list[int]:
        """Spell out a control token that the vocabulary itself has formed from plain text."""
        if id_ not in self._texts or id_ == self._tokenizer.pretrained.unk_token_id:
            return [id_]
        spelled = [part for letter in self._texts[id_] for part in self._tokenizer.encode(letter)]
        return [part for part in spelled if self._tokenizer.token_bytes(part).strip()]

    def _rename(self, control: str) -> str:
        return f"<{self._mark}:{self._ids[control]}>"

    @cached_property
    def _renamed(self) -> tuple[tokenizers.Tokenizer, dict[int, int]]:
        """A twin that knows the control tokens only by secret names, and its added ids' meaning."""
        original = self._tokenizer.pretrained.backend_tokenizer
        twin = tokenizers.Tokenizer(original.model)
        if original.normalizer is not None:
            twin.normalizer = original.normalizer
        if original.pre_tokenizer is not None:
            twin.pre_tokenizer = original.pre_tokenizer
        added = {
            id_: tokenizers.AddedToken(
                self._rename(token.content) if token.content in self._ids else token.content,
                single_word=token.single_word,
                lstrip=token.lstrip,
                rstrip=token.rstrip,
                normalized=token.normalized,
            )
            for id_, token in original.get_added_tokens_decoder().items()
        }
        twin.add_tokens(list(added.values()))
        twin_ids = {token.content: id_ for id_, token in twin.get_added_tokens_decoder().items()}
        return twin, {twin_ids[token.content]: id_ for id_, token in added.items()}
