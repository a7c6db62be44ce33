"""Getting LMDeploy its GPUs, files and settings, and starting it."""

import asyncio
import importlib
import logging
import os
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType

import torch
from huggingface_hub import snapshot_download

from antiphon.chat.engines.external.model_info import ExternalModelInfo
from antiphon.chat.engines.external.startup_checks import configure
from antiphon.chat.engines.lmdeploy import settings
from antiphon.chat.engines.lmdeploy.adapters import write_plain_adapter
from antiphon.chat.engines.lmdeploy.backend import LmdeployBackend
from antiphon.chat.model_files.repository import read_json_object
from antiphon.chat.types import ChatSpec
from antiphon.errors import StartupError
from antiphon.parallel.devices import rank_devices

_SMALL_FILES = ["*.json", "*.model", "*.txt", "*.tiktoken", "*.jinja", "*.py"]
_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin", "*.safetensors")  # the first that it has


def load_backend(spec: ChatSpec) -> LmdeployBackend:
    """Call it on the loop that is to run the engine."""
    devices = _claim_devices(spec)
    if spec.threads:
        torch.set_num_threads(spec.threads)
        os.environ["OMP_NUM_THREADS"] = str(spec.threads)
    model = ExternalModelInfo.read(spec)
    folder, weight_bytes = _fetch(model.source)
    free, total = torch.cuda.mem_get_info()
    memory = settings.RankMemory(total, free, weight_bytes // len(devices))

    lmdeploy = _import_lmdeploy()
    from lmdeploy.serve.core import AsyncEngine, VLAsyncEngine

    backend = settings.backend_name(spec)
    turbomind = backend == "turbomind"
    config_class = lmdeploy.TurbomindEngineConfig if turbomind else lmdeploy.PytorchEngineConfig
    image_token = settings.image_token(spec, model)
    engine_class = AsyncEngine if image_token is None else VLAsyncEngine
    names = {name: f"adapter-{number}" for number, name in enumerate(model.adapters)}
    with TemporaryDirectory(prefix="antiphon-adapters-") as scratch:
        adapters = {alias: Path(scratch, alias) for alias in names.values()}
        for name, adapter in model.adapters.items():
            write_plain_adapter(adapter, model.modules, adapters[names[name]])
        paths = {alias: str(path) for alias, path in adapters.items()}
        engine = engine_class(
            str(folder),
            backend=backend,
            backend_config=configure(
                config_class, settings.engine_config(spec, model, memory, paths)
            ),
            # It gets ids, and should not spend time looking for a template to make them with.
            chat_template_config=lmdeploy.ChatTemplateConfig("base"),
            trust_remote_code=spec.trust_remote_code,
        )
    try:
        if image_token is not None:  # for LLaVA it would take the padding token
            engine.vl_encoder.model.image_token_id = image_token
        engine.start_loop(asyncio.get_running_loop(), use_async_api=True)
        loaded = LmdeployBackend(engine, names, devices, lmdeploy.__version__, image_token)
        if (room := loaded.capabilities.context_length) < (spec.context_length or 0):
            raise StartupError(
                f"context_length is {spec.context_length}, but the KV cache holds {room} tokens: "
                "raise kv_cache_bytes or gpu_memory_fraction"
            )
    except BaseException:
        engine.close()
        raise
    return loaded


def _claim_devices(spec: ChatSpec) -> list[str]:
    """The device of each rank. LMDeploy takes the first visible GPUs, so hide the others."""
    gpus = torch.cuda.device_count()
    if not gpus or (devices := rank_devices(spec.mapping(), spec.devices, gpus))[0] == "cpu":
        cause = 'devices is "cpu"' if gpus else "torch finds none (check `nvidia-smi`)"
        raise StartupError(f'LMDeploy needs a GPU, but {cause}. On a CPU, use engine = "hf"')
    wanted = [int(device.removeprefix("cuda:")) for device in devices]
    if wanted != list(range(len(wanted))):
        if torch.cuda.is_initialized():
            raise StartupError(
                f"this process uses CUDA already, so LMDeploy cannot move to {', '.join(devices)}: "
                "choose the GPUs with CUDA_VISIBLE_DEVICES instead of devices"
            )
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        ids = visible.split(",") if visible else [str(index) for index in range(gpus)]
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(ids[index] for index in wanted)
    return devices


def _fetch(source: str) -> tuple[Path, int]:
    """The model's folder and the size of its weights. LMDeploy would download every format."""

    def with_files(patterns: Iterable[str]) -> Path:
        if Path(source).is_dir():
            return Path(source)
        return Path(snapshot_download(source, allow_patterns=[*_SMALL_FILES, *patterns]))

    folder = with_files(())
    for name in _WEIGHT_FILES:
        index = folder / f"{name}.index.json"
        names = set(read_json_object(index)["weight_map"].values()) if index.exists() else {name}
        folder = with_files(names)
        if size := sum(file.stat().st_size for each in names for file in folder.glob(each)):
            return folder, size
    raise StartupError(f"{source} has no weights: expected {' or '.join(_WEIGHT_FILES)}")


def _import_lmdeploy() -> ModuleType:
    """Its import mutes the program's own log below errors, and sends its own to standard output."""
    levels = {handler: handler.level for handler in logging.root.handlers}
    lmdeploy = importlib.import_module("lmdeploy")
    for handler, level in levels.items():
        handler.setLevel(level)
    logger = logging.getLogger("lmdeploy")
    logger.handlers.clear()
    logger.propagate = True
    logger.setLevel(logging.WARNING)
    return lmdeploy
