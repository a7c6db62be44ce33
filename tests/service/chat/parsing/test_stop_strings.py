import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from antiphon.chat.parsing.stop_strings import StopStringMatcher


def run(stops, pieces):
    finder = StopStringMatcher(stops)
    return [*map(finder.feed, pieces), finder.flush()], finder.stopped


@pytest.mark.parametrize(
    ("stops", "pieces", "passed", "stopped"),
    [
        (["\n\n"], ["a", ".\n", "\nb"], ["a", ".", "", ""], True),
        (["END"], ["the ", "E", "N"], ["the ", "", "", "EN"], False),
        (["END"], ["E", "N", "ERGY"], ["", "", "ENERGY", ""], False),
        (["aab"], ["a", "a", "a", "b", "c"], ["", "", "a", "", "", ""], True),
        (["abcd", "bc"], ["abcd"], ["a", ""], True),
        ([""], ["text"], ["text", ""], False),
    ],
)
def test_text_is_held_only_while_it_may_begin_a_stop(stops, pieces, passed, stopped):
    assert run(stops, pieces) == (passed, stopped)


@settings(derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.text("ab", min_size=1, max_size=4), max_size=3),
    st.lists(st.text("abc", max_size=4), max_size=8),
)
def test_text_ends_where_a_stop_is_first_complete_however_it_is_cut(stops, pieces):
    text = "".join(pieces)
    expected = text, False
    for end in range(len(text) + 1):
        if complete := [stop for stop in stops if text[:end].endswith(stop)]:
            expected = text[: end - max(map(len, complete))], True
            break
    passed, stopped = run(stops, pieces)
    assert ("".join(passed), stopped) == expected
