"""MOSS's dialect, in which thoughts, commands, results and the answer make up one turn."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from antiphon.chat.plugins.dialects.base import Dialect, FinishedRound, RoundRequest
from antiphon.chat.plugins.dialects.section_parser import Section, SectionParser
from antiphon.chat.plugins.plugin import escape_markers
from antiphon.chat.prompts.builder import PromptExtras
from antiphon.chat.prompts.control_tokens import EscapedText
from antiphon.chat.templates.system_prompts import find_system_prompt
from antiphon.chat.types import Message, PluginStep

_ANSWER = "<|MOSS|>:"
_SECTIONS = {
    "<|Inner Thoughts|>:": Section.THOUGHT,
    "<eot>": Section.UNMARKED,
    "<|Commands|>:": Section.ACTION,
    "<|Results|>:": Section.RESULT,
    _ANSWER: Section.ANSWER,
}
_STOPS = ("<eoc>", "<eom>")
_MARKERS = (*(marker.removesuffix(":") for marker in _SECTIONS), *_STOPS, "<eor>")
_NO_COMMANDS = "<|Inner Thoughts|>: None<eot>\n<|Commands|>: None<eoc>\n<|Results|>:\n<eor>\n"
_CAPABILITIES = {"search": "Web search", "calculate": "Calculator", "solve": "Equation solver"}
_COMMAND = re.compile(r"""(\w+)\(\s*(?:(".*?"|'.*?'|\{.*?\})\s*)?\)""", re.DOTALL)


class MossParser(SectionParser):
    markers = _SECTIONS

    def find_calls(self) -> list[tuple[str, str]]:
        return _COMMAND.findall(self.texts.get(Section.ACTION, ""))


class MossDialect(Dialect):
    def next_round(self, rounds: Sequence[FinishedRound], *, last: bool) -> RoundRequest:
        system, messages = self.split_system()
        messages = (Message("system", self._system_prompt(system)), *map(self._framed, messages))
        begun = "".join(text for done in rounds for text in self._round(done))
        if last:
            begun = (begun or _NO_COMMANDS) + _ANSWER
        return RoundRequest(
            replace(self.request, messages=messages),
            PromptExtras(begun, _STOPS, _MARKERS),
            MossParser(self.plugins, Section.ANSWER if last else Section.UNMARKED),
        )

    def _system_prompt(self, given: str) -> str:
        """Whatever it said of the plugins gives way to what is so."""
        text = given or find_system_prompt("moss_sft", self.builder.renderer.bot_name)
        titles = _CAPABILITIES | {
            name: plugin.tool.description.splitlines()[0].rstrip(".")
            for name, plugin in self.plugins.items()
            if name not in _CAPABILITIES
        }
        lines = text.splitlines()
        for name, title in titles.items():
            state = "disabled."
            if plugin := self.plugins.get(name):
                state = f"enabled. API: {name.capitalize()}({', '.join(plugin.parameters)})"
            places = (at for at, line in enumerate(lines) if line.startswith(f"- {title}:"))
            at = next(places, len(lines))
            lines[at : at + 1] = [f"- {title}: {state}"]
        return "\n".join(lines)

    def _framed(self, message: Message) -> Message:
        if message.role != "assistant":
            return message
        text = self.builder.escape_answer(message.content, ())
        return replace(message, content=EscapedText(f"{_NO_COMMANDS}{_ANSWER} {text}<eom>"))

    def _round(self, done: FinishedRound) -> Iterator[str]:
        commands = done.written.partition("<|Results|>:")[0].rstrip()
        yield f"{self.builder.escape_answer(commands, _MARKERS)}<eoc>\n<|Results|>:\n"
        for step in done.steps:
            yield self.builder.renderer.controls.escape(escape_markers(self._result(step)))
        yield "<eor>\n"

    def _result(self, step: PluginStep) -> str:
        argument = ", ".join(map(str, json.loads(step.arguments).values()))
        result = step.result if step.name in self.plugins else None
        gap = "\n" if step.name in ("solve", "search") else " "
        return f'{step.name.capitalize()}("{argument}") =>{gap}{result}\n'
