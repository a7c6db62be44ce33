"""A transducer's vocabulary and weights, and its encoder's output for clips, which is cached."""

import hashlib
import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from transformers import AutoConfig, AutoTokenizer

from antiphon.evaluation.manifest import ManifestClip
from antiphon.speech.networks.weights import Checkpoint
from antiphon.speech.transducer.encoder import Encoder, load_encoder
from antiphon.speech.transducer.family import vocabulary
from antiphon.speech.types import SpeechSpec
from antiphon_kernels import TransducerNetwork, Vocabulary
from benchmarks.logits import cache_folder

DEFAULT_MODEL = "nvidia/parakeet-tdt-0.6b-v3"
SAMPLE_RATE = 16_000


def load_transducer(model: str = DEFAULT_MODEL) -> tuple[Vocabulary, TransducerNetwork]:
    """Reads none of the encoder's weights."""
    checkpoint, config = Checkpoint(model), AutoConfig.from_pretrained(model)
    names = (
        name for name in checkpoint.names if name.startswith(TransducerNetwork.TENSOR_PREFIXES)
    )
    network = TransducerNetwork.from_tensors(
        {name: checkpoint.read(name) for name in names}, config
    )
    return vocabulary(config, AutoTokenizer.from_pretrained(model)), network


@cache
def cpu_encoder(model: str = DEFAULT_MODEL) -> Encoder:
    return load_encoder(SpeechSpec(model), "cpu")


def load_encodings(
    clips: Sequence[ManifestClip], model: str = DEFAULT_MODEL, folder: Path | None = None
) -> list[NDArray[np.float32]]:
    """[frames, width] for each clip. A `folder` holds them already, named as the audio files."""
    if folder:
        return [np.load(folder / f"{clip.path.stem}.npy") for clip in clips]
    encodings = []
    for clip in clips:
        samples = clip.samples(SAMPLE_RATE)
        key = hashlib.sha256(model.encode() + samples.tobytes()).hexdigest()[:24]
        path = cache_folder() / "encodings" / f"{key}.npy"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            partial = path.with_suffix(f".{os.getpid()}.npy")
            np.save(partial, cpu_encoder(model).encode([samples])[0])
            partial.replace(path)
        encodings.append(np.load(path))
    return encodings
