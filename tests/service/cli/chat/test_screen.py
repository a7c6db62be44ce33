import re

import pytest

from antiphon.cli.chat.screen import Screen, WordWrapper


def as_shown(written):
    """What a terminal makes of backspaces followed by "erase to the end of the line"."""
    while "\b" in written:
        written = re.sub("[^\b]\b", "", written, count=1)
    return [line.rstrip() for line in written.replace("\x1b[K", "").split("\n")]


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("one two three four", ["one two", "three four"]),
        ("0123456789 next", ["0123456789", "next"]),
        ("a\n  b\tc d", ["a", "  b\tc", "d"]),
        ("x" * 12, ["x" * 10, "xx"]),
        ("a 你好你好你好", ["a 你好你好", "你好"]),
    ],
)
def test_lines_break_between_words(text, lines):
    assert as_shown(WordWrapper().feed(text, width=11)) == lines


@pytest.mark.parametrize(("terminal", "shown"), [("1", "[2J[b]\tx"), ("0", "\x1b[2J[b]\tx")])
def test_an_answer_cannot_drive_a_terminal(monkeypatch, capsys, terminal, shown):
    monkeypatch.setenv("TTY_COMPATIBLE", terminal)
    screen = Screen()
    screen.think("hm")
    screen.write("\x1b[2J[b]\tx")
    written = capsys.readouterr()
    assert written.out == shown
    assert "hm" in written.err
