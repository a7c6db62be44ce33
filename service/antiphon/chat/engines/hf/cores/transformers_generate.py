"""Any other causal LM, through transformers' own `generate`, one request at a time."""

import contextlib
import itertools
import logging
import os
import socket
from concurrent.futures import Future
from typing import Any

import torch
from torch import Tensor
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    GenerationConfig,
)

from antiphon.chat.engines.hf.engine import Deliver
from antiphon.chat.engines.hf.layout.context_scaling import extend_context
from antiphon.chat.engines.hf.preprocessor import Preprocessor
from antiphon.chat.engines.hf.runner.sampler import sample, score
from antiphon.chat.engines.hf.scheduling.sequence import Sequence
from antiphon.chat.engines.hf.scheduling.sharing import SCORED_TOKENS
from antiphon.chat.engines.hf.vision.generate_inputs import load_image_inputs, takes_images
from antiphon.chat.engines.interface import Capabilities, EngineOutput
from antiphon.chat.model_files.load_pretrained import load_pretrained
from antiphon.chat.model_files.lora_adapters import LoraAdapter, open_adapters
from antiphon.chat.types import ChatSpec
from antiphon.errors import AntiphonError, InvalidRequest, StartupError
from antiphon.system.fair_queue import FairQueue
from antiphon.system.rank_status import RankStatus
from antiphon.system.resources import usable_memory
from antiphon_kernels.interruption import pause_point

logger = logging.getLogger(__name__)

# An answer has this many tokens at least before it gives way. It then reads its text again.
_TURN_TOKENS = 32


