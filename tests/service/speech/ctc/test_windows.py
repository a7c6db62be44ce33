import itertools

import numpy as np
import pytest

from antiphon.speech.ctc.windows import (
    FrameGrid,
    FrameSplicer,
    OverlappingWindower,
    WindowLengths,
    last_word_gap,
)
from antiphon_kernels import Vocabulary
from tests.service.speech.harness import VOCAB
from tests.service.speech.tiny import LETTERS, PIECES


def frames(labels, size=32):
    return np.log(np.eye(size, dtype=np.float32)[labels] + 1e-6)


def drawn(picture):
    return frames([0 if letter == "." else LETTERS.index(letter) for letter in picture])


def read(log_probs):
    return VOCAB.text([label for label, _ in itertools.groupby(log_probs.argmax(1))])


@pytest.mark.parametrize("size", [0, 2, 299, 300, 301, 470, 471, 5000])
@pytest.mark.parametrize("piece", [1, 77, 10_000])
def test_windows_cover_the_audio_on_one_grid_however_it_arrives(size, piece):
    audio = np.arange(size, dtype=np.float32)
    windower = OverlappingWindower(WindowLengths(), FrameGrid(VOCAB, 10, 2, 1), audio[:0], len)
    windows = [w for at in range(0, size, piece) for w in windower.feed(audio[at : at + piece])]
    *full, last = [*windows, *windower.finish()]
    for index, window in enumerate(full):
        assert (window.start, window.next_start) == (170 * index, 170 * (index + 1))
        np.testing.assert_array_equal(window.samples, audio[170 * index :][:200])
    np.testing.assert_array_equal(last.samples, audio[170 * len(full) :])
    assert (last.next_start, last.end) == (None, size)
    assert (130 if full else -1) < len(last.samples) <= 300


def view(spikes, start, end, rng):
    """One window's frames: each word is a frame early or late, and the edges are garbled."""
    labels = np.zeros(end - start, int)
    for word in spikes:
        shift = rng.choice([-1, 0, 0, 0, 1])
        for frame, label in word:
            if start <= frame + shift < end:
                labels[frame + shift - start] = label
    if start:
        labels[:8] = rng.integers(0, 32, 8)
    else:
        labels[-8:] = rng.integers(0, 32, 8)
    return frames(labels)


def test_windows_that_place_tokens_differently_lose_and_double_nothing():
    text = "ALL THE BOOKKEEPERS WILL SEE A LITTLE MISSISSIPPI COFFEE SOON AND FEEL WELL TOO"
    rng, naive_failures = np.random.default_rng(0), 0
    for lead in range(20, 220):
        spikes, frame = [], lead
        for word in text.split():
            spikes.append([(frame + 2 * i, LETTERS.index(c)) for i, c in enumerate(word + "|")])
            frame += 2 * len(word) + 5
        first, second = view(spikes, 0, 300, rng), view(spikes, 150, 500, rng)
        splicer = FrameSplicer(VOCAB)
        joined = np.concatenate([splicer.feed(first, 150), splicer.feed(second, None)])
        assert (len(joined), read(joined)) == (500, text)
        naive_failures += read(np.concatenate([first[:225], second[75:]])) != text
    assert naive_failures > 10


def test_a_space_that_two_windows_put_at_opposite_ends_of_a_pause_survives():
    splicer = FrameSplicer(VOCAB)
    first = splicer.feed(drawn("NO.." + "." * 38 + "|."), 4)
    second = splicer.feed(drawn(".|" + "." * 38 + "..GO"), None)
    assert read(np.concatenate([first, second])) == "NO GO"


@pytest.mark.parametrize(
    ("picture", "gap"),
    [("", 0), ("....", 4), ("..A.B", 2), ("A||..B.", 5), ("A|...", 5), ("AB...", 0)],
)
def test_the_last_gap_lies_after_a_space_and_before_the_next_letter(picture, gap):
    assert last_word_gap(drawn(picture), VOCAB) == gap


def test_word_pieces_are_cut_midway_to_the_piece_that_starts_a_word():
    vocab = Vocabulary(PIECES, blank=-1)
    labels = [PIECES.index(p) for p in ["▁a", "b", *["<pad>"] * 4, "▁the", "▁the", "<pad>"]]
    assert last_word_gap(frames(labels, len(vocab)), vocab) == 4
