"""From a conversation's items to what the chat model is asked, or to a text to read out."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any

from antiphon_client.types import chat
from antiphon_client.types.conversation import (
    ConversationSession,
    FunctionCallItem,
    FunctionChoice,
    FunctionOutputItem,
    Item,
    MessageItem,
    ResponseSettings,
)
from antiphon_client.types.generation import StreamOptions

_SPOKEN_INSTRUCTIONS = "You are a voice assistant. Answer in a sentence or two of plain speech."
_GREETING = "Hello."  # stands in for the user, whom many templates need to speak first
_NO_OUTPUT_YET = "The function has not answered yet."

_UNCHANGED = r"(?:verbatim|word for word|exactly as (?:written|given|it is))"
# One sentence that says to read the input, and to change nothing. "Do not read it" is none.
_READ_THE_INPUT = re.compile(
    rf"(?:^|[.!?\n]\s*)(?:please |just |only )*(?:read|say|speak|repeat)\b[^.!?\n]{{0,40}}"
    rf"\b(?:text|message|input|it|this)\b[^.!?\n]{{0,40}}{_UNCHANGED}",
    re.IGNORECASE,
)
_SAY_EXACTLY = re.compile(r"\s*say exactly(?: the following| this)?:\s*(\S.*)", re.I | re.DOTALL)
_INSTRUCTIONS_SEARCHED = 1000  # characters


def text_to_read(settings: ResponseSettings, items: Sequence[Item]) -> str | None:
    """What a response is told to say just as it is, which takes no chat model."""
    if settings.input is None:
        return None
    if not items:
        found = _SAY_EXACTLY.fullmatch(settings.instructions)
        return found[1] if found else None
    only = items[0]
    if len(items) > 1 or not isinstance(only, MessageItem) or only.role != "user":
        return None
    is_text = all(part.type == "input_text" for part in only.content)
    is_told = _READ_THE_INPUT.search(settings.instructions[:_INSTRUCTIONS_SEARCHED])
    return only.text if is_text and is_told else None


def chat_body(
    session: ConversationSession, settings: ResponseSettings, items: Sequence[Item], images: int
) -> chat.ChatCompletionRequest:
    """Only the latest `images` pictures are shown."""
    is_spoken = "audio" in settings.output_modalities
    instructions = settings.instructions or _SPOKEN_INSTRUCTIONS * is_spoken
    messages = _merged(_messages(items, images))
    first_turn = next((each for each in messages if each.role != "system"), None)
    if first_turn is None or first_turn.role != "user":
        place = messages.index(first_turn) if first_turn else len(messages)
        messages.insert(place, chat.Message(role="user", content=_GREETING))
    if instructions:
        messages = _merged([chat.Message(role="system", content=instructions), *messages])
    tools: dict[str, Any] = {}
    if settings.tools:
        choice = settings.tool_choice
        tools = {
            "tools": [chat.Tool(function=tool) for tool in settings.tools],
            "parallel_tool_calls": settings.parallel_tool_calls,
            "tool_choice": chat.NamedTool(function=chat.FunctionName(name=choice.name))
            if isinstance(choice, FunctionChoice)
            else choice,
        }
    effort = settings.reasoning.effort if settings.reasoning else None
    return chat.ChatCompletionRequest(
        model=session.model,
        messages=messages,
        max_tokens=None if settings.max_output_tokens == "inf" else settings.max_output_tokens,
        temperature=settings.temperature,
        # A listener waits in silence while a model thinks. Asked for more, it does as it would.
        reasoning_effort="none" if effort in (None, "none", "minimal", "low") else None,
        truncation="disabled" if session.truncation == "disabled" else "auto",
        stream_options=StreamOptions(include_usage=True),
        **tools,
    )


def _messages(items: Sequence[Item], images: int) -> Iterator[chat.Message]:
    """Each output follows its call, as templates need, though it may have come turns later."""
    outputs = {item.call_id: item.output for item in items if isinstance(item, FunctionOutputItem)}
    contents = [item.content for item in items if isinstance(item, MessageItem)]
    unseen = sum(bool(part.image_url) for content in contents for part in content) - images
    for is_call, group in groupby(items, lambda item: isinstance(item, FunctionCallItem)):
        if is_call:
            yield from _calls(
                [each for each in group if isinstance(each, FunctionCallItem)], outputs
            )
            continue
        for item in (each for each in group if isinstance(each, MessageItem)):
            parts: list[chat.Part] = []
            for part in item.content:
                if part.image_url and (unseen := unseen - 1) < 0:
                    parts.append(chat.ImagePart(image_url=chat.ImageUrl(url=part.image_url)))
                elif text := part.text or part.transcript:
                    parts.append(chat.TextPart(text=text))
            if parts:
                yield chat.Message(role=item.role, content=parts)


def _calls(items: Sequence[FunctionCallItem], outputs: dict[str, str]) -> Iterator[chat.Message]:
    calls = [
        chat.ToolCall(
            id=item.call_id or "",
            function=chat.FunctionCall(name=item.name, arguments=item.arguments),
        )
        for item in items
        if item.status != "incomplete"
    ]
    if calls:
        yield chat.Message(role="assistant", tool_calls=calls)
    for call in calls:
        output = outputs.get(call.id, _NO_OUTPUT_YET)
        yield chat.Message(role="tool", tool_call_id=call.id, content=output)


def _merged(messages: Iterable[chat.Message]) -> list[chat.Message]:
    """A pause can part one turn into two items, and many templates want roles to alternate."""
    merged: list[chat.Message] = []
    for message in messages:
        if merged and merged[-1].role == message.role != "tool":
            merged[-1].content = _parts(merged[-1]) + _parts(message) or None
            merged[-1].tool_calls = message.tool_calls
        else:
            merged.append(message)
    return merged


def _parts(message: chat.Message) -> list[chat.Part]:
    content = message.content
    return [chat.TextPart(text=content)] if isinstance(content, str) else content or []
