"""Bringing one rank up, in step with the others."""

import hashlib
import json
import logging
import os
import socket
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import torch

from antiphon.chat.engines.hf.backends.selection import choose_backend
from antiphon.chat.engines.hf.decoder.fusing import fuse_layers
from antiphon.chat.engines.hf.decoder.loader import ModelWeights, load_decoder
from antiphon.chat.engines.hf.decoder.model import Decoder
from antiphon.chat.engines.hf.layout.rank_config import RankConfig
from antiphon.chat.engines.hf.runner.cuda_graphs import capture_graphs
from antiphon.chat.engines.hf.runner.kv_cache_size import cache_blocks
from antiphon.chat.engines.hf.runner.model_runner import ModelRunner
from antiphon.chat.engines.hf.scheduling.block_pool import BLOCK_SIZE
from antiphon.chat.types import ChatSpec
from antiphon.errors import StartupError
from antiphon.parallel.group import RankGroup
from antiphon.parallel.watchdog import Watchdog
from antiphon.system.rank_status import RankStatus

logger = logging.getLogger(__name__)

_DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
_GPU_PREFILL_TOKENS = 2048
_CPU_LAYER_MULTIPLIES = 4e9  # in one step, for each thread: about a tenth of a second


class StartedRank(NamedTuple):
    runner: ModelRunner
    watchdog: Watchdog
    context_length: int
    prefill_tokens: int  # in one step
    statuses: list[RankStatus]  # of the whole group


def start_rank(config: RankConfig, weights: ModelWeights, device: torch.device) -> StartedRank:
    """Join the group and load. If any rank cannot, all raise the same `StartupError`."""
    spec, mapping = config.spec, config.shard.mapping
    group = RankGroup(mapping, device)
    watchdog = Watchdog(group)
    prefill_tokens = _prefill_tokens(config, device)
    try:
        decoder, notes = _load(config, weights, device)
        block_bytes = sum(part.nbytes for cache in decoder.new_caches(1) for part in cache)
        context = config.scaling.context_length
        blocks = cache_blocks(spec, config.shard, context, block_bytes, prefill_tokens, device)
    except (StartupError, torch.OutOfMemoryError) as error:
        _all_gather(group, {"error": _explain(config, error)})
        raise
    reports = _all_gather(group, {"blocks": blocks, "identity": _identity(config, decoder)})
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
    runner = ModelRunner(decoder, group, blocks)
    if all(r["able"] for r in _all_gather(group, {"able": decoder.backend.capturable})):
        graphs, note = capture_graphs(decoder, runner.caches, spec.max_batch_size, context)
        if all(r["captured"] for r in _all_gather(group, {"captured": graphs is not None})):
            runner.graphs = graphs
        else:
            notes.append(f"decoding runs without CUDA graphs ({note or 'they failed on a peer'})")
    for note in notes:
        logger.warning("%s: %s", spec.model, note)

    status = RankStatus(
        rank=mapping.rank,
        pid=os.getpid(),
        host=socket.gethostname(),
        device=str(device),
        paths={"model": decoder.backend.name + ("+graph" if runner.graphs else "")},
        shard=config.shard.describe() | {"cache_tokens": str(room)},
        weight_bytes=decoder.weight_bytes,
        notes=tuple(notes),
    )
    statuses = [RankStatus(**fields) for fields in _all_gather(group, asdict(status))]
    statuses = [replace(status, notes=tuple(status.notes)) for status in statuses]
    return StartedRank(runner, watchdog, context, prefill_tokens, statuses)


def compute_dtype(spec: ChatSpec, device: torch.device, stored: str | None = None) -> torch.dtype:
    """Of activations. `stored` names the checkpoint's."""
    if device.type == "cpu":
        return torch.float32
    use_bfloat16 = torch.cuda.get_device_capability(device) >= (8, 0) and stored != "float16"
    return _DTYPES.get(spec.dtype, torch.bfloat16 if use_bfloat16 else torch.float16)


def is_quantized(spec: ChatSpec, device: torch.device) -> bool:
    """Raises `StartupError` if it is asked for where it cannot be had."""
    if spec.quantization and device.type != "cpu":
        raise StartupError(
            f'quantization is for a CPU, not {device}: leave it out, or set devices = ["cpu"]'
        )
    return bool(spec.quantization)


def _load(
    config: RankConfig, weights: ModelWeights, device: torch.device
) -> tuple[Decoder, list[str]]:
    spec, in_files = config.spec, config.shard.architecture.dtype
    dtype = stored = compute_dtype(spec, device, in_files)
    if device.type == "cpu":
        if spec.dtype in ("bfloat16", "float16"):  # widening would change nothing but the speed
            weights = weights._replace(dtype=_DTYPES[spec.dtype])
        stored = weights.dtype or _DTYPES.get(in_files, torch.float32)
    if is_quantized(spec, device):
        weights, stored = weights._replace(quantized=True), torch.int8
    backend, notes = choose_backend(config.shard, device, dtype, stored)
    decoder = load_decoder(config.shard, config.scaling, weights, backend)
    return decoder, notes + fuse_layers(decoder)


def _prefill_tokens(config: RankConfig, device: torch.device) -> int:
    """Few enough that a long prompt neither holds up other answers nor looks like a hang."""
    if device.type == "cuda":
        return _GPU_PREFILL_TOKENS
    layer_size = config.shard.parameters / len(config.shard.layers)
    return max(32, min(int(_CPU_LAYER_MULTIPLIES * torch.get_num_threads() / layer_size), 256))


def _all_gather(group: RankGroup, report: dict[str, Any]) -> list[dict[str, Any]]:
    try:
        reports = [json.loads(text) for text in group.exchange(json.dumps(report).encode())]
    except RuntimeError as error:
        raise StartupError(report.get("error") or f"a rank died in start-up: {error}") from error
    for rank, theirs in enumerate(reports):
        if "error" in theirs:
            raise StartupError((f"rank {rank}: " if len(reports) > 1 else "") + theirs["error"])
    return reports


def _identity(config: RankConfig, decoder: Decoder) -> str:
    """What the ranks must have in common. Paths may differ between hosts."""
    spec = config.spec
    sizes = spec.tp, spec.max_batch_size, decoder.lora.slot_rank, spec.quantization
    shared = (config.shard.architecture, config.scaling, decoder.adapters, decoder.backend.dtype)
    return hashlib.sha256(repr((shared, sizes)).encode()).hexdigest()


def _explain(config: RankConfig, error: Exception) -> str:
    if isinstance(error, StartupError):
        return error.message
    return (
        f"{config.spec.model} does not fit on the GPU: this rank holds "
        f"{config.shard.parameters / 1e9:.1f} billion parameters. Raise tp or pp"
    )
