"""Finds the words in a document: the cues of subtitles, or the text of JSON Lines."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain

from antiphon_kernels.errors import TextError

_OPENING = 1 << 16  # characters that say what a document is
_BLOCK = 1 << 20
_MARKUP = {
    "an RTF document": r"\{\\rtf",
    "a PDF document": r"%PDF-",
    "an HTML page": r"(?:<\?xml[^>]*>\s*)?<(?:!doctype html|html)\b",
    "an XML document": r"<\?xml|<tt\b",
    "a LaTeX document": r"(?:%.*\n\s*)*\\documentclass",
    "a PostScript document": r"%!PS",
    "a SubStation Alpha file": r"\[Script Info\]",
    "a SAMI file": r"<sami>",
}
_STAMP = r"(?:\d+:)?\d\d?:\d\d[.,]\d{1,3}"
# The times of a cue in SRT, WebVTT or SBV, with its settings; or in brackets, before its text.
_TIMING = re.compile(
    rf"^[ \t\ufeff]*(?:{_STAMP}(?: *--> *|,){_STAMP}.*|\[{_STAMP} *--> *{_STAMP}\])", re.MULTILINE
)
_WORD_TIMING = re.compile(rf"<{_STAMP}>")
_NOT_SAID = re.compile(
    r"<[^<>]{1,200}>|\{\\[^{}]{1,200}\}|\[[^\[\]]{1,200}\]|^(?:- |>>|(?:&gt;){2})"
)
_SENTENCE_END = re.compile(r"[.?!…。！？][\"'”’)]?\s*$", re.MULTILINE)
# A comment, or the fence of a block that was copied from Markdown.
AROUND_JSON = re.compile(r"^[ \t]*(?://|# |```).*", re.MULTILINE)
_JSON = re.compile(r'\s*(?:\[\s*)?\{\s*"|\s*\[\s*"[^"\n]*"\s*[,\]]')
_TEXT_FIELDS = ("text", "transcript", "transcription", "sentence", "content")


def markup_name(opening: str) -> str | None:
    """What a document that begins so is, if its words cannot be told from its markup here."""
    start = opening[:_OPENING].lstrip()
    return next((name for name, form in _MARKUP.items() if re.match(form, start, re.I)), None)


def plain_text(blocks: Iterator[str]) -> Iterator[str]:
    """Blocks of a document's words alone. Raises `TextError`, which names the line."""
    first = next(blocks, "")
    opening, blocks = first[:_OPENING], chain([first], blocks)
    if _JSON.match(AROUND_JSON.sub("", opening)):
        return _in_blocks(_json_texts(_lines(blocks)))
    if opening.lstrip().startswith("WEBVTT") or _TIMING.search(opening.lstrip()[:200]):
        return _in_blocks(_subtitle_texts(_lines(blocks), opening))
    return blocks


def _lines(blocks: Iterable[str]) -> Iterator[str]:
    unfinished: list[str] = []
    for block in blocks:
        *lines, rest = block.split("\n")
        for line in lines:
            yield "".join([*unfinished, line]).strip().lstrip("\ufeff")
            unfinished.clear()
        unfinished.append(rest)
    yield "".join(unfinished).strip()


def _in_blocks(texts: Iterable[str]) -> Iterator[str]:
    block, size = [], 0
    for text in texts:
        block.append(text)
        if (size := size + len(text)) > _BLOCK:
            yield "".join(block)
            block, size = [], 0
    yield "".join(block) + "\n"


def _json_texts(lines: Iterable[str]) -> Iterator[str]:
    for number, line in enumerate(lines, 1):
        try:
            value = json.loads(line) if line and not AROUND_JSON.match(line) else []
        except (ValueError, RecursionError):
            raise TextError(
                f"line {number} is not a whole JSON value. Give JSON Lines, with an object such "
                'as {"text": "..."} on each line, or plain text'
            ) from None
        for row in value if isinstance(value, list) else [value]:
            text = row
            if isinstance(row, dict):
                fields = {key.strip().lower(): each for key, each in row.items()}
                text = next((fields[name] for name in _TEXT_FIELDS if name in fields), None)
            if not isinstance(text, str):
                raise TextError(f'line {number} of these JSON Lines has no string named "text"')
            yield text.encode(errors="replace").decode() + "\n"  # JSON may hold lone surrogates


def _subtitle_texts(lines: Iterable[str], opening: str) -> Iterator[str]:
    """A sentence runs over cues if there is punctuation to end it."""
    is_punctuated = 10 * len(_SENTENCE_END.findall(opening)) >= len(_TIMING.findall(opening))
    rolls = _WORD_TIMING.search(opening)  # such captions show each line again above the next
    shown: list[str] = []
    for cue in _cues(lines, is_vtt=opening.lstrip().startswith("WEBVTT")):
        said = [text for line in cue if (text := _NOT_SAID.sub("", line).strip())]
        text = " ".join(said[1:] if rolls and said[:1] == shown[-1:] else said)
        shown = said
        if text:
            yield text + (" " if is_punctuated and not _SENTENCE_END.search(text) else "\n")


def _cues(lines: Iterable[str], *, is_vtt: bool) -> Iterator[list[str]]:
    """The lines of each. WebVTT has notes, styles and names between its cues."""
    cue: list[str] = []
    in_cue = False
    for line in lines:
        if timing := _TIMING.match(line):
            is_numbered = in_cue and cue and cue[-1].isdecimal()
            yield cue[:-1] if is_numbered else cue
            cue, in_cue = [rest] if (rest := line[timing.end() :]) else [], True
        elif line and in_cue:
            cue.append(line)
        elif is_vtt and cue:
            in_cue = False
    yield cue
