"""Acoustic models as torch modules from raw audio to log-probabilities.

Imports only torch and transformers.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from transformers import logging

from antiphon.speech.networks import parakeet, wav2vec2
from antiphon.speech.networks.base import Network
from antiphon.speech.networks.transformers_ctc import TransformersCtc
from antiphon.speech.networks.weights import PlainWeights

__all__ = ["Network", "load_network", "wrap"]

_ONLY_FOR_TRAINING = "masked_spec_embed"


def load_network(
    source: str, trust_remote_code: bool = False, language_adapter: str | None = None
) -> Network:
    """Load a hub id or a folder, in fp32 on the CPU."""
    from transformers import AutoFeatureExtractor, AutoModelForCTC  # takes seconds

    with _quietly():
        model, report = AutoModelForCTC.from_pretrained(
            source, dtype="float32", trust_remote_code=trust_remote_code, output_loading_info=True
        )
    if missing := sorted(key for key in report["missing_keys"] if _ONLY_FOR_TRAINING not in key):
        raise ValueError(
            f"it has no weights for {', '.join(missing[:3])}, so it was not fine-tuned for CTC"
        )
    if language_adapter:
        model.load_adapter(language_adapter, use_safetensors=True)
    extractor = AutoFeatureExtractor.from_pretrained(source, trust_remote_code=trust_remote_code)
    return wrap(model, extractor)


def wrap(model: Any, extractor: Any) -> Network:
    """Make a network from a transformers CTC model and its feature extractor. Shares weights."""
    model.eval().requires_grad_(False)
    is_stock = type(model).__module__.startswith("transformers.models.")
    if is_stock and wav2vec2.supports(model.config):
        return wav2vec2.Wav2Vec2(model, extractor).eval()
    if is_stock and parakeet.supports(model.config):
        weights = PlainWeights(model.state_dict().__getitem__)
        return parakeet.Parakeet(model.config, extractor, weights).eval()
    return TransformersCtc(model, extractor).eval()


@contextmanager
def _quietly() -> Iterator[None]:
    """Hide transformers' loading bar and report on weights. The hub's download bars still show."""
    verbosity = logging.get_verbosity()
    hook = logging.set_tqdm_hook(lambda bar, args, kwargs: bar(*args, **kwargs | {"disable": True}))
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        logging.set_tqdm_hook(hook)
