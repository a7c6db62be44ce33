"""From a Whisper model's files to its transcriber."""

from transformers import AutoConfig, AutoFeatureExtractor

from antiphon.speech.networks.weights import Checkpoint
from antiphon.speech.recognizer import ModelDescription
from antiphon.speech.runtimes.heap import trim_heap
from antiphon.speech.types import SpeechSpec
from antiphon.speech.whisper.backends.base import Dimensions, suppression_biases
from antiphon.speech.whisper.backends.choice import WhisperFiles
from antiphon.speech.whisper.tokens import Prompter, generation_settings
from antiphon.speech.whisper.transcriber import Transcriber


def load_transcriber(
    spec: SpeechSpec, description: ModelDescription, device: str
) -> tuple[Transcriber, list[str]]:
    """Also why faster ways of running it were passed over."""
    config, extractor = (
        part.from_pretrained(spec.model, trust_remote_code=spec.trust_remote_code)
        for part in (AutoConfig, AutoFeatureExtractor)
    )
    settings = generation_settings(spec.model, config)
    prompter = Prompter(description.vocab, description.tokenizer, config, settings)
    if unknown := set(description.languages) - set(prompter.languages or ["en"]):
        raise ValueError(f"it has no token for the language {min(unknown)!r}")
    files = WhisperFiles(
        Checkpoint(spec.model),
        Dimensions.of(config, getattr(settings, "alignment_heads", None)),
        extractor,
        suppression_biases(config.vocab_size, prompter.suppressed_first, prompter.suppressed),
        prompter.prefix([], "en", "transcribe"),
    )
    backend, notes = files.open(device, spec.runtime)
    trim_heap()
    shortens = device == "cpu" and spec.runtime != "torch"
    return Transcriber(backend, prompter, description, shortens), notes
