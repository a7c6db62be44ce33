"""What a speaker model can do, which no file of it changes."""

from antiphon.link.messages import ModelInfo
from antiphon.speech.speakers.types import SpeakerSpec
from antiphon.system.rank_status import Forecast


def describe(name: str, spec: SpeakerSpec) -> ModelInfo:
    return ModelInfo(name=name, kind="speakers", source=spec.model, aliases=spec.aliases)


def forecast(spec: SpeakerSpec, device: str) -> Forecast:
    return Forecast({"embedder": "onnx"}, ("a speaker model has no GPU path",))
