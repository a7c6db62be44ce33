"""Whisper's entry in the table of families."""

from dataclasses import replace
from typing import Any

from antiphon.speech.recognizer import ModelDescription, Recognizer
from antiphon.speech.types import SpeechSpec
from antiphon.speech.whisper import tokens
from antiphon.speech.whisper.tokens import vocabulary
from antiphon.system.rank_status import Forecast

__all__ = ["NAME", "describe", "forecast_search", "load", "supports", "vocabulary"]

NAME = "Whisper"


def supports(config: Any) -> bool:
    return bool(config.model_type == "whisper")


def describe(source: str, config: Any, common: ModelDescription) -> ModelDescription:
    settings = tokens.generation_settings(source, config)
    is_multilingual = tokens.is_multilingual(config, settings)
    known = tuple(tokens.language_tokens(common.vocab)) if is_multilingual else ("en",)
    # A fine-tune says what it was tuned for. The cards of the originals list all 99, or none.
    tuned = tokens.tuned_language(settings) or common.languages
    is_tuned = 0 < len(tuned) < len(known) // 2 and set(tuned) <= set(known)
    return replace(
        common,
        languages=tuned if is_tuned else known,
        text_format="written",
        # Turbo and the distilled models, whose decoders were cut down, were not taught to again.
        translates=is_multilingual and config.decoder_layers >= config.encoder_layers,
        is_autoregressive=True,
    )


def forecast_search(device: str) -> Forecast:
    return Forecast({"decoder": "cpu"}, ("the GPU runs each step, and the CPU chooses the beam",))


def load(spec: SpeechSpec, description: ModelDescription, device: str) -> Recognizer:
    from antiphon.speech.vad import load_vad
    from antiphon.speech.whisper.loading import load_transcriber
    from antiphon.speech.whisper.recognizer import WhisperRecognizer

    transcriber, notes = load_transcriber(spec, description, device)
    return WhisperRecognizer(transcriber, description, load_vad(), spec.vad_filter, device, notes)
