"""Finds what each release recorded. `record.py` writes it."""

import json
from pathlib import Path

RELEASES = sorted((Path(__file__).parent / "releases").iterdir())
SPEECH_MODEL = "facebook/wav2vec2-base-960h"
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def read(release, name):
    return json.loads((release / name).read_text(encoding="utf-8"))
