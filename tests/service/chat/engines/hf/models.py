"""Tiny random-weight checkpoints, and transformers' own answers from them."""

import json
import random

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM

VOCAB = 131  # like the other sizes, a multiple of neither a panel nor a number of ranks
SIZES = {
    "vocab_size": VOCAB,
    "hidden_size": 72,
    "intermediate_size": 50,
    "num_hidden_layers": 2,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "max_position_embeddings": 256,
    "initializer_range": 0.2,
    "bos_token_id": None,
    "eos_token_id": None,
    "pad_token_id": None,
}
GRANITE = {
    "embedding_multiplier": 3.0,
    "attention_multiplier": 0.2,
    "residual_multiplier": 0.6,
    "logits_scaling": 1.5,
    "tie_word_embeddings": True,
}
QWEN_MOE = {"num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 20}
WINDOW = {"use_sliding_window": True, "sliding_window": 37, "max_window_layers": 1}
FAMILIES = {
    "llama": {"attention_bias": True, "mlp_bias": True},
    "mistral": {"sliding_window": 37, "head_dim": 40},
    "qwen2": {"tie_word_embeddings": True, **WINDOW},
    "qwen3": {"head_dim": 16, "num_key_value_heads": 1},
    "granite": {**GRANITE, "num_key_value_heads": 9},
    "mixtral": {"num_local_experts": 5},
    "qwen2_moe": {**QWEN_MOE, "shared_expert_intermediate_size": 27, **WINDOW},
    "qwen3_moe": {**QWEN_MOE, "norm_topk_prob": True, "mlp_only_layers": [0]},
    "granitemoe": {**GRANITE, "num_local_experts": 5},
}


def make_model(folder, family="llama", dtype=torch.float32, **settings):
    """Save a model, and return it in float32. Norms and biases are random too."""
    config = AutoConfig.for_model(family, **(SIZES | FAMILIES.get(family, {}) | settings))
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config, experts_implementation="eager")
    model.eval().requires_grad_(False)
    for name, values in model.named_parameters():
        if values.ndim == 1:
            values.normal_(0 if name.endswith("bias") else 1, 0.2)
    model.to(dtype).save_pretrained(folder)
    return load_model(folder) if dtype != torch.float32 else model


def load_model(folder, **settings):
    settings |= {"dtype": torch.float32, "experts_implementation": "eager"}
    return AutoModelForCausalLM.from_pretrained(folder, **settings).eval()


def make_adapter(base, folder, seed=1, **settings):
    """Save a random LoRA of the model in `base`, and return the two together under PEFT."""
    from peft import LoraConfig, get_peft_model

    torch.manual_seed(seed)
    targets = ["q_proj", "v_proj", "o_proj", "up_proj", "down_proj"]
    settings = {"r": 4, "lora_alpha": 4, "target_modules": targets} | settings
    model = get_peft_model(load_model(base), LoraConfig(init_lora_weights=False, **settings))
    model.save_pretrained(folder)
    return model.eval()


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def edit_weights(path, change):
    tensors = change({key: tensor.clone() for key, tensor in load_file(path).items()})
    save_file({key: t.contiguous() for key, t in tensors.items()}, path, {"format": "pt"})


def prompt(length, seed=0, vocab=VOCAB):
    return tuple(random.Random(f"{length} {seed}").choices(range(vocab), k=length))


def generate(model, ids, count, **settings):
    """Greedy tokens, and the log-probabilities at each step: [count, vocab]."""
    tokens = torch.tensor([ids], device=model.device)
    result = model.generate(
        input_ids=tokens,
        attention_mask=torch.ones_like(tokens),
        max_new_tokens=count,
        do_sample=False,
        eos_token_id=[],
        output_logits=True,
        return_dict_in_generate=True,
        pad_token_id=0,
        **settings,
    )
    return result.sequences[0, len(ids) :].tolist(), torch.cat(result.logits).log_softmax(-1).cpu()


def assert_matches(answer, model, ids, tolerance=2e-4):
    """`answer` has `generate`'s tokens, and its runners-up have the same log-probabilities."""
    tokens, logprobs = generate(model, ids, len(answer.tokens))
    assert answer.tokens == tokens
    for ours, theirs in zip(answer.logprobs, logprobs, strict=True):
        assert ours.top
        assert max(abs(value - theirs[token]) for token, value in ours.top) < tolerance


def assert_scored(answer, model, ids, tolerance=2e-4):
    """Each token of the prompt but the first has the log-probability that `model` gives it."""
    with torch.no_grad():
        rows = model(input_ids=torch.tensor([ids])).logits[0, :-1].log_softmax(-1)
    for token, ours, row in zip(ids[1:], answer.prompt_logprobs, rows, strict=True):
        assert abs(ours.chosen - row[token]) < tolerance
        assert abs(ours.top[0][1] - row.max()) < tolerance
