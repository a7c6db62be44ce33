"""A chat model on a server, with the interface of one that is loaded here."""

import base64
from collections.abc import Generator
from contextlib import closing
from dataclasses import asdict, replace
from typing import Any

from antiphon.chat.types import ChatDelta, ChatRequest, Message, PluginStep, TokenLogprob, Usage
from antiphon.errors import InvalidRequest
from antiphon_client import ApiError, Client
from antiphon_client.types.answer import ChunkChoice


class RemoteModel:
    def __init__(self, client: Client, name: str) -> None:
        client.models()  # a wrong address or key shows now, not after the first message is typed
        self._client = client
        self._name = name

    def stream(self, request: ChatRequest) -> Generator[ChatDelta, None, None]:
        """One choice. `InvalidRequest` means this request; other failures are the client's own."""
        options: Any = asdict(request.generation)
        runners_up = options.pop("logprobs")
        if runners_up is not None:
            options |= {"logprobs": True, "top_logprobs": runners_up}
        if request.json_schema is not None:
            schema = {"name": "answer", "schema": request.json_schema}
            options["response_format"] = {"type": "json_schema", "json_schema": schema}
        chunks = self._client.chat_stream(
            [*map(_message, request.messages)],
            model=self._name,
            chat_template_kwargs=request.template_kwargs or None,
            **options,
        )
        last = ChatDelta()  # held back until the usage, which comes in a chunk of its own
        try:
            with closing(chunks):
                for chunk in chunks:
                    for delta in map(_delta, chunk.choices):
                        if delta.finish_reason:
                            last = delta
                        else:
                            yield delta
                    if used := chunk.usage:
                        cached = used.prompt_tokens_details.cached_tokens
                        usage = Usage(used.prompt_tokens, used.completion_tokens, cached)
                        last = replace(last, usage=usage)
        except ApiError as error:
            if error.status in (400, 413):
                raise InvalidRequest(error.message, param=error.param, code=error.code) from error
            raise
        yield last


def _message(message: Message) -> dict[str, Any]:
    """An image goes as a data URL, before the text, where a conversation puts it."""
    parts = [
        {
            "type": "image_url",
            "image_url": {"url": f"data:;base64,{base64.b64encode(image.data).decode()}"},
        }
        for image in message.images
    ]
    text = {"type": "text", "text": message.content}
    return {"role": message.role, "content": [*parts, text] if parts else message.content}


def _delta(choice: ChunkChoice) -> ChatDelta:
    logprobs = tuple(
        TokenLogprob(
            bytes(token.bytes),
            token.logprob,
            tuple((bytes(other.bytes), other.logprob) for other in token.top_logprobs),
        )
        for token in (choice.logprobs.content if choice.logprobs else ())
    )
    return ChatDelta(
        content=choice.delta.content or "",
        reasoning=choice.delta.reasoning_content or "",
        logprobs=logprobs,
        finish_reason=choice.finish_reason,
        plugin_steps=tuple(PluginStep(**dict(step)) for step in choice.delta.plugin_steps or ()),
    )
