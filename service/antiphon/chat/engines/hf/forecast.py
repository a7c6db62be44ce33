"""Which code would run a model on a device, from its `config.json` alone."""

import torch

from antiphon.chat.engines.hf.backends.selection import choose_backend
from antiphon.chat.engines.hf.layout.architecture import UnsupportedModel
from antiphon.chat.engines.hf.layout.rank_config import make_rank_config
from antiphon.chat.engines.hf.runner.rank_startup import compute_dtype, is_quantized
from antiphon.chat.engines.hf.vision.llava_folder import with_llava
from antiphon.chat.types import ChatSpec
from antiphon.errors import StartupError
from antiphon.system.rank_status import Forecast


def forecast(spec: ChatSpec, device: str) -> Forecast:
    """Runs the kernels' start-up check at the model's shapes."""
    try:
        shard = make_rank_config(with_llava(spec), spec.mapping()).shard
    except UnsupportedModel as reason:
        if spec.quantization:
            message = f"quantization cannot be honoured for {spec.model}: {reason}"
            raise StartupError(message) from reason
        return Forecast({"model": "transformers"}, (str(reason),))
    place = torch.device(device)
    stored = torch.int8 if is_quantized(spec, place) else None
    dtype = compute_dtype(spec, place, shard.architecture.dtype)
    with torch.cuda.device(place if place.type == "cuda" else -1), torch.inference_mode():
        backend, notes = choose_backend(shard, place, dtype, stored or dtype)
    return Forecast({"model": backend.name + "+graph" * backend.capturable}, tuple(notes))
