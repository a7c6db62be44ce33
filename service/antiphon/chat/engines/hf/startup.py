"""From a spec to a running rank: the decoder where it covers the model, else `generate`."""

import threading
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

import torch

from antiphon.chat.engine import Capabilities
from antiphon.chat.engines.hf.architecture import NotCovered
from antiphon.chat.engines.hf.batching import BatchingCore
from antiphon.chat.engines.hf.blocks import BlockPool
from antiphon.chat.engines.hf.engine import Core
from antiphon.chat.engines.hf.intake import Intake
from antiphon.chat.engines.hf.loader import Weights
from antiphon.chat.engines.hf.plan import Plan, make_plan, unshardable
from antiphon.chat.engines.hf.rank import Rank, start_rank
from antiphon.chat.engines.hf.scheduler import Scheduler
from antiphon.chat.engines.hf.vision.families import KEY_PREFIXES, with_llava
from antiphon.chat.engines.hf.vision.opening import open_sight
from antiphon.chat.engines.weights.adapters import open_adapters
from antiphon.chat.engines.weights.checkpoint import Checkpoint
from antiphon.chat.types import ChatSpec
from antiphon.errors import StartupError, Unavailable
from antiphon.parallel import Mapping
from antiphon.parallel.devices import launched_mapping, rank_device

_ALL_THREADS = torch.get_num_threads()  # before any engine has changed it


def open_core(spec: ChatSpec) -> Core:
    """Call it on the thread that will run the model."""
    spec = with_llava(spec)
    try:
        plan, weights = _prepare(spec)
    except NotCovered as reason:
        from antiphon.chat.engines.hf.fallback import GenerateCore

        return GenerateCore(spec, _claim_device(spec, Mapping()), str(reason))

    device, model = _claim_device(spec, plan.shard.mapping), plan.shard.architecture
    # Before the decoder, whose cache takes the memory that is left.
    sight = open_sight(spec, model.hidden_size, device, _encoder_dtype(spec, device))
    rank = start_rank(plan, weights, device)
    positions = plan.positions
    scheduler = Scheduler(
        BlockPool(rank.stage.blocks),
        spec.max_batch_size,
        rank.prefill_tokens,
        stages=spec.pp,
        ntk_from=None if positions.ntk_factor is None else positions.trained_length,
    )
    capabilities = Capabilities(
        "hf",
        rank.context_length,
        model.vocab_size,
        json_schema=True,
        image_token=sight.image_token if sight else None,
    )
    intake = Intake(spec, capabilities, sight.expand if sight else None)
    core = BatchingCore(rank.stage, scheduler, rank.watchdog, capabilities, rank.statuses, intake)
    rank.watchdog.start()
    # A GPU has further kernels to compile for long prompts. A CPU has not.
    core.warm_up(rank.prefill_tokens if rank.stage.group.device.type == "cuda" else 2)
    return core


def run_follower(spec: ChatSpec) -> None:
    started: Future[Rank] = Future()
    finished: Future[None] = Future()

    def work() -> None:
        try:
            plan, weights = _prepare(with_llava(spec))
            if plan.shard.mapping.rank == 0:
                raise StartupError("rank 0 leads: it calls open_engine, not follow")
            rank = start_rank(plan, weights, _claim_device(spec, plan.shard.mapping))
            rank.watchdog.start()
            started.set_result(rank)
            rank.stage.follow()
            finished.set_result(None)
        except BaseException as error:
            (finished if started.done() else started).set_exception(error)

    # The work has a thread of its own, so that this one can leave it if it is stuck.
    threading.Thread(target=work, name="hf-engine", daemon=True).start()
    rank = started.result()
    verdict = rank.watchdog.ended
    endings: list[Future[Any]] = [finished, verdict]
    wait(endings, return_when=FIRST_COMPLETED)
    if finished.done() and (error := finished.exception()):
        raise Unavailable(f"the step failed: {error}") from error
    if reason := verdict.result():
        raise Unavailable(reason)
    if not wait([finished], timeout=5).done or finished.exception():
        raise Unavailable("rank 0 has given the group up")
    rank.stage.graphs = None  # NCCL waits for the graphs that hold its operations
    rank.stage.group.leave()


def _prepare(spec: ChatSpec) -> tuple[Plan, Weights]:
    """Refuse all that can be refused before any rank waits for another."""
    try:
        make_plan(spec, spec.mapping())  # an impossible layout, before a wrong launch
        plan = make_plan(spec, launched_mapping(spec.mapping()))
        checkpoint = Checkpoint(plan.repository)
        checkpoint.rename(KEY_PREFIXES)
        weights = Weights(checkpoint, open_adapters(spec))
        weights.check(plan.shard.architecture)
    except NotCovered as reason:
        if spec.tp * spec.pp > 1:
            raise unshardable(spec, reason) from reason
        raise
    return plan, weights


def _encoder_dtype(spec: ChatSpec, device: torch.device) -> torch.dtype:
    if device.type == "cpu" or spec.dtype == "float32":
        return torch.float32
    has_bfloat16 = torch.cuda.get_device_capability(device) >= (8, 0)
    return torch.bfloat16 if has_bfloat16 and spec.dtype != "float16" else torch.float16


def _claim_device(spec: ChatSpec, mapping: Mapping) -> torch.device:
    device = torch.device(rank_device(mapping, spec.devices, torch.cuda.device_count()))
    if device.type == "cuda":
        torch.cuda.set_device(device)
    neighbours = min(mapping.gpus_per_node, mapping.world_size)
    torch.set_num_threads(spec.threads or max(_ALL_THREADS // neighbours, 1))
    return device
