"""From a spec to a running rank: the decoder where it covers the model, else `generate`."""

import threading
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

import torch

from antiphon.chat.engines.hf.cores.batching import BatchingCore
from antiphon.chat.engines.hf.decoder.loader import ModelWeights
from antiphon.chat.engines.hf.engine import EngineCore
from antiphon.chat.engines.hf.layout.architecture import UnsupportedModel
from antiphon.chat.engines.hf.layout.rank_config import RankConfig, make_rank_config, unshardable
from antiphon.chat.engines.hf.preprocessor import Preprocessor
from antiphon.chat.engines.hf.runner.rank_startup import StartedRank, compute_dtype, start_rank
from antiphon.chat.engines.hf.scheduling.block_pool import BlockPool
from antiphon.chat.engines.hf.scheduling.scheduler import Scheduler
from antiphon.chat.engines.hf.vision.embedder import load_image_embedder
from antiphon.chat.engines.hf.vision.families import KEY_PREFIXES
from antiphon.chat.engines.hf.vision.llava_folder import with_llava
from antiphon.chat.engines.interface import Capabilities
from antiphon.chat.model_files.checkpoint import Checkpoint
from antiphon.chat.model_files.lora_adapters import open_adapters
from antiphon.chat.types import ChatSpec
from antiphon.errors import StartupError, Unavailable
from antiphon.parallel import Mapping
from antiphon.parallel.devices import launched_mapping, rank_device
from antiphon.system.gpus import find_gpus, require_usable, usable_devices

_ALL_THREADS = torch.get_num_threads()  # before any engine has changed it


def open_core(spec: ChatSpec) -> EngineCore:
    """Call it on the thread that will run the model."""
    spec = with_llava(spec)
    try:
        config, weights = _prepare(spec)
    except UnsupportedModel as reason:
        from antiphon.chat.engines.hf.cores.transformers_generate import TransformersCore

        return TransformersCore(spec, _claim_device(spec, Mapping()), str(reason))

    device, model = _claim_device(spec, config.shard.mapping), config.shard.architecture
    # Before the decoder, whose cache takes the memory that is left.
    embedder = load_image_embedder(spec, model.hidden_size, device, compute_dtype(spec, device))
    rank = start_rank(config, weights, device)
    scaling = config.scaling
    scheduler = Scheduler(
        BlockPool(rank.runner.blocks),
        spec.max_batch_size,
        rank.prefill_tokens,
        stages=spec.pp,
        ntk_from=None if scaling.ntk_factor is None else scaling.trained_length,
        cheap_tokens=128 if device.type == "cuda" else min(max(4, torch.get_num_threads()), 16),
    )
    capabilities = Capabilities(
        "hf",
        rank.context_length,
        model.vocab_size,
        json_schema=True,
        image_token=embedder.image_token if embedder else None,
    )
    preprocessor = Preprocessor(spec, capabilities, embedder.expand if embedder else None)
    core = BatchingCore(rank, scheduler, capabilities, preprocessor, weights)
    rank.watchdog.start()
    # A GPU has further kernels to compile for long prompts. A CPU has not.
    core.warm_up(rank.prefill_tokens if rank.runner.group.device.type == "cuda" else 2)
    return core


def run_follower(spec: ChatSpec) -> None:
    started: Future[StartedRank] = Future()
    finished: Future[None] = Future()

    def work() -> None:
        try:
            config, weights = _prepare(with_llava(spec))
            if config.shard.mapping.rank == 0:
                raise StartupError("rank 0 leads: it calls open_engine, not follow")
            rank = start_rank(config, weights, _claim_device(spec, config.shard.mapping))
            rank.watchdog.start()
            started.set_result(rank)
            rank.runner.follow()
            finished.set_result(None)
        except BaseException as error:
            (finished if started.done() else started).set_exception(error)

    # The work has a thread of its own, so that this one can leave it if it is stuck.
    threading.Thread(target=work, name="hf-engine", daemon=True).start()
    rank = started.result()
    group_ended = rank.watchdog.ended
    endings: list[Future[Any]] = [finished, group_ended]
    wait(endings, return_when=FIRST_COMPLETED)
    if finished.done() and (error := finished.exception()):
        raise Unavailable(f"the step failed: {error}") from error
    if reason := group_ended.result():
        raise Unavailable(reason)
    if not wait([finished], timeout=5).done or finished.exception():
        raise Unavailable("rank 0 has given the group up")
    rank.runner.graphs = None  # NCCL waits for the graphs that hold its operations
    rank.runner.group.leave()


def _prepare(spec: ChatSpec) -> tuple[RankConfig, ModelWeights]:
    """Refuse all that can be refused before any rank waits for another."""
    try:
        make_rank_config(spec, spec.mapping())  # an impossible layout, before a wrong launch
        config = make_rank_config(spec, launched_mapping(spec.mapping()))
        checkpoint = Checkpoint(config.repository)
        checkpoint.rename(KEY_PREFIXES)
        weights = ModelWeights(
            checkpoint, open_adapters(spec), slots=spec.adapter_slots, slot_rank=spec.max_lora_rank
        )
        weights.check(config.shard.architecture)
    except UnsupportedModel as reason:
        if spec.tp * spec.pp > 1:
            raise unshardable(spec, reason) from reason
        raise
    return config, weights


def _claim_device(spec: ChatSpec, mapping: Mapping) -> torch.device:
    device = torch.device(_choose_device(spec.devices, mapping))
    if device.type == "cuda":
        torch.cuda.set_device(device)
    torch.set_num_threads(spec.threads or max(_ALL_THREADS // mapping.ranks_per_host, 1))
    return device


def _choose_device(devices: tuple[str, ...], mapping: Mapping) -> str:
    gpus = [] if devices == ("cpu",) else find_gpus()
    if devices:
        device = rank_device(mapping, devices, len(gpus))
        require_usable(device, gpus)
        return device
    usable = usable_devices(gpus)
    device = rank_device(mapping, (), len(usable))
    return device if device == "cpu" else usable[int(device.removeprefix("cuda:"))]
