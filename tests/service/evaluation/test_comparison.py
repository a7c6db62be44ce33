import json
from pathlib import Path

import numpy as np
import pytest

from antiphon.cli.eval.baseline import read_baseline, transcripts_by_clip
from antiphon.cli.eval.report import comparison_of, figures_of, report
from antiphon.errors import InvalidRequest
from antiphon.evaluation.comparison import wer_change
from antiphon.evaluation.evaluate import compare
from antiphon.evaluation.manifest import ManifestClip


def clip(name, text):
    return ManifestClip(name, Path(name), text, ("APAC", "Goldman Sachs"))


def test_the_interval_holds_the_true_change_about_19_times_in_20(monkeypatch):
    monkeypatch.setattr("antiphon.evaluation.comparison._RESAMPLINGS", 300)
    rng, held = np.random.default_rng(0), 0
    for _ in range(100):
        words, shared = rng.integers(5, 30, 60), rng.poisson(3, 60)
        before, after = (shared + rng.binomial(words, rate) for rate in (0.08, 0.05))
        low, high = wer_change(words, before, after).interval
        assert high - low < 7
        held += low <= -3 <= high
    assert 87 <= held <= 99
    assert wer_change([10] * 3, [2, 1, 1], [0, 1, 2]).interval is None


def test_each_term_is_reported_with_its_clips_on_those_that_both_have():
    clips = [
        clip("a", "apac grew"),
        clip("b", "goldman sachs in apac"),
        clip("c", "a pack"),
        clip("d", "x"),
    ]
    before = ["APEC grew", "Goldman Sachs in APEC", "a pack", None]
    after = ["APAC grew", "gold man sacks in APAC", "APAC", "x"]
    sides = compare(clips, before, after)
    sides[1].seconds_taken = 1
    figures = figures_of(sides[1], 0) | {"comparison": comparison_of(*sides)}
    assert figures["terms"] == [
        {"term": "APAC", "hits": ["a", "b"], "misses": [], "false_alarms": ["c"]},
        {"term": "Goldman Sachs", "hits": [], "misses": ["b"], "false_alarms": []},
    ]
    lines = [" ".join(line.split()) for line in report(figures, 5).splitlines()]
    assert "0 -> 2 2 -> 0 0 -> 1 APAC; false in c" in lines
    assert "WER, % 25.00 62.50" in lines
    assert lines[-1].startswith("WER changed by +37.50 points; an interval needs 10 clips")


def test_a_baseline_is_changed_flags_or_a_file_whose_spans_are_told_apart(tmp_path):
    changes = read_baseline(["--keyword-weight=0", "lm=none", "beam_size=4", "prompt="])[1]
    assert changes == {"keyword_weight": 0, "lm": "none", "beam_size": 4, "prompt": None}
    rows = [("long", "two", "2"), ("short", "since corrected", "s")]
    lines = (
        json.dumps(dict(zip(("audio_filepath", "text", "pred_text"), row, strict=True)))
        for row in rows
    )
    (path := tmp_path / "a=b.jsonl").write_text("\ufeff" + "\r\n\r\n".join(lines))
    clips = [clip("long", "one"), clip("long", "two"), clip("short", "said")]
    assert transcripts_by_clip(clips, read_baseline([str(path)])[0]) == [None, "2", "s"]


@pytest.mark.parametrize(
    ("given", "cause"),
    [("beam=4", "Did you mean `beam-size`"), ("beam-size=0", "beam-size must be at least 1")],
)
def test_a_mistaken_baseline_is_named(given, cause):
    with pytest.raises(InvalidRequest, match=cause):
        read_baseline([given])
