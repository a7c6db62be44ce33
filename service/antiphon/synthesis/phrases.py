"""Cuts text, as it arrives, into phrases that can be spoken on their own."""

import re

LONGEST_PHRASE = 240  # characters

_LONGEST_OPENING = 80  # the listener waits for the first phrase, and for no other
_CLOSERS = r"""["'”’»)\]*_」』]*"""
# Not after an initial, a title, or the number of a list's item.
_NOT_AN_END = (
    r"(?<!\b[A-HJ-Z])(?<!\b[DMSJ]r)(?<!\b[MS][st])(?<!\bMrs)(?<!\bProf)(?<!\bvs)(?<!\.\w)(?<!^\d)"
)
_LINE_END = r"\S[ \t\r]*\n(?=[ \t]*[^ \ta-zß-ÿа-я])"  # before a small letter, it was only wrapped
_SENTENCE_END = re.compile(
    rf"(?:{_NOT_AN_END}\.|[!?…؟।]){_CLOSERS}\s|[。！？]{_CLOSERS}|{_LINE_END}", re.MULTILINE
)
_CLAUSE_END = re.compile(rf"[,;:،]{_CLOSERS}\s|\s[-–—]\s|[，、；：]")
_SPACE = re.compile(r"\s")


class PhraseSplitter:
    """Fed pieces of text, then flushed. The phrases join to the text."""

    def __init__(self, *, hurried: bool = False) -> None:
        """With `hurried`, the first phrase ends at the first clause."""
        self._held = ""
        self._is_hurried = hurried

    def feed(self, text: str) -> list[str]:
        self._held += text
        phrases = []
        while cut := self._cut():
            phrases.append(self._held[:cut])
            self._held, self._is_hurried = self._held[cut:], False
        return phrases

    def flush(self) -> list[str]:
        rest, self._held = self._held, ""
        return [rest] if rest else []

    def _cut(self) -> int | None:
        most = _LONGEST_OPENING if self._is_hurried else LONGEST_PHRASE
        endings = (_SENTENCE_END, _CLAUSE_END) if self._is_hurried else (_SENTENCE_END,)
        if ends := [end.end() for each in endings if (end := each.search(self._held, 0, most))]:
            return min(ends)
        if len(self._held) <= most:
            return None
        for pattern in (_CLAUSE_END, _SPACE):
            if ends := [end.end() for end in pattern.finditer(self._held, most // 4, most)]:
                return ends[-1]
        return most


def split_phrases(text: str) -> list[str]:
    splitter = PhraseSplitter()
    return splitter.feed(text) + splitter.flush()
