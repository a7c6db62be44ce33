"""Runs requests on the chat workers, as one stream of deltas."""

import secrets
import time
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import AsyncExitStack, aclosing
from dataclasses import replace
from typing import Any, TypeVar

import msgspec

from antiphon.chat import messages as m
from antiphon.chat.types import ChatDelta, ChatRequest, join_deltas
from antiphon.errors import InvalidRequest
from antiphon.gateway import metrics
from antiphon.gateway.chat.target import ChatTarget
from antiphon.gateway.identity import caller_label
from antiphon.gateway.resources.accounts import current_account
from antiphon.gateway.workers.catalog import ModelCatalog
from antiphon.gateway.workers.load import Load
from antiphon.system.concurrency import interleave
from antiphon_client.types.generation import GenerationFields, PromptTokensDetails, Usage

Choice = TypeVar("Choice")

# The memory that a plain response takes for each delta, and for each token that has a logprob.
_DELTA_BYTES, _LOGPROB_BYTES = 300, 1100


class ChatGeneration:
    """Choice `i` of request `r` has the index `r * n + i`."""

    def __init__(
        self,
        body: GenerationFields,
        requests: list[ChatRequest],
        catalog: ModelCatalog,
        id_prefix: str,
    ) -> None:
        self._catalog, self._asked_for = catalog, body.model
        self._requests = requests
        self._prompt_tokens = self._completion_tokens = self._cached_tokens = 0
        self._deltas_of_unfinished: Counter[int] = Counter()  # by choice
        self._label = caller_label.get()
        self._began = time.monotonic()
        self._first_token: float | None = None
        self.wants_logprobs = requests[0].generation.logprobs is not None
        self.wants_usage_chunk = bool(body.stream_options and body.stream_options.include_usage)
        self.header: dict[str, Any] = {
            "id": f"{id_prefix}-{secrets.token_hex(12)}",
            "created": int(time.time()),
            "model": body.model,  # until `deltas` has found the model
        }

    @property
    def usage(self) -> Usage:
        return Usage(
            prompt_tokens=self._prompt_tokens,
            completion_tokens=self._completion_tokens,
            total_tokens=self._prompt_tokens + self._completion_tokens,
            prompt_tokens_details=PromptTokensDetails(cached_tokens=self._cached_tokens),
        )

    async def deltas(self) -> AsyncGenerator[ChatDelta, None]:
        """All requests start at once, and their deltas are taken as they come."""
        async with AsyncExitStack() as stack:
            resolving = ChatTarget.resolve(self._catalog, self._asked_for)
            target = await stack.enter_async_context(resolving)
            requests = [replace(request, adapter=target.adapter) for request in self._requests]
            content = await current_account().run(lambda: _encoded(requests))
            n, count = max(requests[0].generation.n, 1), len(requests)
            whole = Load(n * count, bytes=len(content))
            serving = self._catalog.serving("chat", target.model, load=whole)
            self._model = await stack.enter_async_context(serving)
            self.header["model"] = target.adapter_name or self._model.name
            stack.enter_context(self._catalog.crash_guard.watch(self._model.name, content))
            stack.callback(self._charge_key)
            streams: list[AsyncIterator[m.Generated]] = []
            for request in requests:
                load = Load(n, bytes=len(content) // count)
                call = target.call(
                    self._catalog.choose(self._model, load), m.Generate(request), load
                )
                streams.append(await stack.enter_async_context(call))
            events = await stack.enter_async_context(aclosing(interleave(streams)))
            async for number, event in events:
                choice = number * n + event.delta.index
                self._count(event.delta, choice)
                yield replace(event.delta, index=choice)

    async def collected(self, to_choice: Callable[[ChatDelta], Choice]) -> list[Choice]:
        """The stream joined up: each choice from one whole delta, in order."""
        account = current_account()
        pieces: dict[int, list[ChatDelta]] = {}
        async with aclosing(self.deltas()) as deltas:
            async for delta in deltas:
                account.memory.add(delta_bytes(delta))
                pieces.setdefault(delta.index, []).append(delta)
        return await account.run(
            lambda: [to_choice(join_deltas(pieces[n])) for n in sorted(pieces)]
        )

    def _charge_key(self) -> None:
        """An answer that was cut off has no usage, but each delta was a token at least."""
        completion = self._completion_tokens + self._deltas_of_unfinished.total()
        metrics.KEY_TOKENS.labels(self._label, "prompt").inc(self._prompt_tokens)
        metrics.KEY_TOKENS.labels(self._label, "completion").inc(completion)

    def _count(self, delta: ChatDelta, choice: int) -> None:
        self._deltas_of_unfinished[choice] += 1
        name, now = self._model.name, time.monotonic()
        if self._first_token is None:
            self._first_token = now
            metrics.FIRST_TOKEN_SECONDS.labels(name).observe(now - self._began)
        if delta.usage:
            del self._deltas_of_unfinished[choice]
            tokens = delta.usage.completion_tokens
            metrics.GENERATED_TOKENS.labels(name).inc(tokens)
            if tokens > 1 and now > self._first_token:
                pace = (tokens - 1) / (now - self._first_token)
                metrics.TOKENS_PER_SECOND.labels(name).observe(pace)
            self._completion_tokens += tokens
            if delta.index == 0:  # the choices share one prompt
                self._prompt_tokens += delta.usage.prompt_tokens
                self._cached_tokens += delta.usage.cached_tokens


def delta_bytes(delta: ChatDelta) -> int:
    """The memory that it takes to keep it until its answer is whole."""
    logprobs = sum(1 + len(entry.top) for entry in delta.logprobs)
    logprobs += sum(1 + len(entry.top) for entry in delta.prompt_logprobs)
    return _DELTA_BYTES + _LOGPROB_BYTES * logprobs + 4 * (len(delta.content) + len(delta.echo))


def _encoded(requests: list[ChatRequest]) -> bytes:
    try:
        return msgspec.msgpack.encode(requests)
    except OverflowError:
        raise InvalidRequest("a whole number in the body does not fit in 64 bits") from None
