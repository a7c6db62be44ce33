"""What a voice can do, which no file of it changes."""

from antiphon.link.messages import ModelInfo
from antiphon.synthesis.types import VoiceSpec
from antiphon.system.rank_status import Forecast


def describe(name: str, spec: VoiceSpec) -> ModelInfo:
    return ModelInfo(name=name, kind="voice", source=spec.model, aliases=spec.aliases)


def forecast(spec: VoiceSpec, device: str) -> Forecast:
    return Forecast({"voice": "onnx"}, ("a voice has no GPU path",))
