"""Short clips for the demo, the load generator and the tests.

They are synthetic: Piper's `en_US-ljspeech-medium` voice, which was trained on the public-domain
LJ Speech data set, reads sentences written for this project.
"""

from pathlib import Path
from typing import NamedTuple


class BundledClip(NamedTuple):
    path: Path
    text: str


_FOLDER = Path(__file__).parent

JARGON = BundledClip(
    _FOLDER / "jargon.flac",
    "The pharmacist prescribed metoprolol for her irregular heartbeat, "
    "and scheduled an echocardiogram on Wednesday.",
)
JARGON_KEYWORDS = ("metoprolol", "echocardiogram", "Wednesday")
MEDICINES = BundledClip(
    _FOLDER / "medicines.flac", "She takes apixaban and lisinopril every morning."
)
MEDICINES_KEYWORDS = ("apixaban", "lisinopril")
WALK = BundledClip(
    _FOLDER / "walk.flac",
    "The morning train was late again. We walked along the river and talked about the weather.",
)
QUESTION = BundledClip(_FOLDER / "question.flac", "What is the capital of France?")
NAME = BundledClip(_FOLDER / "name.flac", "When does Doctor Okafor arrive?")
NAME_KEYWORDS = ("Okafor",)
