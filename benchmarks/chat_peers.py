"""What the chat engine is compared with. Each takes prompts and gives greedy answers, as ids."""

from typing import Any

import torch
from transformers import AutoModelForCausalLM, ContinuousBatchingConfig, GenerationConfig, logging

from antiphon.chat.types import ChatSpec
from benchmarks.chat_engine import Answerer, Ids


def open_transformers(spec: ChatSpec, is_batching: bool) -> Answerer:
    logging.disable_progress_bar()
    torch.set_num_threads(spec.threads)
    (device,) = spec.devices
    dtype = torch.float32 if device == "cpu" else torch.bfloat16
    model = AutoModelForCausalLM.from_pretrained(spec.model, dtype=dtype).to(device)
    return continuous_batching(start_manager(model)) if is_batching else generate(model)


def generate(model: Any) -> Answerer:
    """transformers' `generate`, on all the prompts as one batch."""
    model.generation_config = GenerationConfig(do_sample=False, pad_token_id=0)

    def answer(prompts: Ids, count: int) -> Ids:
        ids = torch.tensor(prompts, device=model.device)
        out = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=count)
        return list(out[:, ids.shape[1] :].tolist())

    return answer


def continuous_batching(manager: Any) -> Answerer:
    def answer(prompts: Ids, count: int) -> Ids:
        names = [manager.add_request(prompt, max_new_tokens=count) for prompt in prompts]
        results = {}
        while len(results) < len(names):
            result = manager.get_result(timeout=600)
            if result is None or result.error:
                raise RuntimeError(f"continuous batching failed: {result and result.error}")
            results[result.request_id] = result.generated_tokens
        return [results[name] for name in names]

    return answer


def start_manager(model: Any) -> Any:
    """transformers' continuous batching. It takes the model's attention over until it stops."""
    manager = model.init_continuous_batching(
        GenerationConfig(do_sample=False, eos_token_id=-1, pad_token_id=0),
        ContinuousBatchingConfig(num_blocks=32, max_batch_tokens=512),
    )
    manager.start()
    return manager
