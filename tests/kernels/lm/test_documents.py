import pytest

from antiphon_kernels import LmError
from antiphon_kernels.lm import build_lm, is_lm_file
from antiphon_kernels.lm.estimation.corpus import read_corpus
from antiphon_kernels.lm.formats import input_file
from antiphon_kernels.text.documents import plain_text
from antiphon_kernels.text.normalizer import Normalizer

SRT = """1
00:00:01,000 --> 00:00:02,500
{\\an8}<i>Zorblax stores
your</i>

2
00:00:02,500 --> 00:00:04,000
data. [door closes]
- It is fast.
"""
VTT = """WEBVTT - a talk

NOTE checked twice

intro
00:01.000 --> 00:02.500 align:start
<v Ann>Zorblax stores your data.

STYLE
::cue { color: red }

00:02.500 --> 00:04.000
It is fast.
"""
ROLLING = """WEBVTT

00:00:01.000 --> 00:00:02.000

zorblax<00:00:01.500><c> stores your data</c>

00:00:02.000 --> 00:00:02.010
zorblax stores your data

00:00:02.010 --> 00:00:04.000
zorblax stores your data
it<00:00:03.000><c> is fast</c>
"""
JSON_LINES = (
    '{"id": 1, "text": "Zorblax stores your data"}\n// more\n\n{"Text": "It is f\\u0061st"}\n'
)


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        (tmp_path / "text").write_text(text, encoding, newline="\r\n")
        return tmp_path / "text"

    return save


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text", [SRT, VTT, ROLLING, JSON_LINES], ids=["srt", "vtt", "roll", "json"]
)
def test_subtitles_and_json_lines_give_their_text(saved, text, encoding):
    source = input_file.InputFile(saved(text, encoding))
    ids, words, _ = read_corpus([source], Normalizer(None, "lower"), None, lambda *_: None)
    said = " ".join(words[each] for each in ids)
    assert said == "<s> zorblax stores your data </s> <s> it is fast </s>"


@pytest.mark.parametrize("text", [SRT, JSON_LINES], ids=["srt", "json"])
def test_a_document_may_be_cut_into_blocks_anywhere(text):
    blocks = iter([text[:40], *text[40:]])
    assert "".join(plain_text(blocks)).split() == "".join(plain_text(iter([text]))).split()


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (r"{\rtf1\ansi Hello\par}", "an RTF document"),
        ("<!DOCTYPE html>\n<html><script>f()</script>", "an HTML page"),
        ('<?xml version="1.0"?><tt/>', "an XML document"),
        ("% notes\n\\documentclass{article}", "a LaTeX document"),
    ],
)
def test_other_markup_is_refused_by_name(saved, text, name):
    with pytest.raises(LmError, match=f"this is {name}; save its words as plain text"):
        is_lm_file(saved(text))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"text": "a"}\n{"words": "b"}', 'line 2 .* no string named "text"'),
        ('{\n  "text": "a"\n}', "line 1 is not a whole JSON value"),
    ],
)
def test_json_that_gives_no_text_is_refused_with_its_line(saved, text, message):
    with pytest.raises(LmError, match=f"text: {message}"):
        build_lm(saved(text))
