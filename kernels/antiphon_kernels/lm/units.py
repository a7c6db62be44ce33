"""Tells a word-level model from a token-level one, and matches the latter to a vocabulary."""

from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.errors import LmError
from antiphon_kernels.lm.ngrams import MARKERS
from antiphon_kernels.vocabulary import WORD_MARKS, LetterCase, Vocabulary

Unit = Literal["word", "token"]

_NEMO_OFFSET = 100  # NeMo spells token i as chr(i + 100)
_MIN_MATCHED = 0.9
_SPACE_NAMES = ("<space>", "<sp>", "<spc>", "_")


class VocabularyNeeded(LmError):
    """A token-level model was opened without the vocabulary that gives its tokens ids."""

    def __init__(self, name: str) -> None:
        super().__init__(f"{name}: this LM is token-level, and needs its speech model's vocabulary")


def check_unit(unit: str | None) -> None:
    if unit not in (None, *get_args(Unit)):
        raise LmError(f"the unit must be 'word' or 'token', not {unit!r}")


def token_names(vocab: Vocabulary) -> list[str]:
    """How an ARPA file spells each token: as itself, unless it holds a space."""
    return [token.replace(" ", "▁") for token in vocab.tokens]


def match_tokens(
    words: Sequence[str], vocab: Vocabulary | None, unit: Unit | None, name: str
) -> NDArray[np.int32] | None:
    """Each word's token id (-1 for none) if the model is token-level; None if it is word-level."""
    if unit == "word":
        return None
    entries = words[len(MARKERS) :]
    must_be_tokens = unit == "token" or _look_like_tokens(entries)
    if vocab is None:
        if must_be_tokens:
            raise VocabularyNeeded(name)
        return None

    ids = _match(entries, vocab)
    matched = [index for index in ids if index >= 0]
    if len(matched) < _MIN_MATCHED * len(entries):
        if must_be_tokens:
            unmatched = [entry for entry, index in zip(entries, ids, strict=False) if index < 0]
            hint = "" if unit is None else "; if it holds words, its unit is 'word'"
            raise LmError(
                f"{name}: this is not an LM over this speech model's tokens: only "
                f"{len(matched):,} of its {len(entries):,} entries are among them (not "
                f"{', '.join(map(repr, unmatched[:3]))}){hint}"
            )
        return None
    # A few short words can all be tokens by chance, but then no word boundary is among them.
    boundaries = {index for index, spelling in enumerate(vocab.spellings) if " " in spelling}
    if must_be_tokens or not boundaries or boundaries.intersection(matched):
        return np.array([-1] * len(MARKERS) + ids, np.int32)
    return None


def is_over_tokens(words: Sequence[str], vocab: Vocabulary | None, unit: Unit | None) -> bool:
    """Whether the model is token-level, be it for this vocabulary or another."""
    try:
        return match_tokens(words, vocab, unit, "") is not None
    except LmError:
        return True


def _look_like_tokens(entries: Sequence[str]) -> bool:
    """Whether these are plainly characters, NeMo's codes or word pieces, whatever the model."""
    sample = entries[:5000]
    if sum(entry.startswith("▁") for entry in sample) > 0.1 * len(sample):
        return True
    longer = [entry for entry in sample if len(entry) > 1 and not entry.startswith("<")]
    # 26 letters alone may be the words of a spelling task.
    return not longer and (len(sample) > 40 or "|" in sample or not "".join(sample).isprintable())


def _match(entries: Sequence[str], vocab: Vocabulary) -> list[int]:
    """Token ids under the spelling that fits best. Stops early where there are far too many."""
    entries = entries[: 2 * len(vocab) + 10]
    usable = [(name, i) for i, name in enumerate(token_names(vocab)) if i != vocab.blank][::-1]
    exact = dict(usable)
    ids = [exact.get(entry, -1) for entry in entries]
    if -1 not in ids:
        return ids

    codes = {chr(index + _NEMO_OFFSET): index for _, index in usable}
    if all(entry in codes for entry in entries):
        return [codes[entry] for entry in entries]

    loose = {name.translate(WORD_MARKS): index for name, index in usable}
    taken = set(ids)
    for place, entry in enumerate(entries):
        if ids[place] < 0:
            spelling = " " if entry.lower() in _SPACE_NAMES else entry.translate(WORD_MARKS)
            index = loose.get(vocab.fold(spelling), -1)
            ids[place] = -1 if index in taken else index
            taken.add(index)
    return ids


def letter_case(words: Sequence[str], log_probs: NDArray[np.float32]) -> LetterCase:
    """The case of a model's words, by their weight: a few tags like [NOISE] do not count."""
    weights = np.exp(np.nan_to_num(log_probs, nan=-np.inf).clip(max=0).astype(np.float64))
    upper = lower = total = 0.0
    for index in np.argsort(-weights)[:2000].tolist():
        word = words[index]
        if word[:1] not in "<[" and word.upper() != word.lower():
            upper += weights[index] * word.isupper()
            lower += weights[index] * word.islower()
            total += weights[index]
    if max(upper, lower) <= 0.99 * total:
        return "mixed"
    return "upper" if upper > lower else "lower"
