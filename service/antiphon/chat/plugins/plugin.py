"""One plugin, and what it takes to run it safely."""

import asyncio
import json
import logging
import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

from antiphon.chat.types import PluginStep, Tool, ToolCall

log = logging.getLogger(__name__)

LONGEST_RESULT = 2000  # characters

# Markers that are plain text to many tokenizers, so that escaping cannot guard them.
_MARKER_START = re.compile(r"<(?=[|｜]\w[\w ]*[|｜]>|/?(?:eo[a-z]|tool_\w+)>)|\[(?=/?INST\])")


class PluginError(Exception):
    """A failure that is the model's to read, and nothing for the log."""


@dataclass(frozen=True)
class Plugin:
    tool: Tool
    run: Callable[[dict[str, Any]], Awaitable[str]]

    @property
    def parameters(self) -> list[str]:
        return list((self.tool.parameters or {}).get("properties", ()))


async def run_call(call: ToolCall, plugins: Mapping[str, Plugin], seconds: float) -> PluginStep:
    """Whatever goes wrong becomes the result."""
    deadline = asyncio.timeout(seconds)
    try:
        if call.name not in plugins:
            known = ", ".join(plugins) or "none"
            raise PluginError(f"there is no plugin {call.name}. There are: {known}")
        async with deadline:
            result = await plugins[call.name].run(_arguments(call))
        return PluginStep(call.name, call.arguments, _tidy(result))
    except PluginError as error:
        cause = str(error)
    except (Exception, SystemExit) as error:
        if deadline.expired():
            cause = f"no result within {seconds:g} seconds"
        else:
            cause = f"{type(error).__name__}: {error}"
        # The error's text may quote the conversation, which the log never does.
        log.warning("The plugin %s failed with %s.", call.name, type(error).__name__)
    return PluginStep(call.name, call.arguments, _tidy(f"Error: {cause}"), failed=True)


def escape_markers(result: str) -> str:
    """A result to put in a prompt: a space in each marker keeps it from posing as a turn."""
    return _MARKER_START.sub(r"\g<0> ", result)


def _arguments(call: ToolCall) -> dict[str, Any]:
    try:
        arguments = json.loads(call.arguments, strict=False)
    except (ValueError, RecursionError):
        arguments = None
    if not isinstance(arguments, dict):
        raise PluginError("the arguments must be a JSON object")
    return arguments


def _tidy(result: str) -> str:
    cut = result if len(result) <= LONGEST_RESULT else f"{result[:LONGEST_RESULT]}..."
    return cut.encode(errors="replace").decode()
