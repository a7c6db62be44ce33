"""One response, from its request to its record, as a stream of events."""

import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from dataclasses import replace
from itertools import count
from typing import Any, Literal

from antiphon.chat.types import ChatDelta, Usage
from antiphon.errors import NotFound
from antiphon.gateway.chat.chat_responses import plugin_steps
from antiphon.gateway.chat.generation import ChatGeneration, delta_bytes
from antiphon.gateway.chat.message_parts import MessageConverter
from antiphon.gateway.chat.requests import chat_request
from antiphon.gateway.http.error_responses import describe
from antiphon.gateway.resources.accounts import current_account
from antiphon.gateway.responses.items import joined, new_response_id, response_of, within_limits
from antiphon.gateway.responses.output import OutputBuilder
from antiphon.gateway.responses.records import Record, Records, size_in_memory
from antiphon.gateway.responses.translation import Translation, check_other_fields
from antiphon.gateway.state import GatewayState
from antiphon_client.types import response as wire
from antiphon_client.types.answer import PluginStep
from antiphon_client.types.response_events import ErrorEvent, ResponseEvent, StatusEvent
from antiphon_client.types.response_items import InputItem, Item, ItemReference

Event = ResponseEvent | ErrorEvent

_REPEATED = wire.ResponseRequest.model_fields.keys() & wire.Response.model_fields.keys()


