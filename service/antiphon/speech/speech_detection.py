"""Where a recording holds speech, from a voice activity model's probabilities.

A model that is given only noise invents words, and one that is given mostly silence can miss the
speech in it. But lost speech is the worse fault, so whatever is in doubt near speech is kept.
"""

from collections import deque
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from antiphon.speech.arrays import NO_SAMPLES, Samples
from antiphon.speech.sample_buffer import SampleBuffer

Probabilities = NDArray[np.float32]  # [chunks]

CHUNK_SECONDS = 0.032  # of audio, for each probability of speech
BRIEF_SECONDS = 0.55  # a shorter run of speech may be a knock, a note or a cough

_LIKELY = 0.5
_POSSIBLE = 0.2  # a chunk below this probability is part of a pause
# The start of a tone or a note passes for a voice, but more briefly or less surely than a word.
_EVIDENCE = ((0.95, 2), (0.8, 5), (0.5, 8))  # any one of: a probability, and chunks that reach it
_BLOCK_SECONDS = 1.024  # the gain is set anew for each
_GAIN_BLOCKS = 16  # from the peak of this many
_PEAK, _MAX_GAIN = 0.25, 1000.0


class VadStream(Protocol):
    def feed(self, samples: Samples) -> Probabilities: ...


class Vad(Protocol):
    def stream(self, sample_rate: int) -> VadStream: ...


class VoicedSpan(NamedTuple):
    """A run of chunks that may be speech."""

    start: int
    end: int
    is_speech: bool  # beyond doubt


def voiced_spans(probabilities: Probabilities) -> list[VoicedSpan]:
    return [
        VoicedSpan(start, end, _is_speech(probabilities[start:end]))
        for start, end in _runs(probabilities >= _POSSIBLE)
    ]


def likely_speech(probabilities: Probabilities) -> list[tuple[int, int]]:
    """The runs of chunks that are more likely speech than not."""
    return _runs(probabilities >= _LIKELY)


def _runs(flags: NDArray[np.bool_]) -> list[tuple[int, int]]:
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def _is_speech(run: Probabilities) -> bool:
    return any((run >= probability).sum() >= chunks for probability, chunks in _EVIDENCE)


class LeveledVadStream:
    """Raises a quiet recording to the level that the voice activity model knows.

    Fed samples, then finished. How the samples are split into pieces changes nothing.
    """

    def __init__(self, vad: Vad, sample_rate: int) -> None:
        self._stream = vad.stream(sample_rate)
        self.block = round(_BLOCK_SECONDS * sample_rate)
        self._pending = SampleBuffer()
        self._peaks = deque([_PEAK / _MAX_GAIN], _GAIN_BLOCKS)

    def feed(self, samples: Samples) -> Probabilities:
        self._pending.append(samples)
        found = [NO_SAMPLES]
        while len(self._pending) >= self.block:
            found.append(self._run(self._pending.take(self._pending.start + self.block)))
        return np.concatenate(found)

    def finish(self) -> Probabilities:
        """The rest, and a little silence, so that a word at the very end is judged whole."""
        rest = self._pending.take(self._pending.end)
        return self._run(np.pad(rest, (0, self.block // 8)))

    def _run(self, block: Samples) -> Probabilities:
        self._peaks.append(max(float(np.abs(block).max()), _PEAK / _MAX_GAIN))
        peak = max(self._peaks)
        return self._stream.feed(block * np.float32(np.clip(peak, _PEAK, 1.0) / peak))


def has_speech(vad: Vad, sample_rate: int, clip: Samples) -> bool:
    """Looks no further than the first word, so speech costs next to nothing."""
    stream, seen = LeveledVadStream(vad, sample_rate), NO_SAMPLES
    for start in range(0, len(clip) + 1, stream.block):
        seen = np.concatenate([seen, stream.feed(clip[start : start + stream.block])])
        if start + stream.block > len(clip):
            seen = np.concatenate([seen, stream.finish()])
        if any(span.is_speech for span in voiced_spans(seen)):
            return True
    return False
