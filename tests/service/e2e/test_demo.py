from collections import defaultdict

import pytest

from antiphon.cli.demo import demo
from antiphon.evaluation.wer import count_errors, plain_words


def lines_of(url, capsys):
    demo(url)
    lines = defaultdict(list)
    for line in capsys.readouterr().out.splitlines():
        label, _, text = line.partition(":")
        lines[label].append(text.strip())
    return lines


def test_the_demo_shows_keywords_mending_a_transcript_and_streams_an_answer(service, capsys):
    lines = lines_of(service.url, capsys)
    said = lines["A synthetic voice says"]
    plain, mended = (count_errors(said, lines[each]) for each in ("The model alone", "With them"))
    assert mended.wer < plain.wer
    assert len(lines["Assistant"][0].split()) > 3


@pytest.mark.slow
def test_the_default_model_errs_on_each_clip_and_is_right_with_keywords(capsys):
    lines = lines_of(None, capsys)
    said, plain, mended = (
        list(map(plain_words, lines[label]))
        for label in ("A synthetic voice says", "The model alone", "With them")
    )
    assert mended == said
    assert [wrong != right for wrong, right in zip(plain, said, strict=True)] == [True, True]