class ResponseRun:
    """`recall` gives a record that a socket remembers. `record` is set before the last event."""

    def __init__(
        self,
        body: wire.ResponseRequest,
        gateway: GatewayState,
        recall: Callable[[str], Record | None] = lambda response_id: None,
        stream_id: str | None = None,
    ) -> None:
        self._body, self._gateway, self._stream_id = body, gateway, stream_id
        self._records, self._recall = Records(gateway), recall
        self._numbers = count()
        self._response = _opening(body)
        self._output = OutputBuilder(self._response.id)
        self.has_begun = False
        self.record: Record | None = None

    async def events(self) -> AsyncGenerator[ResponseEvent, None]:
        """The first waits for the model's first token, so that a refusal comes before it."""
        items = await self._conversation()
        steps: list[PluginStep] = []
        async with aclosing(self._deltas(items)) as deltas:
            async for delta in deltas:
                if not self.has_begun:
                    self.has_begun = True
                    yield StatusEvent(type="response.created", response=self._response)
                    yield StatusEvent(type="response.in_progress", response=self._response)
                current_account().memory.add(delta_bytes(delta))
                steps += plugin_steps(delta) or ()
                for event in self._output.feed(delta):
                    yield event
        is_cut = delta.finish_reason == "length"
        status: Literal["completed", "incomplete"] = "incomplete" if is_cut else "completed"
        for event in self._output.finish(status) if self._body.generate is not False else ():
            yield event
        self._update(
            status=status,
            completed_at=None if is_cut else int(time.time()),
            incomplete_details=wire.IncompleteDetails() if is_cut else None,
            output=self._output.items,
            usage=_usage(delta.usage or Usage(0, 0)),
            plugin_steps=steps or None,
        )
        # It is stored first, since the next request may follow the last event at once.
        self.record = Record.model_construct(input=items, response=self._response)
        if self._response.store and not await self._records.put(self.record):
            self.record.response = self._update(store=False)
        kind: Any = f"response.{status}"
        yield StatusEvent(type=kind, response=self._response)

    def failed(self, error: ErrorEvent) -> StatusEvent:
        """The last event of a response that has begun, and could not go on."""
        code: Any = "invalid_prompt" if error.status < 500 else "server_error"
        code = "rate_limit_exceeded" if error.status == 429 else code
        list(self._output.end_item("incomplete"))
        cause = wire.ResponseError(code=code, message=error.message)
        response = self._update(
            status="failed", error=cause, output=self._output.items, store=False
        )
        return StatusEvent(type="response.failed", response=response)

    async def encoded(self, event: Event) -> str:
        """As JSON, with the next number."""
        event.sequence_number, event.stream_id = next(self._numbers), self._stream_id
        if event.type.endswith(".delta"):
            return event.model_dump_json()
        return await current_account().run(event.model_dump_json)

    async def _conversation(self) -> list[Item]:
        body, earlier = self._body, self._body.previous_response_id
        check_other_fields(body)
        record = await self._find(earlier, "previous_response_id") if earlier else None
        history, answer = (record.input, record.response.output) if record else ([], [])
        given = await self._resolved(body.input)
        limits, may_drop = self._gateway.limits, body.truncation == "auto"
        return await current_account().run(
            lambda: within_limits(
                joined(history, answer, given), len(given), limits, may_drop=may_drop
            )
        )

    async def _find(self, response_id: str, param: str) -> Record:
        """The current account is charged for it."""
        if record := self._recall(response_id):
            current_account().memory.add(record.memory_bytes)
            return record
        return await self._records.get(response_id, param)

    async def _resolved(self, given: list[InputItem]) -> list[Item]:
        """With the item itself in place of each reference."""
        known: dict[str | None, Item] = {}
        for number, item in enumerate(given):
            if isinstance(item, ItemReference) and item.id not in known:
                with suppress(NotFound):
                    known |= {each.id: each for each in await self._output_of(response_of(item.id))}
                if item.id not in known:
                    message = f"this key has no stored output item {item.id[:100]!r}"
                    raise NotFound(message, param=f"input[{number}].id", code="item_not_found")
        return [known[item.id] if isinstance(item, ItemReference) else item for item in given]

    async def _output_of(self, response_id: str) -> list[Item]:
        """Only this stays charged, and not the conversation that was read with it."""
        account = current_account()
        before = account.memory.size
        response = (await self._find(response_id, "input")).response
        size = await account.run(lambda: size_in_memory(response.model_dump_json().encode()))
        account.memory.resize(before + size)
        return response.output

    async def _deltas(self, items: list[Item]) -> AsyncGenerator[ChatDelta, None]:
        account, catalog = current_account(), self._gateway.catalog
        if self._body.generate is False:
            self._update(model=(await catalog.find_chat(self._body.model)).name)
            yield ChatDelta(finish_reason="stop")
            return
        translation = await account.run(lambda: Translation(self._body, items))
        body = translation.chat_body
        with translation.refusals():
            request = await account.run(lambda: chat_request(body))
            messages = await MessageConverter(body, self._gateway).messages()
            # Frameworks send an effort by themselves, going by the model's name.
            request = replace(request, messages=messages, effort_is_hint=True)
            answer = ChatGeneration(body, [request], catalog, "resp")
            async with aclosing(answer.deltas()) as deltas:
                async for delta in deltas:
                    if not self.has_begun:
                        self._update(model=answer.header["model"])
                    yield delta

    def _update(self, **changes: object) -> wire.Response:
        self._response = self._response.model_copy(update=changes)
        return self._response


def error_event(error: Exception, stream_id: str | None = None) -> ErrorEvent:
    status, detail = describe(error)
    flat = detail.model_dump(exclude={"type"})
    return ErrorEvent(**flat, status=status, error=detail, stream_id=stream_id)


def _opening(body: wire.ResponseRequest) -> wire.Response:
    fields: dict[str, Any] = {name: getattr(body, name) for name in _REPEATED} | {
        "tools": body.tools or [],
        "tool_choice": body.tool_choice or "auto",
        "parallel_tool_calls": body.parallel_tool_calls is not False,
        "store": body.store is not False,
    }
    return wire.Response(id=new_response_id(), created_at=int(time.time()), **fields)


def _usage(used: Usage) -> wire.ResponseUsage:
    return wire.ResponseUsage(
        input_tokens=used.prompt_tokens,
        input_tokens_details=wire.InputTokensDetails(cached_tokens=used.cached_tokens),
        output_tokens=used.completion_tokens,
        output_tokens_details=wire.OutputTokensDetails(reasoning_tokens=used.reasoning_tokens),
        total_tokens=used.prompt_tokens + used.completion_tokens,
    )
