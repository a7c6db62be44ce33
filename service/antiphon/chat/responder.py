"""Answers chat requests with an engine. The worker and the library both come through here.

A request goes through `prompts` (the template), `sampling` (the defaults), an engine, and `answers`
(text, reasoning and calls). Every fault in it is found before the first event.
"""

import asyncio
import sys
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, aclosing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from antiphon.chat.answers.generator import AnswerGenerator, Deltas
from antiphon.chat.engines.interface import (
    DecodedImage,
    Engine,
    EngineRequest,
    Sampling,
    open_engine,
)
from antiphon.chat.images.budget import ImageBudget
from antiphon.chat.model_files.lookup import language_model, with_home_expanded
from antiphon.chat.plugins.dialects.base import RoundRequest
from antiphon.chat.plugins.loading import NO_PLUGINS, PluginRegistry, load_plugins
from antiphon.chat.plugins.loop import answer_with_plugins
from antiphon.chat.prompts.builder import PromptBuilder, PromptExtras, load_prompt_builders
from antiphon.chat.prompts.truncation import truncated
from antiphon.chat.sampling import ModelDefaults, SamplingResolver
from antiphon.chat.templates.loading import Template
from antiphon.chat.threads import text_threads
from antiphon.chat.tokenizer import Tokenizer
from antiphon.chat.tools.constraints import OutputConstraints
from antiphon.chat.types import ChatRequest, ChatSpec, Generation, Grammar
from antiphon.errors import InvalidRequest, NotFound, StartupError
from antiphon.system.concurrency import interleave


