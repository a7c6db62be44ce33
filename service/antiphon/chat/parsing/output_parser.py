"""The last step from a model's text to an answer: telling content, thoughts and calls apart."""

import secrets
from typing import NamedTuple, Protocol

from antiphon.chat.types import ToolCallDelta


class ParsedText(NamedTuple):
    content: str = ""
    reasoning: str = ""
    calls: tuple[ToolCallDelta, ...] = ()


class OutputParser(Protocol):
    """Fed pieces and then flushed. What it reads never depends on where the pieces were cut."""

    done: bool  # nothing that follows is wanted

    def feed(self, piece: str) -> ParsedText: ...

    def flush(self, *, truncated: bool) -> ParsedText:
        """What was held back. If the text was `truncated` short, half a marker is left out."""


class PlainTextParser:
    done = False

    def feed(self, piece: str) -> ParsedText:
        return ParsedText(piece)

    def flush(self, *, truncated: bool) -> ParsedText:
        return ParsedText()


def new_call_id() -> str:
    return f"call_{secrets.token_hex(12)}"
