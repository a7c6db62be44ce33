"""Plugins as tools, in the model's own format for calls."""

from collections.abc import Sequence
from dataclasses import replace

from antiphon.chat.plugins.dialects.base import LAST_ROUND, Dialect, FinishedRound, RoundRequest
from antiphon.chat.plugins.plugin import escape_markers
from antiphon.chat.prompts.builder import PromptExtras
from antiphon.chat.tools.call_parser import ToolCallParser
from antiphon.chat.types import Message


class NativeDialect(Dialect):
    def next_round(self, rounds: Sequence[FinishedRound], *, last: bool) -> RoundRequest:
        messages = list(self.request.messages)
        for done in rounds:
            messages.append(Message("assistant", done.content, tool_calls=tuple(done.calls)))
            messages += (
                Message("tool", escape_markers(step.result), tool_call_id=call.id)
                for call, step in zip(done.calls, done.steps, strict=True)
            )
        if not last:
            tools = self.request.tools + tuple(plugin.tool for plugin in self.plugins.values())
            return RoundRequest(replace(self.request, messages=tuple(messages), tools=tools))
        if rounds:
            messages[-1] = replace(messages[-1], content=f"{messages[-1].content}\n{LAST_ROUND}")
        request = replace(self.request, messages=tuple(messages))
        if request.tools:
            return RoundRequest(request)
        # The model may call again regardless, and that is not to end up in the content.
        tool_format = self.builder.renderer.tool_format
        parser = ToolCallParser(tool_format, self.plugins)
        return RoundRequest(request, PromptExtras(markers=tool_format.markers), parser)
