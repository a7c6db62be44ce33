"""A CTC model's log-probabilities for the clips of a manifest, computed once and cached.

    python -m benchmarks.logits MANIFEST...

Reading the cache needs only numpy, so the peers' environment can import this module too.
"""

import argparse
import hashlib
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from benchmarks.manifests import manifest_path, read_rows

DEFAULT_MODEL = "facebook/wav2vec2-base-960h"
_FORMAT_VERSION = 1


class Clips(NamedTuple):
    """The clips of one manifest, in its order."""

    log_probs: list[NDArray[np.float32]]  # each [frames, vocab], unpadded
    texts: list[str]
    names: list[str]  # audio_filepath, as the manifest has it
    seconds: float
    tokens: list[str]
    blank: int


def cache_folder() -> Path:
    """Where benchmarks keep what is costly to compute."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "antiphon-benchmarks"


def load_clips(name: str, model: str = DEFAULT_MODEL) -> Clips:
    """Log-probabilities and reference texts; the model runs only on the first call."""
    manifest = manifest_path(name)
    content = manifest.read_text(encoding="utf-8-sig")
    rows = read_rows(manifest)
    names = [row["audio_filepath"] for row in rows]
    key = hashlib.sha256(f"{_FORMAT_VERSION} {model} {content}".encode()).hexdigest()[:16]
    path = cache_folder() / f"logits-{manifest.resolve().parent.name}-{key}.npz"
    if not path.exists():
        _compute([manifest.parent / name for name in names], model, path)
    with np.load(path) as stored:
        return Clips(
            log_probs=np.split(stored["log_probs"], np.cumsum(stored["lengths"])[:-1]),
            texts=[row["text"] for row in rows],
            names=names,
            seconds=float(stored["seconds"]),
            tokens=stored["tokens"].tolist(),
            blank=int(stored["blank"]),
        )


def pad(rows: list[NDArray[np.float32]]) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """One [batch, frames, vocab] array and the rows' lengths."""
    lengths = np.array([len(row) for row in rows], np.int64)
    batch = np.zeros((len(rows), lengths.max(), rows[0].shape[1]), np.float32)
    for padded, row in zip(batch, rows, strict=True):
        padded[: len(row)] = row
    return batch, lengths


def _compute(files: list[Path], model_name: str, path: Path) -> None:
    import soundfile
    import soxr
    import torch
    from transformers import AutoModelForCTC, AutoProcessor

    processor = AutoProcessor.from_pretrained(model_name)
    model = AutoModelForCTC.from_pretrained(model_name, dtype=torch.float32).eval()
    rate = processor.feature_extractor.sampling_rate
    rows, seconds = [], 0.0
    for file in files:
        channels, file_rate = soundfile.read(file, dtype="float32", always_2d=True)
        samples = soxr.resample(channels.mean(axis=1), file_rate, rate)
        seconds += len(samples) / rate
        inputs = processor.feature_extractor(samples, sampling_rate=rate, return_tensors="pt")
        with torch.inference_mode():
            rows.append(model(**inputs).logits[0].log_softmax(-1).numpy())
    tokens = processor.tokenizer.convert_ids_to_tokens(list(range(rows[0].shape[1])))
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(f".{os.getpid()}.npz")
    np.savez(
        partial,
        log_probs=np.concatenate(rows),
        lengths=[len(row) for row in rows],
        seconds=seconds,
        tokens=tokens,
        blank=model.config.pad_token_id,
    )
    partial.replace(path)


def main() -> None:
    import antiphon  # noqa: F401  (switches the libraries' telemetry off)

    parser = argparse.ArgumentParser(description="Cache a CTC model's log-probabilities.")
    parser.add_argument("manifests", nargs="+", help="paths, or sets under ANTIPHON_TEST_DATA")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    arguments = parser.parse_args()
    for name in arguments.manifests:
        clips = load_clips(name, arguments.model)
        print(f"{name}: {len(clips.texts)} clips, {clips.seconds:.0f} s", flush=True)


if __name__ == "__main__":
    main()
