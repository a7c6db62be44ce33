"""Keeps a model's thinking apart from its answer."""

from enum import Enum, auto

from antiphon.chat.parsing.output_parser import ParsedText
from antiphon.chat.parsing.stop_strings import start_of_partial

OPEN_TAG, CLOSE_TAG = THINK_TAGS = ("<think>", "</think>")


class Phase(Enum):
    UNDECIDED = auto()  # the answer may yet open with the tag
    THINKING = auto()
    ANSWERING = auto()


class ReasoningParser:
    """Thinking counts only at the start of an answer. White space around the tags is dropped."""

    def __init__(self, phase: Phase) -> None:
        self._phase = phase
        self._held = ""
        self._after_tag = phase is Phase.THINKING

    def feed(self, piece: str) -> ParsedText:
        self._held += piece
        if self._phase is Phase.UNDECIDED:
            self._decide()
        reasoning = self._take_reasoning() if self._phase is Phase.THINKING else ""
        content = self._take_content() if self._phase is Phase.ANSWERING else ""
        return ParsedText(content, reasoning)

    def flush(self) -> ParsedText:
        held, self._held = self._held, ""
        if self._phase is Phase.THINKING:
            return ParsedText(reasoning=held.rstrip())
        return ParsedText(content=held)

    def _decide(self) -> None:
        opening = self._held.lstrip()
        if opening.startswith(OPEN_TAG):
            self._pass_tag(Phase.THINKING, rest=opening.removeprefix(OPEN_TAG))
        elif not OPEN_TAG.startswith(opening):
            self._phase = Phase.ANSWERING

    def _take_reasoning(self) -> str:
        self._skip_space_after_tag()
        thought, closed, rest = self._held.partition(CLOSE_TAG)
        if closed:
            self._pass_tag(Phase.ANSWERING, rest)
            return thought.rstrip()
        safe = thought[: start_of_partial(thought, CLOSE_TAG)].rstrip()
        self._held = thought[len(safe) :]
        return safe

    def _take_content(self) -> str:
        self._skip_space_after_tag()
        content, self._held = self._held, ""
        return content

    def _pass_tag(self, phase: Phase, rest: str) -> None:
        self._phase, self._held, self._after_tag = phase, rest, True

    def _skip_space_after_tag(self) -> None:
        if self._after_tag:
            self._held = self._held.lstrip()
            self._after_tag = not self._held
