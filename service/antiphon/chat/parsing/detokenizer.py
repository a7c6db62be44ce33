"""Turns tokens into text, one at a time."""

import codecs
from collections.abc import Iterable

from antiphon.chat.parsing.reasoning import THINK_TAGS
from antiphon.chat.tokenizer import Tokenizer


class Detokenizer:
    """Gives whole characters only, so one that the answer's end cuts short is left out.

    Special tokens give no text, except for the think tags and `markers`, which later steps read.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        *,
        continues_text: bool,
        markers: Iterable[str] = (),
        skip_special: bool = True,
    ) -> None:
        self._tokenizer = tokenizer
        self._shown = {tokenizer.added_ids.get(tag) for tag in (*THINK_TAGS, *markers)}
        self._skipped = tokenizer.special_ids if skip_special else frozenset()
        self._utf8 = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._drop_space = tokenizer.pads_first_word and not continues_text

    def feed(self, token_id: int) -> str:
        if token_id in self._skipped and token_id not in self._shown:
            return ""
        text = self._utf8.decode(self._tokenizer.token_bytes(token_id))
        if text and self._drop_space:
            self._drop_space = False
            return text.removeprefix(" ")
        return text

    def flush(self) -> str:
        """A replacement character, if the tokens ended inside a character."""
        return self._utf8.decode(b"", final=True)
