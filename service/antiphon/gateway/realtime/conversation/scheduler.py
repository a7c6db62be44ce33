"""The responses that a conversation has under way: when one may start, and what stops it."""

import asyncio
import time
from collections.abc import Callable, Sequence
from functools import partial

from antiphon.errors import AntiphonError, InvalidRequest, Overloaded
from antiphon.gateway import metrics
from antiphon.gateway.realtime.conversation.history import Entry, History
from antiphon.gateway.realtime.conversation.outbox import Outbox
from antiphon.gateway.realtime.conversation.response import Response
from antiphon.gateway.realtime.conversation.settings import response_settings
from antiphon.gateway.realtime.conversation.turns import UserTurns
from antiphon.gateway.realtime.events import error_event
from antiphon.gateway.resources.accounts import Account, current_account
from antiphon.gateway.state import GatewayState
from antiphon_client.types.conversation import ConversationSession, Item, ResponseSettings

_MOST_RESPONSES = 64  # at once: one in the conversation, and the others outside it


class ResponseScheduler:
    def __init__(
        self,
        history: History,
        turns: UserTurns,
        outbox: Outbox,
        gateway: GatewayState,
        *,
        on_start: Callable[[], None],
        on_done: Callable[[], None],
    ) -> None:
        """`on_start` may raise, to refuse a response."""
        self._history, self._turns, self._outbox, self._gateway = history, turns, outbox, gateway
        self._on_start, self._on_done = on_start, on_done
        self._account = current_account()
        self._tasks: dict[Response, asyncio.Task[None]] = {}

    def __bool__(self) -> bool:
        return bool(self._tasks)

    async def create(
        self,
        session: ConversationSession,
        settings: ResponseSettings,
        items: Sequence[Item] | None,
        event_id: str | None,
    ) -> None:
        """One that the client has asked for. With no `items`, it reads the history."""
        await self._stop([each for each in self._answering if each.is_cancelled])
        if settings.conversation == "auto" and self._answering:
            raise InvalidRequest(
                f"the conversation is still getting {self._answering[0].id}; wait or cancel it",
                code="conversation_already_has_active_response",
            )
        self._start(session, settings, items, current_account(), event_id)

    def answer_if_due(self, session: ConversationSession) -> None:
        turns, detection = self._turns, session.audio.input.turn_detection
        if not (detection and detection.create_response) or self._gateway.drain.begun.is_set():
            turns.is_unanswered = False
        elif turns.is_unanswered and turns.is_settled and not self._answering:
            if turns.is_speaking and detection.interrupt_response:
                return  # that turn's end answers both
            turns.is_unanswered = False
            try:
                settings = response_settings(session, None)
                response = self._start(session, settings, None, self._account.another())
            except AntiphonError as error:
                self._outbox.put(error_event(error))
            else:
                response.on_first_audio = partial(_note_first_audio, turns.ended_at)

    def interrupt(self) -> None:
        """An answer that had not begun is still owed, also if this turns out to be a cough."""
        for response in self._answering:
            self._turns.is_unanswered |= not (response.has_begun or response.is_cancelled)
            response.cancel("turn_detected")

    async def cancel(self, response_id: str | None) -> None:
        named = [each for each in self._tasks if each.id == response_id]
        if not (responses := named if response_id else self._answering):
            message = "Cancellation failed: no such response is under way"
            raise InvalidRequest(message, code="response_cancel_not_active")
        await self._stop(responses)

    async def cancel_writer_of(self, entry: Entry) -> None:
        await self._stop([each for each in self._tasks if each.message is entry])

    async def join(self) -> None:
        while self._tasks:
            await asyncio.wait(self._tasks.values())

    async def close(self) -> None:
        for task in (tasks := list(self._tasks.values())):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    @property
    def _answering(self) -> list[Response]:
        """The response that the conversation is getting, if any."""
        return [each for each in self._tasks if each.settings.conversation == "auto"]

    def _start(
        self,
        session: ConversationSession,
        settings: ResponseSettings,
        items: Sequence[Item] | None,
        account: Account,
        event_id: str | None = None,
    ) -> Response:
        """The response takes over the memory that `account` holds."""
        if self._gateway.drain.begun.is_set():
            raise self._gateway.drain.refusal()
        if len(self._tasks) >= _MOST_RESPONSES:
            raise Overloaded(f"this session has {_MOST_RESPONSES} responses under way")
        self._on_start()
        response = Response(session, settings, self._history, self._outbox, self._gateway)
        held = account.hand_over()

        async def context() -> Sequence[Item]:
            await self._turns.settled()
            if items is None and settings.conversation == "auto" and not response.is_cancelled:
                self._turns.is_unanswered = False
            return [entry.item for entry in self._history] if items is None else items

        async def run() -> None:
            try:
                with held.charged():
                    await response.run(context, event_id)
            finally:
                del self._tasks[response]
            self._on_done()

        self._tasks[response] = asyncio.create_task(run())
        self._tasks[response].add_done_callback(lambda _: held.release())  # it may never start
        return response

    async def _stop(self, responses: Sequence[Response]) -> None:
        for response in responses:
            response.cancel("client_cancelled")
        if responses:
            await asyncio.wait([self._tasks[response] for response in responses])


def _note_first_audio(turn_ended_at: float) -> None:
    metrics.FIRST_AUDIO_SECONDS.observe(time.monotonic() - turn_ended_at)
