"""The plain values of speech synthesis. Safe to import anywhere."""

from dataclasses import dataclass

from antiphon.system.onnx_spec import OnnxSpec

OPENAI_VOICES = frozenset({
    "alloy", "ash", "ballad", "cedar", "coral", "echo", "fable", "marin", "nova", "onyx", "sage",
    "shimmer", "verse",
})  # fmt: skip


@dataclass(frozen=True)
class VoiceSpec(OnnxSpec):
    """A `[voice.NAME]` table."""

    model: str = "en_US-ljspeech-medium"  # one of Piper's, or an ONNX file, its folder or its id
    file: str | None = None  # which one, if the folder or the repository has several
    speaker: str | None = None  # which one, if the model has several
