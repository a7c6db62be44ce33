"""A FastConformer with its matrix multiplications in 8-bit integers, by kernels of our own."""

import logging
from typing import Any

import torch

from antiphon.speech.networks.parakeet import Parakeet
from antiphon.speech.networks.weights import Checkpoint, PlainWeights, StreamedWeights
from antiphon.speech.runtimes.base import check_output, probe_clips
from antiphon.speech.runtimes.eager import TorchRuntime
from antiphon.speech.runtimes.heap import trim_heap
from antiphon.speech.runtimes.int8 import matmul, tile
from antiphon.speech.runtimes.int8.cache import Tensors, open_cached
from antiphon.speech.runtimes.int8.conformer import Int8Conformer
from antiphon.speech.runtimes.int8.weights import Int8Weights

logger = logging.getLogger(__name__)

_TOLERANCE = 0.15  # for `check_output`. Rounding alone moves Parakeet TDT's by 0.02 to 0.05.
_REPORTS = 5  # of progress, over one conversion


class Int8Runtime(TorchRuntime):
    def __init__(self, config: Any, extractor: Any, weights: Int8Weights) -> None:
        conformer = Int8Conformer(config.encoder_config, weights)
        super().__init__(Parakeet(config, extractor, weights, conformer))
        self.paths = {"acoustic": f"int8-{matmul.instructions()}"}


def require_avx2() -> None:
    if not tile.AVAILABLE:
        raise ValueError("the processor has no AVX2 instructions")


def open_int8(config: Any, extractor: Any, checkpoint: Checkpoint) -> tuple[Int8Runtime, list[str]]:
    """The runtime and notes. It is checked against fp32's output, which is cached too."""
    require_avx2()

    def convert() -> Tensors:
        logger.info("converting the encoder's weights to int8")
        tensors: Tensors = {}
        Int8Runtime(config, extractor, Int8Weights(_reporting(checkpoint), tensors))
        trim_heap()
        plain = TorchRuntime(Parakeet(config, extractor, StreamedWeights(checkpoint.read)))
        for index, output in enumerate(plain.run(probe_clips(plain.network.hop))):
            tensors[f"probe:{index}"] = torch.tensor(output)
        logger.info("converted the encoder's weights; compiling and checking its kernels")
        return tensors

    def checked(tensors: Tensors) -> Int8Runtime:
        runtime = Int8Runtime(
            config, extractor, Int8Weights(PlainWeights(checkpoint.read), tensors)
        )
        for index, output in enumerate(runtime.run(probe_clips(runtime.network.hop))):
            check_output(runtime.network, output, tensors[f"probe:{index}"].numpy(), _TOLERANCE)
        return runtime

    return open_cached(checkpoint.files, _settings(config, extractor), convert, checked)


def _settings(config: Any, extractor: Any) -> str:
    """What the tensors rest on besides the weights, in words that transformers' releases share."""
    encoder = config.encoder_config
    features = (extractor.hop_length, extractor.n_fft, extractor.win_length, extractor.preemphasis)
    return repr(
        (encoder.num_hidden_layers, encoder.num_attention_heads, encoder.scale_input, features)
    )


def _reporting(checkpoint: Checkpoint) -> PlainWeights:
    """Weights that log how many of the encoder's have been read."""
    waiting = {
        name for name in checkpoint.names if name.startswith("encoder.") and "weight" in name
    }
    count = len(waiting)

    def read(name: str) -> torch.Tensor:
        before = _REPORTS * len(waiting) // count
        waiting.discard(name)
        if (after := _REPORTS * len(waiting) // count) < before < _REPORTS:
            trim_heap()
            logger.info(
                "converted %d%% of the encoder's weights", 100 - 100 * (after + 1) // _REPORTS
            )
        return checkpoint.read(name)

    return PlainWeights(read)
