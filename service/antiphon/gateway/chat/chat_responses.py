"""An answer in the form of `/v1/chat/completions`."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import asdict, replace

from antiphon.chat.tools.calls import join_calls
from antiphon.chat.types import ChatDelta, PromptToken, ToolCallDelta
from antiphon.gateway.chat.generation import ChatGeneration
from antiphon.gateway.chat.message_parts import MessageConverter
from antiphon.gateway.chat.requests import chat_request, refuse_streamed_prompt_logprobs
from antiphon.gateway.resources.accounts import current_account
from antiphon.gateway.state import GatewayState
from antiphon_client.types import answer as wire
from antiphon_client.types.chat import ChatCompletionRequest, FunctionCall, ToolCall
from antiphon_client.types.generation import PromptLogprob, PromptLogprobs


async def chat_completion(
    body: ChatCompletionRequest, gateway: GatewayState
) -> wire.ChatCompletion:
    answer, transcripts = await _begin(body, gateway)
    scores: PromptLogprobs | None = None

    def choice(whole: ChatDelta) -> wire.Choice:
        nonlocal scores
        scores = scores or prompt_logprobs(whole, body.prompt_logprobs)
        return wire.Choice(
            index=whole.index,
            message=_message(whole),
            logprobs=choice_logprobs(whole) if answer.wants_logprobs else None,
            finish_reason=whole.finish_reason or "stop",
        )

    choices = await answer.collected(choice)
    return wire.ChatCompletion(
        **answer.header,
        choices=choices,
        usage=answer.usage,
        transcripts=transcripts,
        prompt_logprobs=scores,
    )


async def chat_chunks(
    body: ChatCompletionRequest, gateway: GatewayState
) -> AsyncGenerator[wire.ChatCompletionChunk, None]:
    refuse_streamed_prompt_logprobs(body)
    answer, transcripts = await _begin(body, gateway)
    begun: set[int] = set()
    async with aclosing(answer.deltas()) as deltas:
        async for delta in deltas:
            if delta.index not in begun:
                opening = wire.Delta(role="assistant", content="")
                yield wire.ChatCompletionChunk(
                    **answer.header,
                    choices=[wire.ChunkChoice(index=delta.index, delta=opening)],
                    transcripts=None if begun else transcripts,
                )
                begun.add(delta.index)
            yield wire.ChatCompletionChunk(**answer.header, choices=[_chunk_choice(delta)])
    if answer.wants_usage_chunk:
        yield wire.ChatCompletionChunk(**answer.header, choices=[], usage=answer.usage)


async def _begin(
    body: ChatCompletionRequest, gateway: GatewayState
) -> tuple[ChatGeneration, list[wire.Heard] | None]:
    request = await current_account().run(lambda: chat_request(body))
    converter = MessageConverter(body, gateway)
    request = replace(request, messages=await converter.messages())
    answer = ChatGeneration(body, [request], gateway.catalog, "chatcmpl")
    return answer, converter.transcripts or None


def _message(whole: ChatDelta) -> wire.Answer:
    calls = [
        ToolCall(id=call.id, function=FunctionCall(name=call.name, arguments=call.arguments))
        for call in join_calls(whole.tool_calls)
    ]
    return wire.Answer(
        content=whole.content or (None if calls else ""),
        reasoning_content=whole.reasoning or None,
        tool_calls=calls or None,
        plugin_steps=plugin_steps(whole),
    )


def _chunk_choice(delta: ChatDelta) -> wire.ChunkChoice:
    return wire.ChunkChoice(
        index=delta.index,
        delta=wire.Delta(
            content=delta.content or None,
            reasoning_content=delta.reasoning or None,
            tool_calls=[*map(_call_delta, delta.tool_calls)] or None,
            plugin_steps=plugin_steps(delta),
        ),
        logprobs=choice_logprobs(delta) if delta.logprobs else None,
        finish_reason=delta.finish_reason,
    )


def _call_delta(call: ToolCallDelta) -> wire.ToolCallDelta:
    return wire.ToolCallDelta(
        index=call.index,
        id=call.id,
        type="function" if call.id else None,
        function=wire.FunctionDelta(name=call.name, arguments=call.arguments),
    )


def plugin_steps(delta: ChatDelta) -> list[wire.PluginStep] | None:
    return [wire.PluginStep(**asdict(step)) for step in delta.plugin_steps] or None


def token_text(token: bytes) -> str:
    """Part of a character is shown as its bytes, so that different tokens stay different."""
    return token.decode(errors="backslashreplace")


def prompt_logprobs(whole: ChatDelta, top: int | None) -> PromptLogprobs | None:
    """In vLLM's form, with this many of the likeliest tokens."""
    return None if top is None else [_by_id(entry, top) for entry in whole.prompt_logprobs]


def _by_id(entry: PromptToken, top: int) -> dict[int, PromptLogprob] | None:
    if entry.logprob is None:
        return None
    own = entry.rank, (entry.id, entry.token, entry.logprob)
    return {
        id_: PromptLogprob(logprob=logprob, rank=rank, decoded_token=token_text(token))
        for rank, (id_, token, logprob) in (own, *enumerate(entry.top[:top], start=1))
    }


def choice_logprobs(delta: ChatDelta) -> wire.ChoiceLogprobs:
    return wire.ChoiceLogprobs(
        content=[
            wire.TokenLogprob(
                token=token_text(entry.token),
                bytes=list(entry.token),
                logprob=entry.logprob,
                top_logprobs=[
                    wire.TopLogprob(token=token_text(token), bytes=list(token), logprob=logprob)
                    for token, logprob in entry.top
                ],
            )
            for entry in delta.logprobs
        ]
    )
