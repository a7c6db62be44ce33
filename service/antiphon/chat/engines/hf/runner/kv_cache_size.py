"""How many cache blocks a rank may have."""

from typing import NamedTuple

import torch

from antiphon.chat.engines.hf.layout.shard import Shard
from antiphon.chat.engines.hf.scheduling.block_pool import blocks_for
from antiphon.chat.engines.hf.scheduling.sharing import SCORED_TOKENS
from antiphon.chat.engines.sizes import cache_beside_reserve
from antiphon.chat.types import ChatSpec
from antiphon.errors import StartupError
from antiphon.system.resources import usable_memory

GIB = 1 << 30
_CPU_CACHE = 2 * GIB  # unless one whole context takes more
_CUDA_CONTEXT = GIB // 2  # what a process takes of a card besides torch's own allocations


class GpuMemory(NamedTuple):
    """Bytes of a GPU once the weights are on it."""

    total: int
    free: int
    ours: int


def cache_blocks(
    spec: ChatSpec,
    shard: Shard,
    context: int,
    block_bytes: int,
    step_tokens: int,
    device: torch.device,
) -> int:
    if device.type == "cuda":
        torch.cuda.empty_cache()
        free, total = torch.cuda.mem_get_info(device)
        card = GpuMemory(total, free, torch.cuda.memory_reserved(device) + _CUDA_CONTEXT)
        size = gpu_cache_bytes(spec, card, _workspace(shard, step_tokens, spec.max_batch_size))
    elif spec.kv_cache_bytes is not None:
        if (size := spec.kv_cache_bytes) > usable_memory():
            raise StartupError(f"kv_cache_bytes is {size}, and this host has {usable_memory()}")
    else:
        wanted = max(_CPU_CACHE // shard.mapping.world_size, blocks_for(context) * block_bytes)
        size = min(wanted, usable_memory() // 4 // shard.mapping.ranks_per_host)
    if size < block_bytes:
        room = "the memory left" if spec.kv_cache_bytes is None else "kv_cache_bytes"
        raise StartupError(
            f"{room} is {size}, and the smallest cache of {spec.model} takes {block_bytes}"
        )
    if spec.kv_cache_bytes is not None:
        return size // block_bytes
    # Room for every slot at full length, and as much again for prefixes, is all that is of use.
    return min(size // block_bytes, 2 * spec.max_batch_size * blocks_for(context))


def gpu_cache_bytes(spec: ChatSpec, card: GpuMemory, workspace: int) -> int:
    """With no setting, a quarter of the card, up to 8 GiB, is left for a speech model."""
    room, limit = card.free - workspace, "the card's free memory"
    if spec.gpu_memory_fraction is not None:
        room = min(room, int(spec.gpu_memory_fraction * card.total) - card.ours - workspace)
        limit = f"gpu_memory_fraction {spec.gpu_memory_fraction}"
    if room <= 0 or room < (spec.kv_cache_bytes or 0):
        wanted = f"{spec.kv_cache_bytes / GIB:.1f} GiB of" if spec.kv_cache_bytes else "a"
        raise StartupError(
            f"{limit} leaves no room for {wanted} KV cache: the model takes "
            f"{(card.ours + workspace) / GIB:.1f} GiB of {card.total / GIB:.1f}, "
            f"and {card.free / GIB:.1f} are free"
        )
    if spec.kv_cache_bytes is not None:
        return spec.kv_cache_bytes
    if spec.gpu_memory_fraction is not None:
        return room
    if spec.gpu_reserve_bytes is not None:
        return cache_beside_reserve(room, spec.gpu_reserve_bytes)
    return max(room - min(card.total // 4, 8 * GIB), room // 4)


def _workspace(shard: Shard, step_tokens: int, batch_size: int) -> int:
    """A generous guess at the activations of the largest step, its sampling and the graphs."""
    model = shard.architecture
    width = 8 * model.hidden_size + 4 * model.mlp_size // shard.mapping.tp_size
    if experts := model.experts:
        width += experts.per_token * (4 * model.hidden_size + 4 * experts.size)
    logits = (64 * batch_size + 16 * SCORED_TOKENS) * model.vocab_size
    return 4 * (step_tokens + batch_size) * width + logits + GIB // 2
