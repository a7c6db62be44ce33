"""The plain values of speaker diarisation. Safe to import anywhere."""

from dataclasses import dataclass

from antiphon.system.onnx_spec import OnnxSpec

SAMPLE_RATE = 16_000
DEFAULT_SPEAKER_MODEL = "Wespeaker/wespeaker-voxceleb-campplus"


@dataclass(frozen=True)
class SpeakerSpec(OnnxSpec):
    """A `[speakers.NAME]` table: one speaker embedding model."""

    model: str = DEFAULT_SPEAKER_MODEL  # an ONNX file, its folder, or its repository on the hub
    file: str | None = None  # which one, if the folder or the repository has several
    threshold: float = 0.75  # voices that are more alike than this are one speaker's


@dataclass(frozen=True)
class Excerpt:
    """A few words, which are taken to be one speaker's."""

    start: float
    end: float
    words: int
    change_cost: float  # of a new speaker beginning here, as negative log odds
