"""What a voice can do, which no file of it changes."""

from antiphon.link.messages import ModelInfo
from antiphon.synthesis.types import VoiceSpec


def describe(name: str, spec: VoiceSpec) -> ModelInfo:
    return ModelInfo(name=name, kind="voice", source=spec.model, aliases=spec.aliases)
