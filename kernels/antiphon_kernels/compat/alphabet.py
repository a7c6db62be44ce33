"""A model's labels as pyctcdecode reads them, and the `Vocabulary` that the search gets."""

import json
import re
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from typing import Self

from antiphon_kernels.compat.checks import check_flag, check_strings
from antiphon_kernels.errors import DecodeError
from antiphon_kernels.vocabulary import Vocabulary

# transformers imports these three.
UNK_TOKEN = "⁇"
UNK_TOKEN_PTN = re.compile(r"(?i)[\[<]unk[\]>]\Z")
BLANK_TOKEN_PTN = re.compile(r"(?i)[\[<]pad[\]>]\Z")

_WORD_START, _CONTINUATION = "▁", "##"
_BRACKETED = re.compile(r"[\[<].+[\]>]\Z")
_MARKER_LETTER = "\ue000"  # what the search sees of a label like <s>: a letter of no word


class Alphabet:
    """Labels in which "" is the blank, and words are parted by " " or, if `is_bpe`, by "▁"."""

    def __init__(self, labels: Iterable[str], is_bpe: bool) -> None:
        self._labels, self.is_bpe = check_strings("labels", labels), check_flag("is_bpe", is_bpe)
        if self._labels.count("") != 1 or len(self._labels) < 2:
            raise DecodeError(
                "labels must hold exactly one blank, as '', '<pad>' or '[PAD]', and something "
                f"else; these {len(self._labels)} hold {self._labels.count('')} blanks"
            )

    @classmethod
    def build_alphabet(cls, labels: Iterable[str]) -> Self:
        """From a tokenizer's labels, in the order of their ids. A missing blank comes last."""
        given = check_strings("labels", labels)
        if repeated := [label for label, count in Counter(given).items() if count > 1]:
            raise DecodeError(f"labels holds {repeated[0]!r} more than once")
        is_word_piece = any(label.startswith(_CONTINUATION) for label in given)
        is_bpe = is_word_piece or any(label.startswith(_WORD_START) for label in given)
        if is_bpe and any(" " in label for label in given):
            raise DecodeError("labels marks words both with spaces and with '▁' or '##'")

        unknown = _WORD_START + UNK_TOKEN + _WORD_START if is_bpe else UNK_TOKEN
        names = {label: "" for label in given if BLANK_TOKEN_PTN.match(label)}
        names |= {label: unknown for label in given if UNK_TOKEN_PTN.match(label)}
        if is_word_piece:
            names = {label: _as_sentencepiece(label) for label in given} | names
        if not is_bpe and " " not in given:
            names["|"] = " "
        if not is_bpe and "" not in given and "" not in names.values():
            names["_"] = ""
        renamed = [names.get(label, label) for label in given]
        return cls(renamed if "" in renamed else [*renamed, ""], is_bpe)

    @property
    def labels(self) -> list[str]:
        return list(self._labels)

    @cached_property
    def pieces(self) -> tuple[str, ...]:
        """The text that each label adds to a transcript, with a space for a word boundary."""
        boundary = re.compile(rf"\s|{_WORD_START}" if self.is_bpe else r"\s")
        return tuple(boundary.sub(" ", label) for label in self._labels)

    @cached_property
    def vocab(self) -> Vocabulary:
        """Every label but the blank spells something, so that none is free to the LM."""
        tokens = [
            _MARKER_LETTER if _BRACKETED.match(piece) else re.sub("[|▁]", _MARKER_LETTER, piece)
            for piece in self.pieces
        ]
        return Vocabulary(tokens, self._labels.index(""))

    def dumps(self) -> str:
        return json.dumps({"labels": self._labels, "is_bpe": self.is_bpe})

    @classmethod
    def loads(cls, s: str) -> Self:
        fields = json.loads(s)
        if not isinstance(fields, dict) or fields.keys() != {"labels", "is_bpe"}:
            raise DecodeError("an alphabet is a JSON object with the keys labels and is_bpe")
        return cls(**fields)


def _as_sentencepiece(label: str) -> str:
    """WordPiece marks what goes on with a word, and SentencePiece what starts one."""
    if label.startswith(_CONTINUATION):
        return label[len(_CONTINUATION) :]
    unmarked = not label or label.startswith(_WORD_START) or _BRACKETED.match(label)
    return label if unmarked else _WORD_START + label
