import pytest

from antiphon.speech.types import Word
from antiphon.speech.word_matching import words_after


def word(text, start):
    return Word(text, start, start + 0.08, 1.0)


@pytest.mark.parametrize("shift", [-0.16, 0, 0.16])
def test_a_short_word_that_another_pass_moves_is_neither_lost_nor_repeated(shift):
    last = word("a", 1.0)
    again = [word(text, 0.8 + 0.2 * at + shift) for at, text in enumerate(["is", "A,", "cat"])]
    assert words_after(last, again, last.end) == again[2:]


def test_times_decide_if_the_other_pass_wrote_another_word():
    last = word("a", 1.0)
    again = [word("the", 1.0), word("cat", 1.2)]
    assert words_after(last, again, last.end) == again[1:]
