"""Requests to a running vLLM, through `AsyncLLM`."""

import asyncio
import itertools
import json
import os
import signal
import socket
import time
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager
from multiprocessing import resource_tracker
from typing import Any, Self

import psutil
import torch
from vllm import SamplingParams, __version__
from vllm.config import StructuredOutputsConfig
from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.exceptions import VLLMClientError, VLLMValidationError
from vllm.inputs import tokens_input
from vllm.lora.request import LoRARequest
from vllm.platforms import current_platform
from vllm.sampling_params import RequestOutputKind, StructuredOutputsParams
from vllm.utils.flashinfer import has_flashinfer
from vllm.v1.engine.async_llm import AsyncLLM

from antiphon.chat.engines.external import conversion
from antiphon.chat.engines.external.model_info import ExternalModelInfo
from antiphon.chat.engines.external.startup_checks import configure
from antiphon.chat.engines.interface import Capabilities, EngineOutput, EngineRequest, Logprobs
from antiphon.chat.engines.prompt_checks import check_placeholders
from antiphon.chat.engines.vllm import settings
from antiphon.chat.engines.vllm.worker_extension import OWNER_VARIABLE, kill, state
from antiphon.chat.json_schemas import for_llguidance, uncompilable
from antiphon.chat.model_files.lora_adapters import LoraAdapter
from antiphon.chat.tokenizer import special_ids
from antiphon.chat.types import ChatSpec, Grammar
from antiphon.errors import InvalidRequest, StartupError
from antiphon.parallel.devices import rank_devices
from antiphon.system.memory import free_gpu_memory
from antiphon.system.rank_status import RankStatus

_STATIC_NTK = "vLLM applies dynamic_ntk at the full context length to short prompts too"


class VllmBackend:
    def __init__(self, engine: Any, model: ExternalModelInfo) -> None:
        self._engine = engine
        self._model = model
        self._request_ids = map(str, itertools.count())
        self._processes: dict[str, psutil.Process] = {}
        self._loras: dict[str | None, Any] = {}
        self._lora_ids = itertools.count(1)
        config = engine.model_config
        context_length = min(config.max_model_len, model.context_length)
        renderer = engine.renderer
        self._tokenizer = tokenizer = renderer.tokenizer
        self._special_ids = special_ids(tokenizer) if tokenizer else frozenset()
        limits = renderer.mm_processor.info.allowed_mm_limits if renderer.mm_processor else {}
        self.capabilities = Capabilities(
            name="vllm",
            context_length=context_length,
            vocab_size=config.get_vocab_size(),
            json_schema=tokenizer is not None,
            image_token=model.image_token if limits.get("image") else None,
        )
        self.ranks: list[RankStatus] = []
        self.maximums = settings.MAXIMUMS

    @classmethod
    async def load(cls, spec: ChatSpec) -> Self:
        devices = _devices(spec)
        model = ExternalModelInfo.read(spec)
        cards = _cards(devices)
        fields = settings.engine_arguments(spec, model, devices, cards)
        arguments = configure(AsyncEngineArgs, fields)
        if isinstance(grammars := arguments.structured_outputs_config, dict):
            arguments.structured_outputs_config = StructuredOutputsConfig(**grammars)
        _keep_interrupts_from_children()
        owner = {OWNER_VARIABLE: str(os.getpid())}
        with _variables(settings.rank_variables(spec, model, devices, cards) | owner):
            engine = AsyncLLM.from_engine_args(arguments)
        try:
            backend = cls(engine, model)
        except BaseException:
            engine.shutdown()
            raise
        try:
            await backend._find_ranks(devices)
            for name, adapter in model.adapters.items():
                await backend.load_adapter(name, adapter)
        except BaseException:
            await backend.close()
            raise
        return backend

    async def _find_ranks(self, devices: list[str]) -> None:
        rope = self._model.rope_parameters or {}
        for found in await self._engine.collective_rpc("describe_rank"):
            rank = found["rank"]
            self._processes[f"rank {rank}"] = psutil.Process(found["pid"])
            if found["parent"] != os.getpid():
                self._processes["its scheduler"] = psutil.Process(found["parent"])
            status = RankStatus(
                rank=rank,
                pid=found["pid"],
                host=socket.gethostname(),
                device=devices[rank],
                paths={"engine": f"vllm {__version__}"},
                shard={"layers": found["layers"]} if found["layers"] else {},
                weight_bytes=found["weight_bytes"],
                notes=(_STATIC_NTK,) if rope.get("rope_type") == "dynamic" else (),
            )
            self.ranks.append(status)

    async def load_adapter(self, name: str | None, adapter: LoraAdapter) -> None:
        """Now, since an adapter that fails at its first request would take the engine with it."""
        await asyncio.to_thread(self._model.check_adapter, adapter)
        number = next(self._lora_ids)  # never used again, since cached prefixes go by it
        lora = LoRARequest(f"adapter-{number}", number, str(adapter.folder))
        try:
            await self._engine.add_lora(lora)
        except Exception as error:
            raise StartupError(f"vLLM cannot load adapter {adapter.source}: {error}") from error
        self._loras[name] = lora

    async def unload_adapter(self, name: str) -> None:
        await self._engine.remove_lora(self._loras.pop(name).lora_int_id)

    async def stream(self, request: EngineRequest) -> AsyncGenerator[EngineOutput, None]:
        if request.images:
            prompt = await self._render(request)
            length = self.capabilities.context_length
            request = conversion.with_expanded_prompt(request, prompt["prompt_token_ids"], length)
        else:
            prompt = tokens_input(list(request.prompt_ids))
        if grammar := request.grammar:
            eos_id = self._tokenizer.eos_token_id
            request = conversion.ending_with_grammar(request, eos_id, self._special_ids)
        try:
            outputs = self._engine.generate(
                prompt,
                SamplingParams(
                    **settings.sampling_arguments(request.sampling),
                    structured_outputs=_structured_outputs(grammar) if grammar else None,
                    output_kind=RequestOutputKind.DELTA,
                ),
                next(self._request_ids),
                lora_request=self._loras.get(request.adapter),
            )
            async with aclosing(outputs):
                async for output in outputs:
                    answer = output.outputs[0]
                    if grammar and answer.finish_reason == "error":  # as its scheduler compiled
                        raise uncompilable("vLLM has given up, and its log says why", grammar.kind)
                    yield conversion.engine_output(
                        request,
                        answer.token_ids,
                        [*map(_table, answer.logprobs or ())],
                        answer.finish_reason,
                        output.num_cached_tokens or 0,
                        _prompt_logprobs(request, output.prompt_logprobs),
                    )
        except VLLMValidationError as error:
            if grammar and error.parameter is None:
                raise uncompilable(error, grammar.kind) from error
            raise InvalidRequest(f"vLLM refuses it: {error}", param=error.parameter) from error

    async def _render(self, request: EngineRequest) -> Any:
        """The prompt with its images expanded. Their digests are their keys in the prefix cache."""
        check_placeholders(request.prompt_ids, len(request.images), self.capabilities.image_token)
        prompt = {
            "prompt_token_ids": list(request.prompt_ids),
            "multi_modal_data": {"image": [image.pixels for image in request.images]},
            "multi_modal_uuids": {"image": [image.digest.hex() for image in request.images]},
        }
        try:
            return await self._engine.renderer.process_for_engine_async(prompt, time.time())
        except (VLLMClientError, ValueError) as error:
            raise InvalidRequest(f"vLLM refuses the images: {error}", param="messages") from error

    def fault(self) -> str | None:
        for name, process in self._processes.items():
            if (found := state(process)) != "running":
                return f"{name} (pid {process.pid}) is {found}"
        return "its engine has died, and its log says why" if self._engine.errored else None

    async def close(self) -> None:
        if self.fault():  # the survivors may be stuck in a collective, and ignore a shutdown
            kill(self._processes.values())
        self._engine.shutdown()
        kill(self._processes.values())