class TransformersCore:
    """`generate` drives the model and its cache. Our sampler chooses, so settings mean the same."""

    def __init__(self, spec: ChatSpec, device: torch.device, reason: str) -> None:
        for setting in ("logn_attn", "kv_cache_bytes", "quantization"):
            if getattr(spec, setting):
                raise StartupError(f"{setting} cannot be honoured for {spec.model}: {reason}")
        logger.warning("Running %s through generate(), without batching: %s", spec.model, reason)
        if device.type == "cuda" and spec.gpu_memory_fraction:
            torch.cuda.set_per_process_memory_fraction(spec.gpu_memory_fraction, device)
        try:
            self._model, context = _load(spec, device)
            self._vision = load_image_inputs(spec, self._model)
        except StartupError:
            raise
        except Exception as error:
            message = f"{reason}, and transformers cannot load {spec.model}: {error}"
            raise StartupError(message) from error

        adapters = open_adapters(spec)
        _fit_embeddings(self._model, adapters)
        vocab_size = self._model.get_input_embeddings().weight.shape[0]
        image_token = self._vision.image_token if self._vision else None
        self.capabilities = Capabilities(
            "hf", context, vocab_size, json_schema=True, image_token=image_token
        )
        self.preprocessor = Preprocessor(
            spec, self.capabilities, self._vision.expand if self._vision else None
        )
        self.batches = self.batch_items = 0
        self.failure: Future[str | None] = Future()
        self._device = device
        self._waiting: FairQueue[Sequence] = FairQueue()
        self._peft_names: dict[str | None, str] = {}
        self._numbers = itertools.count()
        self._shapes = {
            name: (module.out_features, module.in_features)
            for name, module in self._model.named_modules()
            if isinstance(module, torch.nn.Linear)
        }
        for name, adapter in adapters.items():
            self.load_adapter(name, adapter)
        self.ranks = [
            RankStatus(
                rank=0,
                pid=os.getpid(),
                host=socket.gethostname(),
                device=str(device),
                paths={"model": "transformers"},
                weight_bytes=self._model.get_memory_footprint(),
                notes=(reason,),
            )
        ]

    @property
    def busy(self) -> bool:
        return any(not sequence.is_paused for sequence in self._waiting)

    def add(self, sequence: Sequence) -> None:
        self._waiting.push(sequence, sequence.caller, len(sequence.tokens) + _TURN_TOKENS)

    def advance(self, deliver: Deliver) -> None:
        sequence = next(each for each in self._waiting if not each.is_paused)
        if self._waiting.take(sequence).ended:
            return
        turn_ends = len(sequence.tokens) + max(_TURN_TOKENS, len(sequence.tokens) // 8)
        gives_way = False

        def choose(ids: Tensor, logits: Tensor) -> Tensor:
            self.batches = self.batch_items = self.batches + 1
            (sampled,) = sample(
                logits[:, : self.capabilities.vocab_size], [sequence.next_sampling()]
            )
            if not sequence.ended:
                deliver([(sequence, sequence.accept(sampled))])
            forced = torch.full_like(logits, -torch.inf)
            forced[0, sampled.token or 0] = 0
            return forced

        def has_ended(ids: Tensor, logits: Tensor, **_: object) -> Tensor:
            nonlocal gives_way
            if len(sequence.tokens) >= turn_ends:
                pause_point()  # at which the engine adds those that have arrived
                others = (each for each in self._waiting if not each.is_paused)
                gives_way = sequence.is_paused or any(e.caller != sequence.caller for e in others)
            return torch.tensor([sequence.ended or gives_way], device=ids.device)

        prompt = torch.tensor([list(sequence.tokens)], device=self._device)
        inputs: dict[str, Any] = {"input_ids": prompt}
        try:
            if self._vision and sequence.images is not None:
                inputs = self._vision.inputs(prompt, sequence.images)
            with self._applying(sequence.adapter):
                if sequence.to_score and len(sequence.tokens) == sequence.prompt_length:
                    self._score_prompt(sequence, prompt)
                self._model.generate(
                    **inputs,
                    attention_mask=torch.ones_like(prompt),
                    max_new_tokens=sequence.max_length - len(sequence.tokens),
                    logits_processor=[choose],
                    stopping_criteria=[has_ended],
                )
        except InvalidRequest as error:
            deliver([(sequence, error)])
        except torch.OutOfMemoryError:
            message = f"the device ran out of memory at {len(sequence.tokens)} tokens"
            deliver([(sequence, AntiphonError(message))])
        except Exception as error:  # each request has its own cache, so the others are unharmed
            if self._device.type == "cuda":
                torch.cuda.synchronize(self._device)  # raises if the fault is the card's
            logger.exception("generate() failed a request")
            deliver([(sequence, AntiphonError(f"the model failed on this request: {error}"))])
        else:
            if gives_way:
                self.add(sequence)
            elif not sequence.ended:  # the model's own code has stopped it
                deliver([(sequence, EngineOutput((), finish_reason="stop"))])

    def check_adapter(self, adapter: LoraAdapter) -> None:
        """Its keys are left to PEFT, which knows the older names of some modules."""
        adapter.check_shapes(self._shapes)

    def load_adapter(
        self, name: str | None, adapter: LoraAdapter, deliver: Deliver | None = None
    ) -> None:
        from peft import PeftConfig, get_peft_model

        own = self._peft_names[name] = f"adapter_{next(self._numbers)}"
        try:
            config = PeftConfig.from_pretrained(str(adapter.folder))
            config.inference_mode = True
            if not hasattr(self._model, "disable_adapter"):
                self._model = get_peft_model(self._model, config, adapter_name=own)
            report = self._model.load_adapter(str(adapter.folder), own, torch_device="cpu")
        except Exception as error:
            self.unload_adapter(name)
            raise StartupError(f"adapter {adapter.source} cannot be loaded: {error}") from error
        self._model.eval()
        if report.unexpected_keys:
            self.unload_adapter(name)
            raise adapter.unmatched(report.unexpected_keys)

    def unload_adapter(self, name: str | None) -> None:
        own = self._peft_names.pop(name)
        if own not in getattr(self._model, "peft_config", ()):
            return
        if self._peft_names:
            self._model.set_adapter(next(iter(self._peft_names.values())))
            self._model.delete_adapter(own)
        elif hasattr(self._model, "disable_adapter"):
            self._model = self._model.unload()

    def close(self) -> None:
        del self._model, self._vision, self.preprocessor  # which all hold it
        torch.cuda.empty_cache()

    @torch.no_grad()
    def _score_prompt(self, sequence: Sequence, prompt: Tensor) -> None:
        """A pass of its own, since `generate` keeps only the last token's logits."""
        row_bytes = 4 * self.capabilities.vocab_size
        most = usable_memory() // 4 // row_bytes
        if self._device.type == "cpu" and len(sequence.tokens) > most:  # a GPU would say so itself
            message = f"prompt_logprobs takes at most {most:,} tokens in this host's memory"
            raise InvalidRequest(message, param="prompt_logprobs")
        logits = self._model(input_ids=prompt).logits[0, :-1, : self.capabilities.vocab_size]
        for start in range(0, len(logits), SCORED_TOKENS):
            rows = slice(start, start + SCORED_TOKENS)
            top = sequence.sampling.prompt_logprobs or 0
            sequence.add_scores(score(logits[rows], sequence.tokens[1:][rows], top))

    def _applying(self, adapter: str | None) -> Any:
        if adapter in self._peft_names:
            self._model.set_adapter(self._peft_names[adapter])
        elif self._peft_names:
            return self._model.disable_adapter()
        return contextlib.nullcontext()


def _load(spec: ChatSpec, device: torch.device) -> tuple[Any, int]:
    """The model and its context length."""
    config = AutoConfig.from_pretrained(spec.model, trust_remote_code=spec.trust_remote_code)
    context = extend_context(config.get_text_config(), spec)
    dtype = "float32" if spec.dtype == "auto" and device.type == "cpu" else spec.dtype
    model = load_pretrained(
        AutoModelForImageTextToText if takes_images(config) else AutoModelForCausalLM,
        spec.model,
        config=config,
        dtype=dtype,
        device_map={"": device},
        trust_remote_code=spec.trust_remote_code,
    )
    if getattr(config, "quantization_config", None) and not getattr(model, "is_quantized", False):
        raise ValueError("it does not know that method")  # and has cast the raw bits to floats
    model.generation_config = GenerationConfig(do_sample=False, pad_token_id=0)
    return model, context


def _fit_embeddings(model: Any, adapters: dict[str | None, LoraAdapter]) -> None:
    """Resize the vocabulary to that of adapters that were trained with tokens added."""
    sizes = {
        adapter.source: adapter.weights.shape(key)[0]
        for adapter in adapters.values()
        for key in adapter.embeddings.values()
    }
    if len(set(sizes.values())) > 1:
        raise StartupError(
            f"the adapters' vocabularies differ in size ({sizes}): give each a model of its own"
        )
    for size in set(sizes.values()) - {len(model.get_input_embeddings().weight)}:
        model.resize_token_embeddings(size, mean_resizing=False)  # PEFT fills in the new rows