class Responder:
    def __init__(
        self,
        spec: ChatSpec,
        engine: Engine,
        builders: dict[str | None, PromptBuilder],
        defaults: ModelDefaults,
        plugin_registry: PluginRegistry = NO_PLUGINS,
    ) -> None:
        self.spec = spec
        self.engine = engine
        self.plugin_registry = plugin_registry
        self._builders = builders
        self._image_budget = ImageBudget()
        self._resolver = SamplingResolver(defaults, engine.capabilities)

    @classmethod
    async def open(
        cls,
        spec: ChatSpec,
        template: Template | None = None,
        functions: Sequence[Callable[..., Any]] = (),
    ) -> "Responder":
        """Load and warm up `spec.model`, or raise `StartupError`.

        `template` replaces its own, and `functions` are further plugins.
        """
        spec = with_home_expanded(spec)
        # The weights come last, so that a mistake in the rest is reported at once.
        plugin_registry = await asyncio.to_thread(load_plugins, spec, functions)
        builders = await asyncio.to_thread(load_prompt_builders, spec, template)
        defaults = await asyncio.to_thread(lambda: ModelDefaults.load(language_model(spec)))
        responder = cls(spec, await open_engine(spec), builders, defaults, plugin_registry)
        try:
            await responder._warm_up()
        except BaseException:
            await responder.engine.close()
            raise
        return responder

    async def _warm_up(self) -> None:
        request = ChatRequest(prompt="a", generation=Generation(max_tokens=2, temperature=0))
        try:
            async for _ in self.respond(request):
                pass
        except Exception as error:
            raise StartupError(f"{self.spec.model} loads, but cannot generate: {error}") from error

    async def respond(self, request: ChatRequest) -> Deltas:
        """The deltas of all choices. A fault in the request is raised before the first.

        Closing or cancelling the generator frees the engine's slots.
        """
        request.generation.check_ranges()
        builder = self.builder_for(request.adapter)
        enforced, choices = self.engine.capabilities.json_schema, range(request.generation.n)
        dialect = self.plugin_registry.dialect_for(request, builder, enforced=enforced)
        async with self._image_budget.decoded(self._image_files(request)) as images:
            prepare = partial(self._prepare, builder, images)
            if dialect:
                streams = [answer_with_plugins(dialect, self.spec, prepare, i) for i in choices]
            else:
                streams = [each.deltas() for each in await prepare(RoundRequest(request), choices)]
            async with AsyncExitStack() as stack:
                for stream in streams:
                    stack.push_async_callback(stream.aclose)
                deltas = await stack.enter_async_context(aclosing(interleave(streams)))
                thoughts: dict[int, list[str]] = {index: [] for index in choices}
                async for _, delta in deltas:
                    thoughts[delta.index].append(delta.reasoning)
                    if delta.usage and (thought := "".join(thoughts[delta.index])):
                        ids = await text_threads.run(
                            len(thought), builder.tokenizer.encode, thought
                        )
                        tokens = min(len(ids), delta.usage.completion_tokens)
                        delta = replace(delta, usage=replace(delta.usage, reasoning_tokens=tokens))
                    yield delta

    async def prompt_ids(self, request: ChatRequest) -> Sequence[int]:
        """What the model would read first, however long that is."""
        builder = self.builder_for(request.adapter)
        in_thread = partial(text_threads.run, _characters(request))
        if request.prompt is not None:
            return await in_thread(builder.encode_text, request.prompt, request.add_special_tokens)
        task, enforced = RoundRequest(request), self.engine.capabilities.json_schema
        if dialect := self.plugin_registry.dialect_for(request, builder, enforced=enforced):
            task = dialect.next_round([], last=self.spec.plugin_rounds == 1)
        return (await in_thread(builder.build, task.request, sys.maxsize, None, task.extras)).ids

    async def add_adapter(self, name: str, folder: Path) -> None:
        """Into a free one of the engine's slots, or raise `StartupError`."""
        from antiphon.chat.model_files.lora_adapters import open_for_slot  # which imports torch

        adapter = await asyncio.to_thread(open_for_slot, str(folder), self.spec)
        builder = await asyncio.to_thread(self._builder_in, folder)
        await self.engine.load_adapter(name, adapter)
        self._builders[name] = builder

    async def remove_adapter(self, name: str) -> None:
        """One that was added. Its requests must have ended."""
        del self._builders[name]
        await self.engine.unload_adapter(name)

    def _builder_in(self, folder: Path) -> PromptBuilder:
        """With the tokenizer that an adapter was saved with, unless that would be remote code."""
        spec, base = self.spec, self._builders[None].tokenizer
        if spec.adapter:  # which may have brought its own
            base = Tokenizer.load(language_model(spec), spec.trust_remote_code)
        own = base if spec.trust_remote_code else base.for_adapter(str(folder), False)
        return PromptBuilder(spec, own)

    def builder_for(self, adapter: str | None) -> PromptBuilder:
        if adapter not in self._builders:
            known = ", ".join(self.spec.adapters) or "none"
            raise NotFound(
                f"There is no adapter {adapter!r}. The model has: {known}.",
                param="model",
                code="model_not_found",
            )
        return self._builders[adapter]

    def _image_files(self, request: ChatRequest) -> list[bytes]:
        files = [image.data for message in request.messages for image in message.images]
        if files and request.generation.prompt_logprobs is not None:
            raise InvalidRequest(
                "A prompt with images cannot be scored.",
                param="prompt_logprobs",
                code="unsupported_parameter",
            )
        if files and self.engine.capabilities.image_token is None:
            raise InvalidRequest(
                "This model takes no images. A small one that does is "
                "HuggingFaceTB/SmolVLM-256M-Instruct.",
                param="messages",
                code="unsupported_parameter",
            )
        return files

    async def _prepare(
        self,
        builder: PromptBuilder,
        images: tuple[DecodedImage, ...],
        task: RoundRequest,
        choices: Sequence[int],
    ) -> list[AnswerGenerator]:
        """A generator for each of the `choices`. Every fault in the request is found here."""
        request, engine = task.request, self.engine.capabilities
        asked = request.generation
        tool_format, extras = builder.renderer.tool_format, task.extras
        in_thread = partial(text_threads.run, _characters(request))
        constraints = await in_thread(OutputConstraints.of, request, tool_format)
        if constraints.names:
            extras = replace(extras, markers=tool_format.markers)
        if request.truncation == "auto":
            count = partial(self._count_tokens, builder, images, extras)
            request = await truncated(request, engine.context_length, count)
            images = _still_shown(images, request)
        prompt = await in_thread(
            builder.build, request, engine.context_length, engine.image_token, extras
        )
        if asked.ignore_eos:
            prompt = replace(prompt, stops=())
        samplings = await in_thread(self._resolver.resolve, asked, prompt, builder.tokenizer)
        for param, schema in constraints.schemas.items():
            await self._check_schema(schema, param, asked, builder)
        return [
            AnswerGenerator(
                self.engine,
                request,
                EngineRequest(prompt.ids, samplings[index], request.adapter, images=images),
                builder,
                prompt,
                constraints,
                task.parser or constraints.parser(),
                index,
            )
            for index in choices
        ]

    async def _count_tokens(
        self,
        builder: PromptBuilder,
        images: tuple[DecodedImage, ...],
        extras: PromptExtras,
        request: ChatRequest,
    ) -> int:
        """Only the engine knows what images take, so with those it is asked for one token."""
        engine = self.engine.capabilities
        arguments = request, engine.context_length, engine.image_token, extras
        ids = (await text_threads.run(_characters(request), builder.build, *arguments)).ids
        if not (shown := _still_shown(images, request)):
            return len(ids)
        trial = EngineRequest(ids, Sampling(1), request.adapter, images=shown)
        async with aclosing(self.engine.generate(trial)) as outputs:
            return (await anext(outputs)).prompt_tokens or len(ids)

    async def _check_schema(
        self, schema: Grammar, param: str, asked: Generation, builder: PromptBuilder
    ) -> None:
        """Have the engine write one token under it, since it may not be needed until late."""
        if not (engine := self.engine.capabilities).json_schema:
            raise InvalidRequest(
                f"The {engine.name} engine cannot enforce a schema on this model.",
                param=param,
                code="unsupported_parameter",
            )
        for name in ("ignore_eos", "min_tokens"):
            if getattr(asked, name):
                raise InvalidRequest(f"{name} cannot go on past the end of a schema.", param=name)
        if asked.stop_token_ids:
            raise InvalidRequest(
                "stop_token_ids cannot end an answer that a schema ends.", param="stop_token_ids"
            )
        trial = EngineRequest(tuple(builder.tokenizer.encode("a")), Sampling(1), grammar=schema)
        try:
            async with aclosing(self.engine.generate(trial)) as outputs:
                await anext(outputs, None)
        except InvalidRequest as error:
            raise InvalidRequest(error.message, param=param, code="invalid_schema") from error


def _still_shown(
    images: tuple[DecodedImage, ...], request: ChatRequest
) -> tuple[DecodedImage, ...]:
    """Those of a request that may have lost its oldest turns."""
    return images[len(images) - sum(len(message.images) for message in request.messages) :]


def _characters(request: ChatRequest) -> int:
    """About how much text there is to prepare, without walking its schemas."""
    parts = len(request.messages) + 10 * (len(request.tools) + bool(request.json_schema))
    text = sum(len(message.content) for message in request.messages) + len(request.prompt or "")
    return text + 4 * len(request.prompt_ids or ()) + 50 * parts