def _structured_outputs(grammar: Grammar) -> Any:
    """Its fields have the names of our kinds."""
    value = for_llguidance(grammar.text) if grammar.kind == "json" else grammar.text
    return StructuredOutputsParams(
        **{grammar.kind: json.loads(value) if grammar.kind == "choice" else value}
    )


def _table(step: Any) -> dict[int, float]:
    return {token: entry.logprob for token, entry in step.items()}


def _prompt_logprobs(request: EngineRequest, steps: Any) -> tuple[Logprobs, ...]:
    """`steps` has an entry for each token of the prompt in the first output, and none later."""
    if not steps:
        return ()
    top = request.sampling.prompt_logprobs or 0
    return tuple(
        conversion.to_logprobs(token, _table(step), top, step[token].rank)
        for token, step in zip(request.prompt_ids[1:], list(steps)[1:], strict=True)
    )


def _devices(spec: ChatSpec) -> list[str]:
    """The device of each rank. A build of vLLM runs on GPUs or on CPUs, never on both."""
    if current_platform.is_cpu():
        return rank_devices(spec.mapping(), spec.devices, gpu_count=0)
    gpus = torch.cuda.device_count()
    if not gpus or (devices := rank_devices(spec.mapping(), spec.devices, gpus))[0] == "cpu":
        cause = 'devices is "cpu"' if gpus else "torch finds none (check `nvidia-smi`)"
        raise StartupError(
            f"this build of vLLM needs a GPU, but {cause}. "
            'On a CPU, use engine = "hf", or install vLLM\'s CPU build'
        )
    return devices


def _cards(devices: list[str]) -> settings.Cards:
    """Without starting CUDA in this process, which would take memory of its own."""
    if devices[0] == "cpu" or not current_platform.is_cuda():
        return settings.Cards()
    indices = {device: int(device.removeprefix("cuda:")) for device in devices}
    totals = {name: current_platform.get_device_total_memory(at) for name, at in indices.items()}
    shares = [free / totals[name] for name, free in free_gpu_memory().items() if name in totals]
    capability = current_platform.get_device_capability(indices[devices[0]])
    generation, free_share = getattr(capability, "major", 0), min(shares, default=1)
    return settings.Cards(generation, free_share, has_flashinfer(), min(totals.values()))


def _keep_interrupts_from_children() -> None:
    """Ctrl-C reaches the whole process group, and would end vLLM where it should stop an answer."""
    resource_tracker.ensure_running()  # whose first start unblocks the signal
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})  # for this thread and what it starts


@contextmanager
def _variables(variables: dict[str, str]) -> Iterator[None]:
    """Set these for the processes that start meanwhile, and not for a later model's."""
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(before)
