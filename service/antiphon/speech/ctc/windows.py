"""Cut audio of any length into overlapping windows, and join their frames again.

Every window starts on a frame of the whole recording's grid, so times cannot drift.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from antiphon.speech.arrays import NO_SAMPLES, LogProbs, Samples, audible
from antiphon.speech.recognizer import Window
from antiphon_kernels import Vocabulary

_IMPOSSIBLE = -30.0  # the log-probability of a letter in digital silence


@dataclass(frozen=True)
class FrameGrid:
    """How a model's frames lie over the samples, and what their columns mean."""

    vocab: Vocabulary
    sample_rate: int
    hop: int  # samples from one frame to the next
    min_samples: int  # the shortest clip that the model can take

    @property
    def frame_seconds(self) -> float:
        return self.hop / self.sample_rate

    def frames(self, seconds: float) -> int:
        return round(seconds * self.sample_rate / self.hop)

    def audible(self, clip: Samples) -> Samples:
        return audible(clip, self.min_samples)

    def silence(self, samples: int) -> LogProbs:
        """The frames of a clip that is not audible."""
        frames = np.full((samples // self.hop, len(self.vocab)), _IMPOSSIBLE, np.float32)
        frames[:, self.vocab.blank] = 0.0
        return frames


@dataclass(frozen=True)
class WindowLengths:
    """In seconds."""

    size: float = 20.0
    overlap: float = 3.0
    longest: float = 30.0  # of the last window, so that a clip up to this long is run whole


class OverlappingWindower:
    def __init__(
        self,
        lengths: WindowLengths,
        grid: FrameGrid,
        lead_in: Samples,
        has_speech: Callable[[Samples], bool],
    ) -> None:
        self._grid, self._has_speech = grid, has_speech
        self._size = round(lengths.size * grid.sample_rate)
        self._longest = round(lengths.longest * grid.sample_rate)
        self._stride = grid.frames(lengths.size - lengths.overlap) * grid.hop
        self._pieces = [lead_in[len(lead_in) % grid.hop :]]
        self._held = len(self._pieces[0])
        self._start = -self._held

    def feed(self, samples: Samples) -> list[Window]:
        self._pieces.append(samples)
        self._held += len(samples)
        if self._held <= self._longest:
            return []
        held, windows = np.concatenate(self._pieces), []
        while len(held) > self._longest:
            windows.append(self._window(held[: self._size], self._start + self._stride))
            held, self._start = held[self._stride :], self._start + self._stride
        self._pieces, self._held = [held], len(held)
        return windows

    def finish(self) -> list[Window]:
        return [self._window(np.concatenate(self._pieces), None)]

    def _window(self, clip: Samples, next_start: int | None) -> Window:
        is_spoken = self._has_speech(clip[max(0, -self._start) :])  # a lead-in does not count
        samples = self._grid.audible(clip) if is_spoken else NO_SAMPLES
        return Window(samples, self._start, self._start + len(clip), next_start)


class FrameSplicer:
    """Turns the frames of consecutive windows into the frames of the whole recording."""

    def __init__(self, vocab: Vocabulary) -> None:
        self._vocab = vocab
        self._shared: LogProbs | None = None  # the previous window's view of the overlap

    def feed(self, log_probs: LogProbs, stride: int | None) -> LogProbs:
        """Take the next window's frames, and return those that no later window can replace."""
        if self._shared is not None and (size := min(len(self._shared), len(log_probs))):
            cut = best_cut(self._shared[:size], log_probs[:size], self._vocab)
            log_probs = np.concatenate([self._shared[:cut], log_probs[cut:]])
        self._shared = None if stride is None else log_probs[stride:]
        return log_probs[:stride]


def best_cut(earlier: LogProbs, later: LogProbs, vocab: Vocabulary) -> int:
    """The frame at which to pass from one window's view of an overlap to the next one's.

    Two windows may place one token a frame or more apart, and a cut between the two places would
    lose or double it. So the cut goes through a token on which they agree, well away from any
    frame on which they differ and from the edges, where each window is short of context.
    """
    first, second = earlier.argmax(1), later.argmax(1)
    size = len(first)
    frames = np.arange(size)
    disputed = np.concatenate([[-1], frames[first != second], [size]])
    clearance = np.abs(frames[:, None] - disputed).min(1)
    centrality = np.minimum(frames, size - 1 - frames)
    score = 4 * np.minimum(clearance, max(size // 16, 2)) + centrality

    anchors = (clearance >= 3) & (first != vocab.blank) & (centrality >= size // 6)
    if anchors.any():
        return int(np.where(anchors, score, -1).argmax())
    # A pause. The space may fall anywhere in it, and a cut that misses it glues two words.
    is_space = np.array([spelling == " " for spelling in vocab.spellings])
    kept_before = np.cumsum(is_space[first]) - is_space[first] > 0
    kept_after = np.cumsum(is_space[second][::-1])[::-1] > 0
    is_clean = (kept_before | kept_after) & (first == second)
    return int((score + 8 * size * is_clean).argmax())


class PauseSpaceInserter:
    """Puts a space in a long pause that has none.

    Many models write a space only between two words, and no window holds both sides of a pause
    that is longer than the overlap.
    """

    def __init__(self, vocab: Vocabulary, pause_frames: int) -> None:
        self._spellings = vocab.spellings
        # Word pieces carry their own spaces.
        self._is_needed = {each for each in vocab.spellings if " " in each} == {" "}
        self._pause_frames = pause_frames
        self._quiet: int | None = None  # frames since the last letter of an unfinished word

    def feed(self, log_probs: LogProbs) -> LogProbs:
        if not self._is_needed:
            return log_probs
        space, closed = self._spellings.index(" "), log_probs.copy()
        for frame, label in enumerate(log_probs.argmax(1).tolist()):
            if spelling := self._spellings[label]:
                self._quiet = None if spelling.endswith(" ") else 0
            elif self._quiet is not None:
                self._quiet += 1
                if self._quiet == self._pause_frames:
                    closed[frame, [label, space]] = log_probs[frame, [space, label]]
                    self._quiet = None
        return closed


def first_word_gap(log_probs: LogProbs, vocab: Vocabulary) -> int:
    """The first frame that a word's end or start makes it safe to cut before."""
    labels = log_probs.argmax(1).tolist()
    return next((at for at, label in enumerate(labels) if vocab.spellings[label][:1] == " "), 0)


def last_word_gap(log_probs: LogProbs, vocab: Vocabulary) -> int:
    """The last place at which frames that begin between words can be cut between words."""
    gap = 0
    last_letter: int | None = None  # the last frame of the word in progress
    labels = log_probs.argmax(1).tolist()
    for frame, label in enumerate(labels):
        spelling = vocab.spellings[label]
        starts_word = spelling.startswith(" ") and spelling.strip() and label != labels[frame - 1]
        if starts_word and last_letter is not None:
            gap = (last_letter + frame + 1) // 2  # a word piece begins the next word
        if spelling:
            last_letter = None if spelling.endswith(" ") else frame
        if last_letter is None:
            gap = frame + 1
    return gap
