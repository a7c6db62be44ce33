"""Bringing one rank up, in step with the others."""

import hashlib
import json
import logging
import os
import socket
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import torch

from antiphon.chat.engines.hf.blocks import BLOCK_SIZE
from antiphon.chat.engines.hf.gpu.graphs import capture_graphs
from antiphon.chat.engines.hf.loader import Weights, load_decoder
from antiphon.chat.engines.hf.memory import cache_blocks
from antiphon.chat.engines.hf.model import Decoder
from antiphon.chat.engines.hf.plan import Plan
from antiphon.chat.engines.hf.selection import choose_backend
from antiphon.chat.engines.hf.stage import Stage
from antiphon.errors import StartupError
from antiphon.parallel.group import Group
from antiphon.parallel.watchdog import Watchdog
from antiphon.system.rank_status import RankStatus

logger = logging.getLogger(__name__)

_DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
_GPU_PREFILL_TOKENS = 2048
_CPU_LAYER_PRODUCTS = 4e9  # in one step, for each thread: about a tenth of a second


class Rank(NamedTuple):
    stage: Stage
    watchdog: Watchdog
    context_length: int
    prefill_tokens: int  # in one step
    statuses: list[RankStatus]  # of the whole group


def start_rank(plan: Plan, weights: Weights, device: torch.device) -> Rank:
    """Join the group and load. If any rank cannot, all raise the same `StartupError`."""
    spec, mapping = plan.spec, plan.shard.mapping
    group = Group(mapping, device)
    watchdog = Watchdog(group)
    prefill_tokens = _prefill_tokens(plan, device)
    try:
        decoder, notes = _load(plan, weights, device)
        block_bytes = sum(part.nbytes for cache in decoder.new_caches(1) for part in cache)
        context = plan.positions.context_length
        blocks = cache_blocks(spec, plan.shard, context, block_bytes, prefill_tokens, device)
    except (StartupError, torch.OutOfMemoryError) as error:
        _agree(group, {"error": _explain(plan, error)})
        raise
    reports = _agree(group, {"blocks": blocks, "identity": _identity(plan, decoder)})
    if len({report["identity"] for report in reports}) > 1:
        raise StartupError("the ranks were started with different models, adapters or settings")
    blocks = min(report["blocks"] for report in reports)
    if context > (room := blocks * BLOCK_SIZE):
        shortage = f"the KV cache holds {room} tokens, fewer than the context of {context}"
        if spec.context_length is not None:
            raise StartupError(f"{shortage}: raise kv_cache_bytes or lower context_length")
        if mapping.rank == 0:
            notes.append(f"{shortage}, so that is the limit; kv_cache_bytes raises it")
        context = room

    decoder.all_reduce, decoder.on_layer = group.all_reduce, watchdog.tick
    stage = Stage(decoder, group, blocks)
    if all(r["able"] for r in _agree(group, {"able": decoder.backend.capturable})):
        graphs, note = capture_graphs(decoder, stage.caches, spec.max_batch_size, context)
        if all(r["captured"] for r in _agree(group, {"captured": graphs is not None})):
            stage.graphs = graphs
        else:
            notes.append(f"decoding runs without CUDA graphs ({note or 'they failed on a peer'})")
    for note in notes:
        logger.warning("%s: %s", spec.model, note)

    status = RankStatus(
        rank=mapping.rank,
        pid=os.getpid(),
        host=socket.gethostname(),
        device=str(device),
        paths={"model": decoder.backend.name + ("+graph" if stage.graphs else "")},
        shard=plan.shard.describe() | {"cache_tokens": str(room)},
        weight_bytes=decoder.weight_bytes,
        notes=tuple(notes),
    )
    statuses = [RankStatus(**fields) for fields in _agree(group, asdict(status))]
    statuses = [replace(status, notes=tuple(status.notes)) for status in statuses]
    return Rank(stage, watchdog, context, prefill_tokens, statuses)


def _load(plan: Plan, weights: Weights, device: torch.device) -> tuple[Decoder, list[str]]:
    asked = _DTYPES.get(plan.spec.dtype)
    stored = _DTYPES.get(plan.shard.architecture.dtype, torch.float32)
    if device.type == "cpu":
        dtype = torch.float32
        if asked not in (None, torch.float32):  # widening would change nothing but the speed
            weights, stored = weights._replace(dtype=asked), asked
    else:
        fast_bfloat16 = torch.cuda.get_device_capability(device) >= (8, 0)
        narrow = torch.bfloat16 if fast_bfloat16 and stored != torch.float16 else torch.float16
        dtype = stored = asked or narrow
    backend, notes = choose_backend(plan.shard, device, dtype, stored)
    return load_decoder(plan.shard, plan.positions, weights, backend), notes


def _prefill_tokens(plan: Plan, device: torch.device) -> int:
    """Few enough that a long prompt neither holds up other answers nor looks like a hang."""
    if device.type == "cuda":
        return _GPU_PREFILL_TOKENS
    layer_size = plan.shard.parameters / len(plan.shard.layers)
    return max(32, min(int(_CPU_LAYER_PRODUCTS * torch.get_num_threads() / layer_size), 256))


def _agree(group: Group, report: dict[str, Any]) -> list[dict[str, Any]]:
    try:
        reports = [json.loads(text) for text in group.exchange(json.dumps(report).encode())]
    except RuntimeError as error:
        raise StartupError(report.get("error") or f"a rank died in start-up: {error}") from error
    for rank, theirs in enumerate(reports):
        if "error" in theirs:
            raise StartupError((f"rank {rank}: " if len(reports) > 1 else "") + theirs["error"])
    return reports


def _identity(plan: Plan, decoder: Decoder) -> str:
    """What the ranks must have in common. Paths may differ between hosts."""
    spec = plan.spec
    shared = (plan.shard.architecture, plan.positions, decoder.adapters, decoder.backend.dtype)
    return hashlib.sha256(repr((shared, spec.tp, spec.max_batch_size)).encode()).hexdigest()


def _explain(plan: Plan, error: Exception) -> str:
    if isinstance(error, StartupError):
        return error.message
    return (
        f"{plan.spec.model} does not fit on the GPU: this rank holds "
        f"{plan.shard.parameters / 1e9:.1f} billion parameters. Raise tp or pp"
    )
