"""Drops the oldest turns of a conversation, until it leaves room for an answer."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from itertools import accumulate

from antiphon.chat.types import ChatRequest, Message
from antiphon.errors import InvalidRequest

_USUAL_ANSWER_TOKENS = 1024


async def truncated(
    request: ChatRequest,
    context_length: int,
    count_tokens: Callable[[ChatRequest], Awaitable[int]],
) -> ChatRequest:
    """If nothing leaves enough room, the least that may be kept, which may still be too long."""
    wanted = request.generation.max_tokens or min(_USUAL_ANSWER_TOKENS, context_length // 4)
    most = context_length - min(wanted, context_length // 2)
    cuts = _cuts(request.messages)

    def from_cut(number: int) -> ChatRequest:
        return replace(request, messages=_kept(request.messages, cuts[number]))

    async def fits(number: int) -> bool:
        try:
            return await count_tokens(from_cut(number)) <= most
        except InvalidRequest as error:
            if error.code != "context_length_exceeded":
                raise
            return False

    if len(cuts) == 1 or await fits(0):
        return request
    low, high = 1, len(cuts) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if await fits(middle) else (middle + 1, high)
    return from_cut(_steady_cut(request.messages, cuts, low, max(1, context_length // 4)))


def _last_question(messages: Sequence[Message]) -> int:
    return max((n for n, message in enumerate(messages) if message.role == "user"), default=-1)


def _cuts(messages: Sequence[Message]) -> list[int]:
    """Where what is kept may begin: at a user's message or, after the last, at an assistant's.

    The first is 0. None lies between a call and its output.
    """
    question = _last_question(messages)
    cuts: list[int] = []
    unmade_calls: set[str | None] = set()  # going backwards, their outputs have been passed
    for number in range(len(messages) - 1, 0, -1):
        message = messages[number]
        if message.role == "tool":
            unmade_calls.add(message.tool_call_id)
        unmade_calls -= {call.id for call in message.tool_calls}
        if not unmade_calls and message.role == ("assistant" if number > question else "user"):
            cuts.append(number)
    return [0, *reversed(cuts)]


def _kept(messages: Sequence[Message], cut: int) -> tuple[Message, ...]:
    question = _last_question(messages)
    return tuple(
        message
        for number, message in enumerate(messages)
        if number >= cut or number == question or message.role == "system"
    )


def _steady_cut(messages: Sequence[Message], cuts: list[int], least: int, step: int) -> int:
    """The last cut within the same `step` bytes of the conversation as cut number `least`.

    The next few turns then get the same one, and so find their prompt in the prefix cache.
    """
    sizes = (len(message.content.encode(errors="replace")) for message in messages)
    offsets = [*accumulate(sizes, initial=0)]
    start = offsets[cuts[least]]
    if offsets[-1] - start < 2 * step:  # too little fits to give any of it up
        return least
    return max(n for n, cut in enumerate(cuts) if offsets[cut] // step == start // step)
