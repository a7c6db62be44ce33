"""An answer in the form of `/v1/completions`."""

import codecs
from collections import defaultdict
from collections.abc import AsyncGenerator
from contextlib import aclosing

from antiphon.chat.types import ChatDelta
from antiphon.gateway.chat.chat_responses import prompt_logprobs, token_text
from antiphon.gateway.chat.generation import ChatGeneration
from antiphon.gateway.chat.requests import completion_requests, refuse_streamed_prompt_logprobs
from antiphon.gateway.resources.accounts import current_account
from antiphon.gateway.workers.catalog import ModelCatalog
from antiphon_client.types import completion as wire


class _TextOffsets:
    """Where each token of one choice starts in its text."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._length = 0

    def skip(self, text: str) -> None:
        self._length += len(text)

    def next(self, token: bytes) -> int:
        start = self._length
        self._length += len(self._decoder.decode(token))
        return start


async def completion(body: wire.CompletionRequest, catalog: ModelCatalog) -> wire.Completion:
    answer = await _begin(body, catalog)
    choices = await answer.collected(lambda whole: _choice(whole, body, _TextOffsets()))
    return wire.Completion(**answer.header, choices=choices, usage=answer.usage)


async def completion_chunks(
    body: wire.CompletionRequest, catalog: ModelCatalog
) -> AsyncGenerator[wire.Completion, None]:
    refuse_streamed_prompt_logprobs(body)
    answer = await _begin(body, catalog)
    offsets: dict[int, _TextOffsets] = defaultdict(_TextOffsets)
    async with aclosing(answer.deltas()) as deltas:
        async for delta in deltas:
            choice = _choice(delta, body, offsets[delta.index])
            yield wire.Completion(**answer.header, choices=[choice])
    if answer.wants_usage_chunk:
        yield wire.Completion(**answer.header, choices=[], usage=answer.usage)


async def _begin(body: wire.CompletionRequest, catalog: ModelCatalog) -> ChatGeneration:
    requests = await current_account().run(lambda: completion_requests(body))
    return ChatGeneration(body, requests, catalog, "cmpl")


def _choice(
    delta: ChatDelta, body: wire.CompletionRequest, offsets: _TextOffsets
) -> wire.CompletionChoice:
    logprobs = None
    if body.logprobs is not None:
        echoed = delta.prompt_logprobs if body.echo else ()
        offsets.skip(delta.echo)
        entries = [
            *((e.token, e.logprob, [each[1:] for each in e.top], e.offset) for e in echoed),
            *((e.token, e.logprob, list(e.top), offsets.next(e.token)) for e in delta.logprobs),
        ]
        logprobs = wire.CompletionLogprobs(
            tokens=[token_text(token) for token, *_ in entries],
            token_logprobs=[logprob for _, logprob, *_ in entries],
            top_logprobs=[
                None if logprob is None else _by_text([*top[: body.logprobs], (token, logprob)])
                for token, logprob, top, _ in entries
            ],
            text_offset=[offset for *_, offset in entries],
        )
    return wire.CompletionChoice(
        index=delta.index,
        text=delta.echo + delta.content,
        logprobs=logprobs,
        finish_reason=delta.finish_reason,
        prompt_logprobs=prompt_logprobs(delta, body.prompt_logprobs),
    )


def _by_text(logprobs: list[tuple[bytes, float]]) -> dict[str, float]:
    return {token_text(token): logprob for token, logprob in logprobs}
