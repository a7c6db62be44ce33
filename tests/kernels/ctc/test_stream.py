import sys
import tracemalloc

import numpy as np
import pytest

from antiphon_kernels import CtcDecoder, DecodeError
from tests.kernels.ctc.gpu.cases import random_case
from tests.kernels.ctc.speaking import LETTERS, say, word_lm

searches = pytest.mark.parametrize("beam_size", [1, 16], ids=["greedy", "beam"])


@pytest.mark.parametrize("forget", [False, True])
@pytest.mark.parametrize("pieces", [0, 20])
@pytest.mark.parametrize(("unit", "beam_size"), [("token", 1), ("token", 5), ("word", 8)])
def test_pieces_give_the_result_of_the_whole(unit, beam_size, pieces, forget):
    case = random_case(pieces + beam_size, unit, [1500], pieces=pieces)
    keywords, scores = case.rows[0].keywords, case.log_probs[0].numpy()
    decoder = CtcDecoder(case.models.vocab, case.models.lm, beam_size=beam_size)
    [whole] = decoder.decode(scores[None], keywords=keywords)

    stream, stable = decoder.stream(keywords=keywords, forget=forget), ()
    for piece in np.split(scores, np.sort(np.random.default_rng(0).integers(1500, size=200))):
        stable += stream.feed(piece)
        stream.peek(scores[:5])  # must leave no trace
    result = stream.finish()
    assert len(stable) > len(whole.words) / 2
    assert stable == whole.words[: len(stable)]
    assert result.words == whole.words[len(stable) if forget else 0 :]
    assert result.score == whole.score


@searches
def test_a_word_is_stable_once_it_is_closed_and_cannot_begin_a_phrase(beam_size):
    stream = CtcDecoder(LETTERS, beam_size=beam_size).stream(keywords=["New York"])

    def feed(text):
        return [word.text for word in stream.feed(say(text, certainty=30)[0])]

    assert feed("IN") == []
    assert feed(" NEW ") == ["IN"]
    assert stream.peek().text == "IN NEW"
    assert stream.peek(say("YORK")[0]).text == "IN New York"
    assert feed("YORK NEW HATS ") == ["New", "York", "NEW", "HATS"]


def test_an_empty_stream_has_an_empty_result():
    result = CtcDecoder(LETTERS, beam_size=4).stream().finish()
    assert (result.text, result.words, result.score) == ("", (), 0.0)


def test_a_doubt_lasts_no_longer_than_max_undecided():
    scores = np.concatenate([say("CA(T/P) ", certainty=30), say(["<pad>"] * 50, certainty=30)], 1)[
        0
    ]
    decoder = CtcDecoder(LETTERS, beam_size=8)
    assert decoder.stream().feed(scores) == ()
    stream = decoder.stream(max_undecided=40)
    assert stream.feed(scores[:30]) == ()
    assert [word.text for word in stream.feed(scores[30:46])] == ["CAT"]


@searches
def test_memory_is_flat_on_an_endless_stream(tmp_path, beam_size):
    lm = word_lm(tmp_path, {"the": -1, "cat": -2, "cap": -2}) if beam_size > 1 else None
    stream = CtcDecoder(LETTERS, lm, beam_size=beam_size).stream(forget=True, max_undecided=200)
    scores = say("THE CA(T/P) " * 20, certainty=5)[0]

    def memory_after(pieces):
        assert sum(len(stream.feed(scores)) for _ in range(pieces)) > 35 * pieces
        sys._clear_type_cache()  # it keeps a few thousand of the names that were looked up
        return tracemalloc.get_traced_memory()[0]

    stream.feed(scores)
    tracemalloc.start()
    try:
        early, late = memory_after(10), memory_after(100)
    finally:
        tracemalloc.stop()
    assert late - early < 20_000  # the tokens alone would take 256,000


def test_memory_does_not_grow_with_frames_times_beam():
    decoder = CtcDecoder(LETTERS, beam_size=64)
    scores = say("THE CA(T/P) " * 500, certainty=7)
    decoder.warm_up()
    tracemalloc.start()
    try:
        [result] = decoder.decode(scores)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(result.words) == 1000
    assert peak < scores.shape[1] * 64 * 4


@searches
def test_a_refused_piece_leaves_the_stream_as_it_was(beam_size):
    stream = CtcDecoder(LETTERS, beam_size=beam_size).stream()
    stream.feed(say("HI")[0])
    damaged = say("NO")[0]
    damaged[3, 5] = np.nan
    with pytest.raises(DecodeError, match="frame 7"):
        stream.feed(damaged)
    with pytest.raises(DecodeError, match=r"\[frames, 30\]"):
        stream.feed(say("NO"))
    stream.feed(say("T")[0])
    assert stream.finish().text == "HIT"
    with pytest.raises(DecodeError, match="finished"):
        stream.feed(say("S")[0])
