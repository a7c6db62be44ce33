"""A made-up word-piece model of any size: its vocabulary, an LM, and batches of scores."""

import tempfile
from itertools import islice, product
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels import NGramLM, Vocabulary
from antiphon_kernels.lm import build_lm
from benchmarks.logits import cache_folder

_PIECES, _ROWS, _FRAMES = 1024, 32, 400
_EMITTING_SHARE, _RUNNERS_UP = 0.3, 4
_TEXT_TOKENS = 280_000  # gives a million n-grams


def vocabulary(pieces: int = _PIECES) -> Vocabulary:
    """Each piece is a word, and the blank is last."""
    letters = "abcdefghijklmnop"
    spellings = product("▁", *[letters] * (2 if pieces <= _PIECES else 4), "wxyz")
    return Vocabulary(map("".join, islice(spellings, pieces)), blank=pieces)


def lm(vocab: Vocabulary, unit: Literal["token", "word"] = "token") -> NGramLM:
    """A 6-gram of about a million n-grams, built once and cached."""
    path = cache_folder() / f"pieces-{vocab.blank}-{_TEXT_TOKENS}-{unit}.arpa"
    if not path.exists():
        lines = _sample_text(_TEXT_TOKENS, 1, vocab.blank).reshape(-1, 40)
        with tempfile.TemporaryDirectory() as folder:
            text = Path(folder) / "text.txt"
            text.write_text("\n".join(vocab.text(line) for line in lines.tolist()))
            path.parent.mkdir(parents=True, exist_ok=True)
            build_lm(text, vocab=vocab, unit=unit, order=6, normalize=False).save(path)
    return NGramLM.load(path, vocab, unit)


def batch(seed: int) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """Frames that emit have their token 10 above the noise, and runners-up within 2 of it."""
    rng = np.random.default_rng(seed)
    logits = rng.standard_normal((_ROWS * _FRAMES, _PIECES + 1), np.float32)
    emits = rng.random(len(logits)) < _EMITTING_SHARE
    frames = np.flatnonzero(emits)
    logits[~emits, _PIECES] = 10
    for _ in range(_RUNNERS_UP):
        logits[frames, rng.integers(_PIECES, size=len(frames))] = rng.uniform(8, 10, len(frames))
    logits[frames, _sample_text(len(frames), seed)] = 10
    logits -= np.log(np.exp(logits).sum(axis=1, keepdims=True))
    return logits.reshape(_ROWS, _FRAMES, -1), np.full(_ROWS, _FRAMES)


def _sample_text(count: int, seed: int, pieces: int = _PIECES) -> NDArray[np.int64]:
    """Tokens with a Zipf distribution, half of them one of a few usual followers of the last."""
    followers = np.random.default_rng(0).integers(pieces, size=(pieces, 8))
    rng, frequencies = np.random.default_rng(seed), 1 / np.arange(1, pieces + 1)
    tokens = rng.choice(pieces, count, p=frequencies / frequencies.sum())
    for index in np.flatnonzero(rng.random(count) < 0.5):
        tokens[index] = followers[tokens[index - 1], rng.integers(8)]
    return tokens
