"""Turns an answer's deltas into output items, and the events that tell of them. No I/O."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from antiphon.chat.types import ChatDelta, ToolCallDelta
from antiphon.gateway.chat.chat_responses import choice_logprobs
from antiphon.gateway.responses.items import output_item_id
from antiphon_client.types import response_events as events
from antiphon_client.types import response_items as wire
from antiphon_client.types.answer import TokenLogprob
from antiphon_client.types.response_events import ResponseEvent

Kind = Literal["reasoning", "message", "function_call"]


@dataclass
class _OpenItem:
    kind: Kind
    id: str
    index: int
    call_id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    logprobs: list[TokenLogprob] = field(default_factory=list)

    @property
    def place(self) -> dict[str, Any]:
        return {"item_id": self.id, "output_index": self.index}

    def part(self) -> wire.OutputText | wire.ReasoningText:
        if self.kind == "reasoning":
            return wire.ReasoningText(text="".join(self.pieces))
        return wire.OutputText(text="".join(self.pieces), logprobs=list(self.logprobs))

    def item(self, status: wire.ItemStatus) -> wire.Item:
        """Clients add each part to the item as it was announced, so that has none."""
        common: dict[str, Any] = {"id": self.id, "status": status}
        if self.kind == "function_call":
            text = "".join(self.pieces)
            return wire.FunctionCallItem(
                **common, call_id=self.call_id, name=self.name, arguments=text
            )
        common["content"] = [] if status == "in_progress" else [self.part()]
        if self.kind == "reasoning":
            return wire.ReasoningItem(**common)
        return wire.MessageItem(**common, role="assistant")


class OutputBuilder:
    """One item is open at a time, and ends when another begins."""

    def __init__(self, response_id: str) -> None:
        self.items: list[wire.Item] = []  # those that have ended
        self._response_id = response_id
        self._open: _OpenItem | None = None
        # White space alone, as between two calls, is no message: it waits for text to follow it.
        self._waiting = ""
        self._waiting_logprobs: list[TokenLogprob] = []

    def feed(self, delta: ChatDelta) -> Iterator[ResponseEvent]:
        # An engine may give the end of a call in one delta with the text that follows it.
        for call in delta.tool_calls:
            if not call.id:
                yield from self._arguments(call)
        if delta.reasoning:
            yield from self._ensure("reasoning")
            yield events.ReasoningDelta(**self._append(delta.reasoning))
        if delta.content:
            self._waiting += delta.content
            self._waiting_logprobs += choice_logprobs(delta).content
            if delta.content.strip() or (self._open and self._open.kind == "message"):
                yield from self._text()
        for call in delta.tool_calls:
            if call.id:
                self._waiting, self._waiting_logprobs = "", []
                yield from self._begin("function_call", call.id, call.name or "")
                yield from self._arguments(call)

    def finish(self, status: Literal["completed", "incomplete"]) -> Iterator[ResponseEvent]:
        """A whole answer with no call has a message, if only an empty one."""
        if not self._open or (self._open.kind == "reasoning" and status == "completed"):
            yield from self._text()
        yield from self.end_item(status)

    def end_item(self, status: wire.ItemStatus) -> Iterator[ResponseEvent]:
        if not (ending := self._open):
            return
        self._open, text = None, "".join(ending.pieces)
        self.items.append(item := ending.item(status))
        if ending.kind == "function_call":
            yield events.ArgumentsDone(**ending.place, name=ending.name, arguments=text)
        else:
            if ending.kind == "reasoning":
                yield events.ReasoningDone(**ending.place, text=text)
            else:
                yield events.TextDone(**ending.place, text=text, logprobs=ending.logprobs)
            yield events.PartEvent(
                type="response.content_part.done", **ending.place, part=ending.part()
            )
        yield events.ItemEvent(
            type="response.output_item.done", output_index=ending.index, item=item
        )

    def _text(self) -> Iterator[ResponseEvent]:
        yield from self._ensure("message")
        assert self._open
        text, logprobs = self._waiting, self._waiting_logprobs
        self._waiting, self._waiting_logprobs = "", []
        self._open.logprobs += logprobs
        if text:
            yield events.TextDelta(**self._append(text), logprobs=logprobs)

    def _arguments(self, call: ToolCallDelta) -> Iterator[ResponseEvent]:
        if call.arguments:
            yield events.ArgumentsDelta(**self._append(call.arguments))

    def _append(self, piece: str) -> dict[str, Any]:
        """Gives the fields of its event."""
        assert self._open
        self._open.pieces.append(piece)
        return self._open.place | {"delta": piece}

    def _ensure(self, kind: Kind) -> Iterator[ResponseEvent]:
        if not (self._open and self._open.kind == kind):
            yield from self._begin(kind)

    def _begin(self, kind: Kind, call_id: str = "", name: str = "") -> Iterator[ResponseEvent]:
        yield from self.end_item("completed")
        index = len(self.items)
        item_id = output_item_id(kind, self._response_id, index)
        self._open = begun = _OpenItem(kind, item_id, index, call_id, name)
        item = begun.item("in_progress")
        yield events.ItemEvent(type="response.output_item.added", output_index=index, item=item)
        if kind != "function_call":
            yield events.PartEvent(
                type="response.content_part.added", **begun.place, part=begun.part()
            )
