"""The CTC family's entry in the table of families."""

from typing import Any

from antiphon.speech.recognizer import ModelDescription, Recognizer
from antiphon.speech.types import SpeechSpec
from antiphon.system.rank_status import Forecast
from antiphon_kernels import Vocabulary

NAME = "CTC"

_BYTE_LEVEL_SPACE = "Ġ"


def supports(config: Any) -> bool:
    from transformers.models.auto.modeling_auto import MODEL_FOR_CTC_MAPPING_NAMES

    has_own_code = "AutoModelForCTC" in getattr(config, "auto_map", {})
    return has_own_code or config.model_type in MODEL_FOR_CTC_MAPPING_NAMES


def vocabulary(config: Any, tokenizer: Any) -> Vocabulary:
    """One token for each of the model's outputs."""
    by_id = {index: token for token, index in tokenizer.get_vocab().items()}
    if any(token.startswith(_BYTE_LEVEL_SPACE) and token[1:] for token in by_id.values()):
        by_id = {index: tokenizer.convert_tokens_to_string([by_id[index]]) for index in by_id}
    spaces = (" ", getattr(tokenizer, "word_delimiter_token", None))
    tokens = [by_id.get(index, f"<unused{index}>") for index in range(config.vocab_size)]
    tokens = ["|" if token in spaces else token.replace(" ", "▁") for token in tokens]
    # Unless a model names its blank, transformers trains it with the padding token as one.
    blanks = (getattr(config, "blank_token_id", None), config.pad_token_id, tokenizer.pad_token_id)
    blank = next((index for index in blanks if index is not None), None)
    if blank is None:
        raise ValueError("it has no pad_token_id, which names the CTC blank")
    return Vocabulary(tokens, blank)


def describe(source: str, config: Any, common: ModelDescription) -> ModelDescription:
    return common


def forecast_search(device: str) -> Forecast:
    from antiphon_kernels.ctc.gpu import check_device

    path, notes = check_device(device)
    return Forecast({"decoder": path}, notes)


def load(spec: SpeechSpec, description: ModelDescription, device: str) -> Recognizer:
    from antiphon.speech.ctc.recognizer import CtcRecognizer
    from antiphon.speech.networks import load_network
    from antiphon.speech.vad import load_vad

    network = load_network(spec.model, spec.trust_remote_code, description.language_adapter)
    vad = load_vad() if spec.vad_filter else None
    return CtcRecognizer(network, description, spec, device, vad)
