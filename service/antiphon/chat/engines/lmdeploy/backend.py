"""Requests to a running LMDeploy, through its `AsyncEngine`."""

import os
import socket
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from antiphon.chat.engines.external import conversion
from antiphon.chat.engines.interface import Capabilities, EngineOutput, EngineRequest, Logprobs
from antiphon.chat.engines.lmdeploy import json_schemas, settings
from antiphon.chat.engines.lmdeploy.penalties import PenaltyProcessor
from antiphon.chat.engines.prompt_checks import check_placeholders
from antiphon.chat.threads import text_threads
from antiphon.chat.tokenizer import special_ids
from antiphon.errors import InvalidRequest
from antiphon.system.rank_status import RankStatus


class LmdeployBackend:
    def __init__(
        self,
        engine: Any,
        adapter_names: dict[str | None, str],
        devices: list[str],
        version: str,
        image_token: int | None,
    ) -> None:
        """`engine` has started its loop. `adapter_names` gives LMDeploy's name for each adapter."""
        self._engine = engine
        self._adapter_names = adapter_names
        self._pytorch = engine.engine if engine.backend == "pytorch" else None
        self._main_task = self._pytorch and self._pytorch.req_manager.create_loop_task()
        self._tokenizer = engine.tokenizer.model.model  # transformers', inside two wrappers
        self._special_ids = special_ids(self._tokenizer)
        control_ids = sorted(self._special_ids - {self._tokenizer.eos_token_id})
        texts = self._tokenizer.convert_ids_to_tokens(control_ids)
        self._control_tokens = dict(zip(control_ids, texts, strict=True))
        self.capabilities = Capabilities(
            name="lmdeploy",
            context_length=self._pytorch.max_session_len if self._pytorch else engine.session_len,
            vocab_size=engine.hf_cfg.get_text_config().vocab_size,
            unsupported=settings.UNSUPPORTED[engine.backend],
            json_schema=True,
            image_token=image_token,
        )
        self.maximums = settings.MAXIMUMS[engine.backend]
        paths = {"engine": f"lmdeploy {version} {engine.backend}"}
        under_ray = self._pytorch and len(devices) > 1
        notes = ("Ray runs this rank; the pid is its worker's",) if under_ray else ()
        self.ranks = [
            RankStatus(rank, os.getpid(), socket.gethostname(), device, paths, notes=notes)
            for rank, device in enumerate(devices)
        ]

    async def stream(self, request: EngineRequest) -> AsyncGenerator[EngineOutput, None]:
        # Without images too: a stray token would take the features of another prompt in its batch.
        check_placeholders(request.prompt_ids, len(request.images), self.capabilities.image_token)
        inputs = await self._render(request) if request.images else {}
        if inputs:
            length = self.capabilities.context_length
            request = conversion.with_expanded_prompt(request, inputs["input_ids"], length)
        if request.grammar:
            eos_id = self._tokenizer.eos_token_id
            request = conversion.ending_with_grammar(request, eos_id, self._special_ids)
        config = await self._generation_config(request)
        scores = await self._score_prompt(request)
        async with aclosing(self._generate(request, config, inputs)) as outputs:
            async for output in outputs:
                yield conversion.engine_output(
                    request,
                    output.token_ids or (),
                    output.logprobs or (),
                    output.finish_reason,
                    output.cached_tokens,
                    scores,
                )
                scores = ()

    async def _score_prompt(self, request: EngineRequest) -> tuple[Logprobs, ...]:
        """A request of its own, since LMDeploy either scores or writes."""
        from lmdeploy import GenerationConfig

        top, targets = request.sampling.prompt_logprobs, request.prompt_ids[1:]
        if top is None or not targets:
            return ()
        config = GenerationConfig(max_new_tokens=0, logprobs=max(top, 1), logprob_start_len=0)
        *_, last = [output async for output in self._generate(request, config, {})]
        pairs = zip(targets, last.logprobs, strict=True)
        return tuple(conversion.to_logprobs(token, table, top) for token, table in pairs)

    async def _generate(
        self, request: EngineRequest, config: Any, inputs: dict[str, Any]
    ) -> AsyncGenerator[Any, None]:
        session = self._engine.session_mgr.get()
        try:
            prepared = await self._engine.preprocess(
                None,
                session,
                gen_config=config,
                input_ids=list(request.prompt_ids),
                adapter_name=self._adapter_names.get(request.adapter),
            )
            # Only now, since `preprocess` adds every EOS. Its `ignore_eos` would forbid them.
            prepared.gen_config.stop_token_ids = sorted(request.sampling.stop_ids)
            prepared.inputs.update(inputs)
            async with aclosing(self._engine.generate(prepared)) as outputs:
                async for output in outputs:
                    yield output
        finally:
            self._engine.session_mgr.remove(session)  # it keeps one that is cancelled in its queue

    async def _render(self, request: EngineRequest) -> dict[str, Any]:
        """The prompt's `input_ids` with its images expanded, and their `multimodal` tensors."""
        content: list[dict[str, Any]] = [{"type": "text", "text": list(request.prompt_ids)}]
        for image in request.images:
            content.append({"type": "image_data", "image_data": {"data": image.pixels}})
        try:
            inputs: dict[str, Any] = await self._engine.prompt_processor.get_prompt_input(
                [{"role": "user", "content": content}], do_preprocess=False, adapter_name=None
            )
        except ValueError as error:
            message = f"LMDeploy refuses the images: {error}"
            raise InvalidRequest(message, param="messages") from error
        return inputs

    async def _generation_config(self, request: EngineRequest) -> Any:
        from lmdeploy import GenerationConfig

        vocab_size = self.capabilities.vocab_size
        fields = settings.generation_config(request.sampling, self._engine.backend)
        config = GenerationConfig(**fields)
        if config.top_k >= vocab_size:  # torch.topk would end the engine
            config.top_k = 0
        if self._pytorch:
            pad_id = self._pytorch.sampling_strategy.pad_token_id
            if penalties := PenaltyProcessor.for_request(request, pad_id):
                config.logits_processors = [penalties]
        if grammar := request.grammar:
            config.response_format = await text_threads.run(
                len(grammar.text), json_schemas.response_format, grammar
            )
            # XGrammar would let a string hold them, as the text that they are written with.
            banned = {id_: text for id_, text in self._control_tokens.items() if id_ < vocab_size}
            config.bad_token_ids = settings.banned_ids(
                banned, request.sampling.stop_ids, self._engine.backend
            )
        return config

    def fault(self) -> str | None:
        """TurboMind has no such state: a fault in it ends the process."""
        if self._main_task and self._main_task.done():
            return "its engine loop has stopped, and its log says why"
        return None

    async def close(self) -> None:
        self._engine.close()
