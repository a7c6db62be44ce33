"""Finds out what a template can write, by trying it."""

from functools import cached_property
from typing import Any

from antiphon.chat.parsing.reasoning import OPEN_TAG
from antiphon.chat.templates.jinja import JinjaTemplate
from antiphon.chat.templates.loading import Template
from antiphon.chat.tokenizer import Tokenizer
from antiphon.chat.tools.prompting import tool_entry
from antiphon.chat.types import Tool
from antiphon.errors import InvalidRequest

_WORD = "xylophone"
_USER = {"role": "user", "content": "Hello"}
_ANSWER = {"role": "assistant", "content": "Hi"}
_SYSTEM = {"role": "system", "content": _WORD}


def thinking_variables(effort: str) -> dict[str, Any]:
    thinks = effort != "none"
    return {"enable_thinking": thinks, "thinking": thinks, "reasoning_effort": effort}


class TemplateFeatures:
    def __init__(self, template: Template, tokenizer: Tokenizer) -> None:
        self._template = template
        self._tokenizer = tokenizer

    @cached_property
    def system(self) -> bool:
        """A system message at the start."""
        if isinstance(self._template, JinjaTemplate):
            return _WORD in self._render([_SYSTEM, _USER])
        return self._template.system is not None

    @cached_property
    def late_system(self) -> bool:
        """A system message in its place after an answer."""
        if isinstance(self._template, JinjaTemplate):
            return _WORD in self._render([_USER, _ANSWER, _SYSTEM]).partition("Hello")[2]
        return self.system

    @cached_property
    def tools(self) -> bool:
        return _WORD in self._render([_USER], tools=[tool_entry(Tool(_WORD, "Plays."))])

    @cached_property
    def calls(self) -> bool:
        """An assistant's `tool_calls`."""
        function = {"name": "play", "arguments": {"instrument": _WORD}}
        call = {"id": "123456789", "type": "function", "function": function}
        calling = {**_ANSWER, "content": "", "tool_calls": [call]}
        return _WORD in self._render([_USER, calling], tools=[tool_entry(Tool("play", "Plays."))])

    @cached_property
    def strings(self) -> bool:
        """Content as a plain string."""
        return "Hello" in self._render([_USER])

    @cached_property
    def images(self) -> bool:
        """Content as a list of parts, with a placeholder for each image."""
        text = {"type": "text", "text": _WORD}
        plain = self._render([{"role": "user", "content": [text]}])
        shown = self._render([{"role": "user", "content": [{"type": "image"}, text]}])
        return _WORD in shown and "'type'" not in shown and shown.split() != plain.split()

    @cached_property
    def thinking(self) -> bool:
        """The model has a tag to think under, or its template has a switch for that."""
        off, on = (self._render([_USER], **thinking_variables(each)) for each in ("none", "high"))
        return off != on or OPEN_TAG in on or OPEN_TAG in self._tokenizer.added_ids

    def _render(self, messages: list[Any], **variables: Any) -> str:
        if not isinstance(self._template, JinjaTemplate):
            return ""
        try:
            return self._template.render(self._tokenizer, messages, variables)
        except InvalidRequest:
            return ""
