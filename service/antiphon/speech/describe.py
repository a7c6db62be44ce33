"""What a speech model can do, whether it is loaded or not."""

from antiphon.link.messages import ModelInfo
from antiphon.speech.families import describe_model, forecast
from antiphon.speech.recognizer import ModelDescription
from antiphon.speech.types import SpeechSpec

__all__ = ["describe", "forecast", "model_info"]


def describe(name: str, spec: SpeechSpec) -> ModelInfo:
    """From its small files. Raises `StartupError`."""
    description = describe_model(spec.model, spec.trust_remote_code, spec.target_language)
    return model_info(name, spec, description)


def model_info(name: str, spec: SpeechSpec, description: ModelDescription) -> ModelInfo:
    return ModelInfo(
        name=name,
        kind="speech",
        source=spec.model,
        aliases=spec.aliases,
        sample_rate=description.sample_rate,
        languages=spec.languages or description.languages,
        default_lm=spec.default_lm,
        default_keyword_list=spec.keyword_list,
        tokens=description.vocab.tokens,
        blank=description.vocab.blank,
        family=description.family,
        translates=description.translates,
    )
