"""The output units of a speech model, and how they spell words."""

import hashlib
import json
import operator
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Literal

LetterCase = Literal["upper", "lower", "mixed"]

WORD_MARKS = str.maketrans({"|": " ", "▁": " "})
_BYTE = re.compile("<0x([0-9A-F]{2})>")
_SPECIAL = re.compile(r"<[^<>]+>|\[[A-Z]+\]")


def in_case(text: str, case: LetterCase) -> str:
    if case == "mixed":
        return text
    return text.upper() if case == "upper" else text.lower()


def as_bytes(text: str) -> str:
    """As byte tokens spell it: each byte past ASCII is a lone surrogate, as in Python's paths."""
    return text.encode(errors="surrogatepass").decode("ascii", "surrogateescape")


def join_bytes(spelled: str) -> str:
    """Turn the bytes among joined spellings into characters."""
    return spelled.encode(errors="surrogateescape").decode(errors="replace")


def _spell(token: str) -> str:
    if _SPECIAL.fullmatch(token) and not _BYTE.fullmatch(token):
        return ""
    return _BYTE.sub(_spell_byte, token.translate(WORD_MARKS))


def _spell_byte(byte: re.Match[str]) -> str:
    spelled = bytes.fromhex(byte[1]).decode("ascii", "surrogateescape")
    return spelled if spelled >= " " and spelled != "\x7f" else ""


class Vocabulary:
    """Tokens by id. ``|`` and ``▁`` mark word boundaries, and the blank may sit anywhere.

    ``blank=len(tokens)`` adds the blank after the last token, as NeMo models have it. Tokens
    like ``<unk>`` and ``[PAD]`` are special: they can be decoded, but they spell nothing.
    SentencePiece's ``<0xE2>`` spells a byte of UTF-8, alone or within a longer token.
    """

    def __init__(self, tokens: Iterable[str] | Mapping[str, int], blank: int = 0) -> None:
        if isinstance(tokens, Mapping):  # a tokenizer's is in no particular order
            if sorted(tokens.values()) != list(range(len(tokens))):
                raise ValueError(f"the ids of the tokens must be 0 to {len(tokens) - 1}, once each")
            tokens = sorted(tokens, key=tokens.__getitem__)
        self.tokens, blank = tuple(tokens), operator.index(blank)
        if blank == len(self.tokens):
            self.tokens += ("<blank>",)
        if not -len(self.tokens) <= blank < len(self.tokens):
            raise ValueError(f"blank is {blank}, but there are only {len(self.tokens)} tokens")
        if len(self.tokens) < 2:
            raise ValueError("a vocabulary needs at least one token besides the blank")
        self.blank = blank % len(self.tokens)

    def __len__(self) -> int:
        return len(self.tokens)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vocabulary) and self.fingerprint == other.fingerprint

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def __repr__(self) -> str:
        return f"Vocabulary({len(self)} tokens, blank={self.blank})"

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the tokens and the blank's place."""
        return hashlib.sha256(json.dumps([self.tokens, self.blank]).encode()).hexdigest()

    @cached_property
    def spellings(self) -> tuple[str, ...]:
        """The text that each id adds to a transcript, with a space for a word boundary."""
        return tuple(
            "" if index == self.blank else _spell(token) for index, token in enumerate(self.tokens)
        )

    @cached_property
    def alphabet(self) -> frozenset[str]:
        """Every character that can be part of a word, but for those that only bytes spell."""
        pairs = zip(self.tokens, self.spellings, strict=True)
        pieces = (spelling for token, spelling in pairs if not _BYTE.search(token))
        return frozenset("".join(pieces)) - {" "}

    @cached_property
    def is_byte_level(self) -> bool:
        """Whether tokens may begin or end within a character, as Whisper's do."""
        return any(_BYTE.search(token) and not _BYTE.fullmatch(token) for token in self.tokens)

    @cached_property
    def letter_case(self) -> LetterCase:
        """Whether the model writes only capitals, only small letters, or both."""
        upper = any(letter.isupper() for letter in self.alphabet)
        lower = any(letter.islower() for letter in self.alphabet)
        if upper == lower:
            return "mixed"
        return "upper" if upper else "lower"

    def fold(self, text: str) -> str:
        """Put text in the letter case that the model writes."""
        return in_case(text, self.letter_case)

    def text(self, tokens: Sequence[int]) -> str:
        """Spell out token ids, with single spaces between words."""
        spellings = self.spellings
        return " ".join(join_bytes("".join([spellings[token] for token in tokens])).split())
