import pytest

from antiphon.chat.parsing.reasoning import Phase, ReasoningParser


def split(phase, pieces):
    splitter = ReasoningParser(phase)
    parts = [*map(splitter.feed, pieces), splitter.flush()]
    return "".join(p.reasoning for p in parts), "".join(p.content for p in parts)


@pytest.mark.parametrize(
    ("phase", "text", "reasoning", "content"),
    [
        (Phase.UNDECIDED, "<think>\nhm,\n\nyes\n</think>\n\nFour.\n", "hm,\n\nyes", "Four.\n"),
        (Phase.UNDECIDED, "\n<think></think>Four", "", "Four"),
        (Phase.UNDECIDED, "<think>a < b </thin", "a < b </thin", ""),
        (Phase.UNDECIDED, "<think>a</think>b</think><think>", "a", "b</think><think>"),
        (Phase.UNDECIDED, "  Use <think> tags</think>", "", "  Use <think> tags</think>"),
        (Phase.UNDECIDED, " <thin", "", " <thin"),
        (Phase.UNDECIDED, "<thing>", "", "<thing>"),
        (Phase.THINKING, "\nhm\n</think>\n\nFour", "hm", "Four"),
        (Phase.THINKING, "cut short ", "cut short", ""),
        (Phase.ANSWERING, " <think>raw</think>", "", " <think>raw</think>"),
    ],
)
def test_thinking_is_split_off_wherever_the_text_is_cut(phase, text, reasoning, content):
    cuts = [[text[:at], text[at:]] for at in range(len(text) + 1)]
    for pieces in [list(text), *cuts]:
        assert split(phase, pieces) == (reasoning, content)


def test_thinking_streams_before_its_end():
    splitter = ReasoningParser(Phase.UNDECIDED)
    assert splitter.feed("<think>first, ").reasoning == "first,"
