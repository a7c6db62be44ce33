"""Each argument changes the scores as it does in pyctcdecode."""

import math
from collections import defaultdict
from itertools import groupby, product

import numpy as np
import pytest

from antiphon_kernels.compat import build_ctcdecoder
from tests.kernels.compat.cases import LABELS, lm_score, say
from tests.kernels.ctc.speaking import log_softmax
from tests.kernels.lm.kenlm_files import binary

DOUBTFUL = "th(e/a) (c/h)at (a/t)(t/x) (h/x)at"
WIDE = {"beam_prune_logp": -math.inf}
PARAMETERS = [
    {},
    {"alpha": 1.25, "beta": -2.0},
    {"alpha": 0},
    {"unk_score_offset": -1.5},
    {"lm_score_boundary": False},
]


def fusion_scores(beams):
    return {text: total - acoustic for text, *_, acoustic, total in beams}


@pytest.mark.parametrize("parameters", [*PARAMETERS, {"unigrams": ["the", "hat", "xat"]}])
def test_every_beam_has_the_score_of_the_formula(arpa, parameters):
    beams = build_ctcdecoder(LABELS, arpa, **parameters).decode_beams(say(DOUBTFUL), **WIDE)
    assert len(beams) == 2**5
    expected = {beam[0]: lm_score(beam[0], **parameters) for beam in beams}
    assert fusion_scores(beams) == pytest.approx(expected, abs=1e-3)
    assert [beam[-1] for beam in beams] == sorted((beam[-1] for beam in beams), reverse=True)


@pytest.mark.parametrize("parameters", PARAMETERS[1:])
def test_reset_params_counts_from_the_next_call(arpa, parameters):
    decoder, logits = build_ctcdecoder(LABELS, arpa), say(DOUBTFUL)
    before = decoder.decode_beams(logits, **WIDE)
    decoder.reset_params(**parameters)
    expected = build_ctcdecoder(LABELS, arpa, **parameters).decode_beams(logits, **WIDE)
    assert decoder.decode_beams(logits, **WIDE) == expected != before


@pytest.mark.parametrize("name", ["probing", "trie"])
def test_a_kenlm_binary_scores_as_its_arpa_file(name):
    options = {"unigrams": ["the", "hat", "at"], "unk_score_offset": -2.0}
    beams = build_ctcdecoder(LABELS, binary(name), **options).decode_beams(say(DOUBTFUL), **WIDE)
    expected = {beam[0]: lm_score(beam[0], **options) for beam in beams}
    assert fusion_scores(beams) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("least", [-math.inf, -1.5])
@pytest.mark.parametrize("seed", range(4))
def test_the_acoustic_score_sums_the_alignments_that_token_min_logp_leaves(seed, least):
    labels, frames = ["", "a", "b"], 6
    scores = log_softmax(np.random.default_rng(seed).normal(size=(frames, 3)))
    allowed = [np.flatnonzero(row >= min(least, row.max())) for row in scores]
    totals = defaultdict(float)
    for path in product(*allowed):
        text = "".join(labels[label] for label, _ in groupby(path))
        totals[text] += math.exp(scores[range(frames), path].sum())

    beams = build_ctcdecoder(labels).decode_beams(scores, 200, token_min_logp=least, **WIDE)
    assert {beam[0]: math.exp(beam[3]) for beam in beams} == pytest.approx(totals, rel=1e-4)
    assert all(beam[1] is None and beam[3] == beam[4] for beam in beams)


@pytest.mark.parametrize("weight", [10.0, 0.5, -3.0])
@pytest.mark.parametrize("with_lm", [False, True])
def test_each_word_of_a_hotword_earns_the_weight(arpa, with_lm, weight):
    decoder = build_ctcdecoder(LABELS, arpa if with_lm else None)
    beams = decoder.decode_beams(
        say(DOUBTFUL), hotwords=["HAT  xat", "th", "hatch", ""], hotword_weight=weight, **WIDE
    )
    expected = {
        text: with_lm * lm_score(text) + weight * sum(w in ("hat", "xat") for w in text.split())
        for text, *_ in beams
    }
    assert fusion_scores(beams) == pytest.approx(expected, abs=1e-3)


def test_a_hotword_that_the_lm_lacks_stays_in_the_beam_until_it_has_earned(arpa):
    decoder, logits = build_ctcdecoder(LABELS, arpa), say("the (c/x)(a/e)(f/c)(é/h) at")
    assert decoder.decode(logits) == "the café at"
    assert decoder.decode(logits, hotwords=iter(["xech"]), hotword_weight=20) == "the xech at"


def test_a_hotword_that_the_labels_cannot_spell_is_reported():
    with pytest.warns(UserWarning, match="cannot spell.*'zoo'") as caught:
        text = build_ctcdecoder(LABELS).decode(say("(c/h)at"), hotwords=["zoo hat"])
    assert (text, caught[0].filename) == ("hat", __file__)


def test_the_beam_is_pruned_by_width_score_and_history():
    decoder, logits = build_ctcdecoder(LABELS), say("(c/h)at (c/h)at the café")

    def texts(**pruning):
        return [beam[0] for beam in decoder.decode_beams(logits, **pruning)]

    assert len(texts()) == 4
    assert texts(beam_width=3) == texts(beam_prune_logp=-1.5) == texts()[:3]
    best = ["cat cat the café"]
    assert texts(beam_width=1) == texts(beam_prune_logp=0) == texts(prune_history=True) == best


@pytest.mark.parametrize("name", [None, "probing"])
def test_a_beams_state_carries_the_sentence_into_the_next_call(arpa, name):
    decoder = build_ctcdecoder(LABELS, binary(name) if name else arpa, lm_score_boundary=False)
    first = decoder.decode_beams(say("the cat"))[0]
    second = decoder.decode_beams(say("a hat"), lm_start_state=first[1])[0]
    whole = lm_score("the cat a hat", lm_score_boundary=False)
    assert sum(fusion_scores([first, second]).values()) == pytest.approx(whole, abs=1e-3)
    assert second[-1] != decoder.decode_beams(say("a hat"))[0][-1]


def test_punctuation_and_markers_are_part_of_a_word(arpa):
    decoder = build_ctcdecoder(LABELS, arpa)
    for script, text in [("cat,", "cat,"), (["a", "<unk>"], "a⁇"), (["a", "<s>"], "a<s>")]:
        scores = fusion_scores(decoder.decode_beams(say(script)))
        assert scores == pytest.approx({text: lm_score(text)}, abs=1e-3)


def test_an_lm_in_the_other_letter_case_still_knows_the_words(arpa):
    labels = ["", "|", *"ACHT"]
    beams = build_ctcdecoder(labels, arpa, ["cat"]).decode_beams(say("CAT", labels))
    assert fusion_scores(beams) == pytest.approx({"CAT": lm_score("cat")}, abs=1e-3)
