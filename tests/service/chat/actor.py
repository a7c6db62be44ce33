"""An engine that says its lines in order, and keeps what it was asked."""

import asyncio
from collections import deque
from functools import cache
from types import SimpleNamespace

from antiphon.chat.engines.interface import Capabilities, EngineOutput
from antiphon.chat.plugins.loading import load_plugins
from antiphon.chat.prompts.builder import PromptBuilder
from antiphon.chat.responder import Responder
from antiphon.chat.sampling import ModelDefaults
from antiphon.chat.tokenizer import Tokenizer
from antiphon.chat.tools.calls import join_calls
from antiphon.chat.types import ChatRequest, ChatSpec, Generation, Message
from antiphon.errors import InvalidRequest
from tests.service.chat.models import CHATML, byte_tokenizer


class Actor:
    def __init__(self, tokenizer, lines, context_length=8000, json_schema=True, image_token=None):
        self.capabilities = Capabilities(
            "actor", context_length, 400, json_schema=json_schema, image_token=image_token
        )
        self._tokenizer, self.lines = tokenizer, deque(lines)
        self.requests, self.running = [], 0

    @property
    def prompts(self):
        return [self._tokenizer.pretrained.decode(each.prompt_ids) for each in self.requests]

    async def generate(self, request):
        if "uncompilable" in (request.grammar.text if request.grammar else ""):
            raise InvalidRequest("The schema cannot be compiled.")
        if request.grammar and len(request.prompt_ids) <= 2:  # the schema is being tried
            yield EngineOutput((), finish_reason="length")
            return
        self.requests.append(request)
        self.running += 1
        expanded = len(request.prompt_ids) + 99 * len(request.images) if request.images else None
        ids = self._tokenizer.encode(self.lines.popleft())[self._tokenizer.pads_first_word :]
        try:
            for count, id_ in enumerate(ids):
                if count == request.sampling.max_tokens:
                    yield EngineOutput((), finish_reason="length")
                    return
                if id_ in request.sampling.stop_ids:
                    break
                await asyncio.sleep(0)
                yield EngineOutput((id_,), prompt_tokens=expanded)
            yield EngineOutput((), finish_reason="stop")
        finally:
            self.running -= 1


@cache
def tokenizer_with(template, specials, base):
    pretrained = base(template)
    pretrained.add_tokens(list(specials), special_tokens=True)
    return Tokenizer(pretrained)


def acting(
    *lines, template=CHATML, specials=(), functions=(), engine=None, base=byte_tokenizer, **spec
):
    tokenizer, spec = tokenizer_with(template, specials, base), ChatSpec(**spec)
    actor = Actor(tokenizer, lines, **(engine or {}))
    builders = {None: PromptBuilder(spec, tokenizer)}
    return Responder(spec, actor, builders, ModelDefaults(), load_plugins(spec, functions))


def ask(responder, messages="hi", settings=None, **fields):
    """The deltas, and what they add up to."""
    messages = (Message("user", messages),) if isinstance(messages, str) else tuple(messages)
    request = ChatRequest(messages, generation=Generation(**(settings or {})), **fields)

    async def collect():
        return [delta async for delta in responder.respond(request)]

    deltas = asyncio.run(collect())
    assert responder.engine.running == 0
    calls = join_calls(call for delta in deltas for call in delta.tool_calls)
    return SimpleNamespace(
        deltas=deltas,
        content="".join(delta.content for delta in deltas),
        reasoning="".join(delta.reasoning for delta in deltas),
        calls=[(call.name, call.arguments) for call in calls],
        steps=[step for delta in deltas for step in delta.plugin_steps],
        reason=deltas[-1].finish_reason,
        usage=deltas[-1].usage,
    )
