"""The transducer family's entry in the table of families: Parakeet TDT and RNN-T."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from antiphon.speech.recognizer import ModelDescription, Recognizer
from antiphon.speech.types import SpeechSpec
from antiphon.system.rank_status import Forecast
from antiphon_kernels import Vocabulary

NAME = "Parakeet transducer"


def supports(config: Any) -> bool:
    return config.model_type in ("parakeet_tdt", "parakeet_rnnt")


def vocabulary(config: Any, tokenizer: Any) -> Vocabulary:
    """One token for each of the joint's labels."""
    by_id = {index: token for token, index in tokenizer.get_vocab().items()}
    tokens = [by_id.get(index, f"<unused{index}>") for index in range(config.vocab_size)]
    return Vocabulary(tokens, config.blank_token_id)


def describe(source: str, config: Any, common: ModelDescription) -> ModelDescription:
    return replace(common, text_format="written")


def forecast_search(device: str) -> Forecast:
    from antiphon_kernels.transducer.gpu import check_device

    path, notes = check_device(device)
    return Forecast({"decoder": path}, notes)


def load(spec: SpeechSpec, description: ModelDescription, device: str) -> Recognizer:
    from transformers import AutoConfig

    from antiphon.speech.networks.weights import Checkpoint
    from antiphon.speech.transducer.encoder import load_encoder
    from antiphon.speech.transducer.recognizer import TransducerRecognizer
    from antiphon.speech.vad import load_vad
    from antiphon_kernels import TransducerNetwork
    from antiphon_kernels.transducer.host import compile_kernels

    if device == "cpu":
        # A first start hides this behind the download. The search's own check reports a failure.
        compiler = ThreadPoolExecutor(1, "compile-search")
        compiler.submit(compile_kernels)
        compiler.shutdown(wait=False)
    encoder, checkpoint = load_encoder(spec, device), Checkpoint(spec.model)
    names = [
        name for name in checkpoint.names if name.startswith(TransducerNetwork.TENSOR_PREFIXES)
    ]
    network = TransducerNetwork.from_tensors(
        {name: checkpoint.read(name) for name in names}, AutoConfig.from_pretrained(spec.model)
    )
    on_gpu = device != "cpu" and spec.runtime != "torch"
    return TransducerRecognizer(
        encoder, network, description, load_vad(), spec.vad_filter, device, decode_on_device=on_gpu
    )
