"""Where a captioner would break a line or a subtitle. Lengths count characters."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from antiphon_kernels.text.punctuation import CLOSING_MARKS, ENDS_WITH_SENTENCE_MARK
from antiphon_kernels.text.scripts import UNSPACED_LETTER

_CLAUSE_END = re.compile(f"[,;:—–，、；：،][{CLOSING_MARKS}]*$")
_TITLE = re.compile(r"(Mrs?|Ms|Dr|Prof|St|\w)\.")
_OPENS_A_CLAUSE = re.compile(
    "and|but|or|because|so|that|which|who|when|while|where|if|although|until"
    "|und|aber|oder|weil|dass|et|mais|ou|que|qui|y|pero|porque|mas|ma|che|maar"
)
_PREPOSITION = re.compile("to|in|on|of|for|with|at|from|by|about|into|as|than")
_LEANS_FORWARD = re.compile(
    "the|a|an|my|our|your|their|his|its|i|we|very"
    "|der|die|das|ein|eine|le|la|les|un|une|el|los|una|il|de|het"
)
# No line starts with the first, or ends with the second, in Japanese, Chinese or Thai.
_NO_START = frozenset("ーぁぃぅぇぉっゃゅょァィゥェォッャュョ々的了ะาำๆ")
_NO_END = frozenset("เแโใไເແໂໃໄ")
_PARTICLES = frozenset("はがをにでともへて")
_FORBIDDEN = -5.0
_BALANCE = 1.5  # what a break at the very edge loses against one in the middle


class Piece(NamedTuple):
    """Text that no line break parts."""

    text: str
    start: float
    end: float
    joined: bool  # no space comes before it


def break_quality(before: Piece, after: Piece) -> float:
    """1 between sentences, 0 between any two words, and less between words that go together."""
    if after.joined and not _may_break(before.text[-1], after.text[0]):
        return _FORBIDDEN
    if ENDS_WITH_SENTENCE_MARK.search(before.text):
        return -0.5 if _TITLE.fullmatch(before.text) else 1.0
    if _CLAUSE_END.search(before.text):
        return 0.6
    if after.joined:
        return _unspaced_quality(before.text[-1], after.text[0])
    if UNSPACED_LETTER.match(before.text[-1]) and UNSPACED_LETTER.match(after.text):
        return 0.6  # a space there sets off a clause
    last, first = before.text.lower(), after.text.lower()
    if any(each.fullmatch(last) for each in (_LEANS_FORWARD, _PREPOSITION, _OPENS_A_CLAUSE)):
        return -0.4
    return 0.3 if _OPENS_A_CLAUSE.fullmatch(first) else 0.15 * bool(_PREPOSITION.fullmatch(first))


def best_break(pieces: Sequence[Piece], places: range, share: float, pauses: float = 0) -> int:
    """How many pieces come before it. `share` of the text should, and a pause counts if asked."""
    ends = _ends(pieces)

    def merit(place: int) -> float:
        before, after = pieces[place - 1], pieces[place]
        imbalance = abs(ends[place - 1] / ends[-1] - share)
        pause = min(after.start - before.end, 1.0)
        return break_quality(before, after) + pauses * pause - _BALANCE * imbalance

    return max(places, key=merit)


def wrap(pieces: Sequence[Piece], width: int, most: int) -> list[str] | None:
    """As few lines as will do, or None if that is more than `most`."""
    starts = _fullest_lines(pieces, width, most)
    if starts is None:
        return None
    if len(starts) == 1:
        return [_text(pieces)]
    longest = sum(end <= width for end in _ends(pieces))
    cut = best_break(pieces, range(starts[1], max(longest, starts[1]) + 1), 1 / len(starts))
    return [_text(pieces[:cut]), *(wrap(pieces[cut:], width, most) or ())]


def fitted(piece: Piece, width: int, seconds: float) -> Iterator[Piece]:
    """Divide what is too wide or too long, at its spaces or in a script that has none."""
    text, start, end, joined = piece
    fits = len(text) <= width and end - start <= seconds
    middle = len(text) // 2
    places = [] if fits else [at for at in range(1, len(text)) if _is_divisible(text, at)]
    if not places:
        yield piece
        return

    def halves(at: int, reach: int) -> tuple[Piece, Piece]:
        time = start + (end - start) * at / len(text)
        before, after = text[max(0, at - reach) : at], text[at : at + reach].lstrip()
        return Piece(before, start, time, joined), Piece(after, time, end, text[at] != " ")

    near = sorted(places, key=lambda at: abs(at - middle))[:8]
    cut = max(near, key=lambda at: break_quality(*halves(at, 2)) - abs(at - middle) / len(text))
    for half in halves(cut, len(text)):
        yield from fitted(half, width, seconds)


def _is_divisible(text: str, at: int) -> bool:
    before, after = text[at - 1], text[at]
    if " " in (before, after):
        return after == " "
    is_unspaced = UNSPACED_LETTER.match(before) or UNSPACED_LETTER.match(after)
    return bool(is_unspaced) and _may_break(before, after)


def _may_break(before: str, after: str) -> bool:
    kinds = unicodedata.category(before), unicodedata.category(after)
    is_closing = kinds[1][0] in "PM" and kinds[1] not in ("Ps", "Pi")
    return not (is_closing or kinds[0] in ("Ps", "Pi") or after in _NO_START or before in _NO_END)


def _unspaced_quality(before: str, after: str) -> float:
    """Japanese words end in hiragana, and a Thai syllable starts with any vowel written first."""
    scripts = [unicodedata.name(each, "?").split()[0].split("-")[0] for each in (before, after)]
    if scripts[1] == "HIRAGANA" or scripts == ["KATAKANA", "KATAKANA"]:
        return -0.4
    return 0.3 if before in _PARTICLES or after in _NO_END else 0.1 * (scripts[0] != scripts[1])


def _fullest_lines(pieces: Sequence[Piece], width: int, most: int) -> list[int] | None:
    """Where lines start if they are filled from the last. A piece that is too wide has its own."""
    starts, length = [len(pieces) - 1], len(pieces[-1].text)
    for at in range(len(pieces) - 2, -1, -1):
        length += len(pieces[at].text) + (not pieces[at + 1].joined)
        if length > width:
            if len(starts) == most:
                return None
            starts.append(at)
            length = len(pieces[at].text)
        starts[-1] = at
    return starts[::-1]


def _ends(pieces: Sequence[Piece]) -> list[int]:
    lengths = (len(each.text) + (at > 0 and not each.joined) for at, each in enumerate(pieces))
    return list(accumulate(lengths))


def _text(pieces: Sequence[Piece]) -> str:
    return "".join(" " * (not piece.joined) + piece.text for piece in pieces).lstrip()
