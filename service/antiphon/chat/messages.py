"""What the gateway and a chat worker say to each other.

A job's adapter is a name in the model's table, or the key of a stored one. A worker that lacks
the latter first emits `AdapterWanted`, and gets its archive as the job's input.
"""

import re
from typing import Any

from antiphon.chat.types import ChatDelta, ChatRequest
from antiphon.link.messages import LinkMessage

_STORED_KEY = re.compile(r"(.+)@[0-9a-f]{64}")


def stored_key(name: str, digest: str) -> str:
    return f"{name}@{digest}"


def stored_name(adapter: str) -> str | None:
    """None unless it is the key of a stored adapter."""
    return match[1] if (match := _STORED_KEY.fullmatch(adapter)) else None


class _RequestJob(LinkMessage, frozen=True):
    request: ChatRequest

    @property
    def adapter(self) -> str | None:
        return self.request.adapter


class Generate(_RequestJob, frozen=True):
    """Emits `Generated`."""


class Tokenize(_RequestJob, frozen=True):
    """Emits `Tokenized`, for the prompt that the request would have, however long that is."""

    with_pieces: bool = False


class Detokenize(LinkMessage, frozen=True):
    """Emits `Detokenized`."""

    ids: list[int]
    adapter: str | None = None


class DescribeTokenizer(LinkMessage, frozen=True):
    """Emits `TokenizerDescribed`."""

    adapter: str | None = None


class PrepareAdapter(LinkMessage, frozen=True):
    """Only loads it, which is also how it is checked."""

    adapter: str


class AdapterWanted(LinkMessage, frozen=True):
    pass


class AdapterPiece(LinkMessage, frozen=True):
    data: bytes


class Generated(LinkMessage, frozen=True):
    delta: ChatDelta


class Tokenized(LinkMessage, frozen=True):
    """The next of the tokens."""

    ids: list[int]
    pieces: list[str]  # as the vocabulary spells them


class Detokenized(LinkMessage, frozen=True):
    text: str


class TokenizerDescribed(LinkMessage, frozen=True):
    settings: dict[str, Any]  # under their names in tokenizer_config.json


Job = Generate | Tokenize | Detokenize | DescribeTokenizer | PrepareAdapter
Input = AdapterPiece
Event = Generated | Tokenized | Detokenized | TokenizerDescribed | AdapterWanted
