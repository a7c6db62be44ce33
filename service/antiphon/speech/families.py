"""The table of speech model families, and loading a model through it.

A new family is a folder and an entry in `FAMILIES`. Its `family.py` says which configurations it
`supports`, reads their `vocabulary`, and can `describe`, `load` and `forecast_search`. What it
loads is a `Recognizer`, whose search takes keywords and LMs from `antiphon_kernels.fusion`.
`PauseWindower` and `RedecodingPreviewer` suit any model that transcribes a clip as a whole.
Batching, segments, written text, live streams, the routes and `lm tune` then work unchanged.
"""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

from antiphon.errors import StartupError
from antiphon.speech.ctc import family as ctc
from antiphon.speech.language_adapters import choose_adapter
from antiphon.speech.language_codes import short_code
from antiphon.speech.recognizer import ModelDescription, Recognizer
from antiphon.speech.transducer import family as transducer
from antiphon.speech.types import DEFAULT_SPEECH_MODEL, SpeechSpec
from antiphon.speech.whisper import family as whisper
from antiphon.system.checkpoints import why_not_a_model
from antiphon.system.gpus import find_gpus, require_usable, usable_devices
from antiphon.system.model_hub import hub_file
from antiphon.system.rank_status import Forecast
from antiphon.system.wording import first_line
from antiphon_kernels import Vocabulary
from antiphon_kernels.files import read_text

log = logging.getLogger(__name__)


class SpeechFamily(Protocol):
    """The `family` module of a family's folder. `config` and `tokenizer` are transformers'."""

    NAME: str

    def supports(self, config: Any) -> bool: ...

    def vocabulary(self, config: Any, tokenizer: Any) -> Vocabulary: ...

    def describe(self, source: str, config: Any, common: ModelDescription) -> ModelDescription:
        """Add what is particular to the family."""

    def forecast_search(self, device: str) -> Forecast:
        """Where a model on this GPU is searched, by the start-up check of a made-up one."""

    def load(self, spec: SpeechSpec, description: ModelDescription, device: str) -> Recognizer: ...


FAMILIES: tuple[SpeechFamily, ...] = (ctc, transducer, whisper)


def load_recognizer(spec: SpeechSpec) -> Recognizer:
    """Load a model on its first device, or raise `StartupError`."""
    import torch

    device = _checked_device(spec.devices[0])
    if spec.threads:
        torch.set_num_threads(spec.threads)
    description = describe_model(spec.model, spec.trust_remote_code, spec.target_language)
    description = replace(description, languages=spec.languages or description.languages)
    with _loading(spec.model):
        return _family_of(spec.model, spec.trust_remote_code)[0].load(spec, description, device)


def forecast(spec: SpeechSpec, device: str) -> Forecast:
    """Loads no weights. Raises `StartupError`."""
    with _loading(spec.model):
        family = _family_of(spec.model, spec.trust_remote_code)[0]
    paths, notes = {"family": family.NAME, "acoustic": "torch-fp32", "decoder": "cpu"}, []
    if spec.runtime == "torch":
        notes.append('runtime = "torch" turns every faster path off')
    elif device == "cpu":
        paths["acoustic"] = spec.runtime
        notes.append("its load takes the fastest runtime allowed that agrees with fp32")
    else:
        search = family.forecast_search(device)
        paths |= {"acoustic": "torch-fp16+graph", **search.paths}
        notes += [*search.notes, "its load checks that path against fp32 on the CPU"]
    return Forecast(paths, tuple(notes))


def describe_model(
    source: str, trust_remote_code: bool = False, target_language: str | None = None
) -> ModelDescription:
    """Describe the model at a hub id or in a folder. Loads no weights."""
    from transformers import AutoFeatureExtractor, AutoTokenizer

    with _loading(source):
        family, config = _family_of(source, trust_remote_code)
        tokenizer, extractor = (
            part.from_pretrained(source, trust_remote_code=trust_remote_code)
            for part in (AutoTokenizer, AutoFeatureExtractor)
        )
        adapter = target_language and choose_adapter(source, config, tokenizer, target_language)
        vocab = family.vocabulary(config, tokenizer)
    rate = int(extractor.sampling_rate)
    # MMS's card lists the languages of all its adapters, and only one of those is loaded.
    loaded = getattr(tokenizer, "target_lang", None)
    languages = (short_code(loaded),) if loaded else _card_languages(source)
    common = ModelDescription(
        vocab, rate, languages, family.NAME, language_adapter=adapter or None, tokenizer=tokenizer
    )
    with _loading(source):
        return family.describe(source, config, common)


def _family_of(source: str, trust_remote_code: bool) -> tuple[SpeechFamily, Any]:
    from transformers import AutoConfig

    if cause := why_not_a_model(source):
        raise ValueError(cause)
    config = AutoConfig.from_pretrained(source, trust_remote_code=trust_remote_code)
    for family in FAMILIES:
        if family.supports(config):
            return family, config
    names = " or ".join(family.NAME for family in FAMILIES)
    raise ValueError(f"it is a {config.model_type} model, not a {names} one")


@contextmanager
def _loading(source: str) -> Iterator[None]:
    """Sums up the many errors, often pages long, that loading a model can raise."""
    try:
        yield
    except Exception as error:
        # transformers hides what it did not expect of the hub, such as a proxy that it cannot use.
        hidden = error.__context__ if str(error).startswith("Can't load") else None
        cause = first_line(hidden or error)
        if isinstance(error, ImportError) and (
            needs := re.search(r"requires the (\S+) lib", cause)
        ):
            cause = f"it needs a package that is missing: pip install {needs[1].lower()}"
        raise StartupError(f"cannot load the speech model {source!r}: {cause}") from error


def _card_languages(source: str) -> tuple[str, ...]:
    """The two-letter codes in the header of the model's card."""
    if source == DEFAULT_SPEECH_MODEL:
        return ("en",)
    from huggingface_hub import RepoCard

    listed: Any = []
    try:
        card = Path(source, "README.md") if Path(source).is_dir() else hub_file(source, "README.md")
    except StartupError as error:
        log.warning("%s. Set `languages`, or any language is accepted.", error)
        return ()
    with suppress(Exception):  # a model needs no card, and its header may be any YAML or none
        if card and (text := read_text(card)).startswith("---"):
            listed = RepoCard(text).data.get("language", [])
    names = listed if isinstance(listed, list) else [listed]
    codes = [  # YAML reads Norwegian's `no` as false
        "no" if name is False else short_code(str(name)) for name in names
    ]
    # A list that cannot be read in full must not make a request's language an error.
    return tuple(dict.fromkeys(codes)) if all(len(code) == 2 for code in codes) else ()


def _checked_device(name: str) -> str:
    if name == "auto":
        return next(iter(usable_devices(find_gpus())), "cpu")
    kind, _, index = name.partition(":")
    if kind == "cpu":
        return "cpu"
    if kind != "cuda" or not (index or "0").isdecimal():
        raise StartupError(f"a speech model's device is auto, cpu or cuda:N, not {name!r}")
    device, gpus = f"cuda:{int(index or 0)}", find_gpus()
    if int(index or 0) >= len(gpus):
        raise StartupError(f"there is no device {name}: torch finds {len(gpus)} CUDA devices here")
    require_usable(device, gpus)
    return device
