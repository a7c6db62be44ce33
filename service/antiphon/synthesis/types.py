"""The plain values of speech synthesis. Safe to import anywhere."""

from dataclasses import dataclass, replace
from typing import Literal, Self

OPENAI_VOICES = frozenset({
    "alloy", "ash", "ballad", "cedar", "coral", "echo", "fable", "marin", "nova", "onyx", "sage",
    "shimmer", "verse",
})  # fmt: skip


@dataclass(frozen=True)
class VoiceSpec:
    """A `[voice.NAME]` table."""

    model: str = "en_US-ljspeech-medium"  # one of Piper's, or an ONNX file, its folder or its id
    file: str | None = None  # which one, if the folder or the repository has several
    speaker: str | None = None  # which one, if the model has several
    devices: tuple[Literal["cpu"], ...] = ("cpu",)  # one replica for each
    threads: int | None = None
    aliases: tuple[str, ...] = ()
    python: str | None = None
    load: Literal["at_start", "on_demand"] = "on_demand"
    unload_after_seconds: float | None = None

    def replicas(self) -> list[Self]:
        return [replace(self, devices=(device,)) for device in self.devices or ("cpu",)]
