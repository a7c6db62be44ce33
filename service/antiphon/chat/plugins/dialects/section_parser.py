"""What MOSS and ReAct share: text in sections, and calls that are not JSON."""

import ast
import json
import warnings
from collections.abc import Iterable, Mapping
from enum import Enum, auto
from typing import Any

from antiphon.chat.parsing.output_parser import ParsedText, new_call_id
from antiphon.chat.parsing.stop_strings import split_at_marker
from antiphon.chat.plugins.plugin import Plugin
from antiphon.chat.types import ToolCallDelta

_OTHER_NAMES = {"calculator": "calculate", "solver": "solve", "googlesearch": "search"}
_LONGEST_LITERAL = 10_000


class Section(Enum):
    UNMARKED = auto()
    THOUGHT = auto()
    ACTION = auto()
    INPUT = auto()
    RESULT = auto()  # which is not the model's to write
    ANSWER = auto()


class SectionParser:
    """Thoughts become reasoning and the answer content. Once that has begun, nothing ends it.

    Text under no marker is a thought if a marker follows, and otherwise the answer.
    """

    markers: Mapping[str, Section]  # the section that each begins

    def __init__(self, plugins: Mapping[str, Plugin], first: Section) -> None:
        self._plugins = plugins
        self.section = first
        self.done = False
        self.texts: dict[Section, str] = {}  # the latest section of each kind
        self._held = ""
        self._has_thought = False

    def feed(self, piece: str) -> ParsedText:
        self._held += piece
        content = reasoning = ""
        while not self.done:
            if self.section is Section.ANSWER:
                text, marker, self._held = self._held, "", ""
            else:
                text, marker, self._held = split_at_marker(self._held, self.markers)
            read = self._add(text, ends=bool(marker))
            content, reasoning = content + read.content, reasoning + read.reasoning
            if not marker:
                break
            self.section = self.markers[marker]
            self.texts[self.section] = ""
            self.done = self.section is Section.RESULT
        return ParsedText(content, reasoning=reasoning)

    def flush(self, *, truncated: bool) -> ParsedText:
        read = self._add("" if truncated or self.done else self._held.rstrip(), ends=False)
        if self.texts.keys() <= {Section.UNMARKED} and self.section is Section.UNMARKED:
            self.section = Section.ANSWER
            return ParsedText(self.texts.get(Section.UNMARKED, ""))
        if truncated or self.section is Section.ANSWER:
            return read
        calls = (self._call(index, *call) for index, call in enumerate(self.find_calls()))
        return read._replace(calls=tuple(calls))

    def find_calls(self) -> Iterable[tuple[str, str]]:
        """The name and the argument of each call in `texts`."""
        raise NotImplementedError

    def _add(self, text: str, *, ends: bool) -> ParsedText:
        before = self.texts.get(self.section, "")
        text = text if before else text.lstrip()
        self.texts[self.section] = before + text
        if self.section is Section.ANSWER:
            return ParsedText(text)
        if self.section is Section.UNMARKED and ends:
            before, text = "", before + text
        elif self.section is not Section.THOUGHT:
            return ParsedText()
        gap = "\n\n" if text and self._has_thought and not before else ""
        self._has_thought |= bool(text)
        return ParsedText(reasoning=gap + text)

    def _call(self, index: int, name: str, argument: str) -> ToolCallDelta:
        known = {plugin.lower(): plugin for plugin in self._plugins}
        name = known.get(name.lower()) or _OTHER_NAMES.get(name.lower(), name.lower())
        parameters = self._plugins[name].parameters if name in self._plugins else ["input"]
        text = json.dumps(_arguments(argument, parameters), ensure_ascii=False, default=str)
        return ToolCallDelta(index, text.encode(errors="replace").decode(), new_call_id(), name)


def _arguments(text: str, parameters: list[str]) -> dict[str, Any]:
    """A dict, in JSON or in Python, or else the value of the first parameter."""
    value = _literal(text) if text.startswith(("{", '"', "'")) else None
    if not (isinstance(value, dict) and all(isinstance(key, str) for key in value)):
        return {name: value if isinstance(value, str) else text for name in parameters[:1]}
    if len(value) == len(parameters) == 1:  # a model may know it by another name
        return dict(zip(parameters, value.values(), strict=True))
    return value


def _literal(text: str) -> Any:
    """`literal_eval` only parses: it runs nothing, and refuses all but plain values."""
    for read in (json.loads, ast.literal_eval):
        try:
            with warnings.catch_warnings(action="ignore"):  # of unknown escapes
                value = read(text[:_LONGEST_LITERAL])
            json.dumps(value, default=str)
            return value
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            continue
    return None
