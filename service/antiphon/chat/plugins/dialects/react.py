"""ReAct as Lagent ran it: each action is an answer, and its result a system message."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace

from antiphon.chat.plugins.dialects.base import LAST_ROUND, Dialect, FinishedRound, RoundRequest
from antiphon.chat.plugins.dialects.section_parser import Section, SectionParser
from antiphon.chat.plugins.plugin import escape_markers
from antiphon.chat.prompts.builder import PromptExtras
from antiphon.chat.types import Message

_FINAL = "Final Answer:"
_SECTIONS = {
    "Thought:": Section.THOUGHT,
    "Action:": Section.ACTION,
    "Action Input:": Section.INPUT,
    "Response:": Section.RESULT,
    _FINAL: Section.ANSWER,
}
_MARKER = re.compile("|".join(_SECTIONS))

INSTRUCTIONS = """\
You have these tools:
{tool_description}
To use one, reply in this form, and stop:
Thought: what you need, and why
Action: the tool's name, one of {action_names}
Action Input: its arguments, as a dict
Its result comes back as:
Response: the result
Once you know the answer, or if you need no tool, reply in this form:
Thought: how you know
Final Answer: your answer"""
_NO_ACTION = "Error: reply with an action and its input, or with the final answer."


class ReactParser(SectionParser):
    markers = _SECTIONS

    def find_calls(self) -> list[tuple[str, str]]:
        name = self.texts.get(Section.ACTION, "").partition("\n")[0].strip(" `'\"[].")
        argument = self.texts.get(Section.INPUT, "").removeprefix("```json").strip("` \n")
        return [(name, argument)] if name else []


class ReactDialect(Dialect):
    def next_round(self, rounds: Sequence[FinishedRound], *, last: bool) -> RoundRequest:
        supports = self.builder.renderer.supports
        system, earlier = self.split_system()
        messages = [*map(_framed, earlier)]
        instructions = self._instructions(system)
        if supports.system:
            messages.insert(0, Message("system", instructions))
        else:
            messages[0] = _prefixed(messages[0], f"{instructions}\n\n")
        for done in rounds:
            result = done.steps[-1].result if done.steps else _NO_ACTION
            response = f"Response:{_as_text(result)}\n"
            response += LAST_ROUND if last and done is rounds[-1] else ""
            messages += [
                Message("assistant", done.written.partition("Response:")[0].rstrip()),
                Message("system" if supports.late_system else "user", response),
            ]
        return RoundRequest(
            replace(self.request, messages=tuple(messages)),
            PromptExtras(_FINAL if last else ""),
            ReactParser(self.plugins, Section.ANSWER if last else Section.UNMARKED),
        )

    def _instructions(self, system: str) -> str:
        """A system prompt that has a place for the tools replaces the built-in one."""
        text = system if "{tool_description}" in system else f"{system}\n\n{INSTRUCTIONS}".lstrip()
        tools = (plugin.tool for plugin in self.plugins.values())
        listing = "\n".join(
            f"{tool.name}: {tool.description} "
            f"Arguments: {json.dumps((tool.parameters or {})['properties'], ensure_ascii=False)}"
            for tool in tools
        )
        names = ", ".join(self.plugins)
        return text.replace("{action_names}", names).replace("{tool_description}", listing)


def _as_text(result: str) -> str:
    return _MARKER.sub(lambda found: found[0].replace(":", " :"), escape_markers(result))


def _framed(message: Message) -> Message:
    return _prefixed(message, f"{_FINAL} ") if message.role == "assistant" else message


def _prefixed(message: Message, text: str) -> Message:
    images = tuple(replace(image, at=image.at + len(text)) for image in message.images)
    return replace(message, content=text + message.content, images=images)
