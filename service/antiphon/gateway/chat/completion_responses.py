"""An answer in the form of `/v1/completions`."""

import codecs
from collections import defaultdict
from collections.abc import AsyncGenerator
from contextlib import aclosing

from antiphon.chat.types import ChatDelta
from antiphon.gateway.chat.chat_responses import token_text
from antiphon.gateway.chat.generation import ChatGeneration
from antiphon.gateway.chat.requests import completion_requests
from antiphon.gateway.resources.accounts import current_account
from antiphon.gateway.workers.catalog import ModelCatalog
from antiphon_client.types import completion as wire


class _TextOffsets:
    """Where each token of one choice starts in its text."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._length = 0

    def next(self, token: bytes) -> int:
        start = self._length
        self._length += len(self._decoder.decode(token))
        return start


async def completion(body: wire.CompletionRequest, catalog: ModelCatalog) -> wire.Completion:
    answer = await _begin(body, catalog)
    choices = await answer.collected(lambda whole: _choice(whole, answer, _TextOffsets()))
    return wire.Completion(**answer.header, choices=choices, usage=answer.usage)


async def completion_chunks(
    body: wire.CompletionRequest, catalog: ModelCatalog
) -> AsyncGenerator[wire.Completion, None]:
    answer = await _begin(body, catalog)
    offsets: dict[int, _TextOffsets] = defaultdict(_TextOffsets)
    async with aclosing(answer.deltas()) as deltas:
        async for delta in deltas:
            choice = _choice(delta, answer, offsets[delta.index])
            yield wire.Completion(**answer.header, choices=[choice])
    if answer.wants_usage_chunk:
        yield wire.Completion(**answer.header, choices=[], usage=answer.usage)


async def _begin(body: wire.CompletionRequest, catalog: ModelCatalog) -> ChatGeneration:
    requests = await current_account().run(lambda: completion_requests(body))
    return ChatGeneration(body, requests, catalog, "cmpl")


def _choice(
    delta: ChatDelta, answer: ChatGeneration, offsets: _TextOffsets
) -> wire.CompletionChoice:
    logprobs = None
    if answer.wants_logprobs:
        logprobs = wire.CompletionLogprobs(
            tokens=[token_text(entry.token) for entry in delta.logprobs],
            token_logprobs=[entry.logprob for entry in delta.logprobs],
            top_logprobs=[
                {token_text(token): value for token, value in (*e.top, (e.token, e.logprob))}
                for e in delta.logprobs
            ],
            text_offset=[offsets.next(entry.token) for entry in delta.logprobs],
        )
    return wire.CompletionChoice(
        index=delta.index, text=delta.content, logprobs=logprobs, finish_reason=delta.finish_reason
    )
