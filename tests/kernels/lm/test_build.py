import gzip
import math
import os
import random
from collections import Counter

import numpy as np
import pytest

from antiphon_kernels import LmError, NGramLM, Vocabulary
from antiphon_kernels.lm import build_lm, score_text
from antiphon_kernels.lm.estimation import corpus
from antiphon_kernels.lm.formats import input_file
from tests.kernels.lm.plain import ARPA, LETTERS, total_probabilities, walk

pytestmark = pytest.mark.usefixtures("own_cache")

PROSE = """Zorblax stores your data. It is fast, and Zorblax is safe!
We moved the café's orders to Zorblax in 2021, and after a month the orders
were fast too.
"""


def zipf_sentences(seed, count):
    rng = random.Random(seed)
    words, weights = [f"w{rank}" for rank in range(300)], [1 / (rank + 1) for rank in range(300)]
    return [rng.choices(words, weights, k=rng.randint(1, 12)) for _ in range(count)]


def as_text(sentences):
    return "".join(" ".join(sentence) + "\n" for sentence in sentences)


class PlainKneserNey:
    """Chen and Goodman's formulas, straight from the counts."""

    def __init__(self, sentences, thresholds):
        order = len(thresholds)
        padded = [("<s>", *sentence, "</s>") for sentence in sentences]
        seen = Counter(
            words[at : at + n]
            for words in padded
            for n in range(1, order + 1)
            for at in range(len(words) - n + 1)
        )
        del seen["<s>",]
        preceded = Counter(ngram[1:] for ngram in seen)
        counts = {ngram: preceded[ngram] or count for ngram, count in seen.items()}
        having = Counter((len(ngram), count) for ngram, count in counts.items())
        self.kept, self.totals, self.left = {}, Counter(), Counter()
        for ngram, count in counts.items():
            n, k = len(ngram), min(count, 3)
            scale = having[n, 1] / (having[n, 1] + 2 * having[n, 2])
            discount = k - (k + 1) * scale * having[n, k + 1] / having[n, k]
            if seen[ngram] > thresholds[n - 1]:
                self.kept[ngram] = count - discount
            self.totals[ngram[:-1]] += count
            self.left[ngram[:-1]] += count - self.kept.get(ngram, 0)
        self.size = 1 + sum(len(ngram) == 1 for ngram in self.kept)

    def probability(self, context, word):
        lower = self.probability(context[1:], word) if context else 1 / self.size
        if not self.totals[context]:
            return lower
        share = self.kept.get((*context, word), 0)
        return (share + self.left[context] * lower) / self.totals[context]


@pytest.mark.parametrize("prune", [[0], [0, 0, 0], [0, 0, 1], [1, 2, 2]])
def test_probabilities_are_modified_kneser_neys(write, prune):
    sentences = zipf_sentences(0, 250)
    lm = build_lm(write(as_text(sentences)), order=len(prune), prune=prune)
    plain = PlainKneserNey(sentences, prune)
    for sentence in sentences[:20] + zipf_sentences(1, 20):
        padded = ["<s>", *sentence, "</s>"]
        expected = [
            math.log(plain.probability(tuple(padded[max(0, at - len(prune) + 1) : at]), padded[at]))
            for at in range(1, len(padded))
        ]
        np.testing.assert_allclose(walk(lm, sentence), expected, atol=1e-4)


@pytest.mark.parametrize("text", ["hello", "a a a a\n" * 9, PROSE])
@pytest.mark.parametrize("options", [{}, {"order": 16}, {"unit": "token", "prune": [0, 0, 1]}])
def test_even_a_tiny_text_gives_a_sound_model(write, text, options):
    lm = build_lm(write(text), vocab=LETTERS, **options)
    np.testing.assert_allclose(total_probabilities(lm), 1, atol=1e-5)


@pytest.mark.parametrize("name", ["lm.arpa", "lm.ARPA.gz", "lm.arpa.bz2", "lm.arpa.xz", "lm.bin"])
@pytest.mark.parametrize("unit", ["word", "token"])
def test_a_written_model_reads_back_the_same(write, tmp_path, name, unit):
    lm = build_lm(write(PROSE), vocab=LETTERS, unit=unit)
    lm.save(tmp_path / name)
    assert input_file.InputFile(tmp_path / name).head().startswith(b"\\data\\") == (
        "arpa" in name.lower()
    )
    again = NGramLM.load(tmp_path / name, LETTERS)
    sentence = ["IT", "IS", "SAFE", "TOO", "NEW"] if unit == "word" else [*"IT|IS|QUITE", "<s>"]
    assert (again.unit, again.order) == (unit, lm.order)
    np.testing.assert_allclose(walk(again, sentence), walk(lm, sentence), atol=1e-5)


@pytest.mark.parametrize(
    "content",
    [
        PROSE.replace("\n", "\r\n").encode("utf-8-sig"),
        PROSE.replace("\n", "\r").encode("utf-16"),
        PROSE.encode("cp1252"),
        gzip.compress(PROSE.upper().encode()),
        f"\n\n{PROSE.replace(' ', '  ')}\n\n".encode(),
    ],
)
def test_an_ordinary_variant_of_a_text_gives_the_same_model(write, content):
    found, expected = (build_lm(write(text), vocab=LETTERS) for text in (content, PROSE))
    assert found.words == expected.words
    assert all(map(np.array_equal, found.automaton, expected.automaton))


@pytest.mark.parametrize("unit", ["word", "token"])
def test_files_and_blocks_may_end_anywhere(write, monkeypatch, unit):
    lines = ["the cat sat", "", "a dog sat on the cat", "the end"] * 9
    expected = build_lm(write("\n".join(lines)), vocab=LETTERS, unit=unit)
    monkeypatch.setattr("antiphon_kernels.files._BLOCK", 13)
    parts = [write("\n".join(part)) for part in (lines[:7], lines[7:])]
    found = build_lm(parts, vocab=LETTERS, unit=unit)
    assert all(map(np.array_equal, found.automaton, expected.automaton))


def test_an_endless_line_without_spaces_is_cut_between_characters(write, monkeypatch):
    monkeypatch.setattr("antiphon_kernels.files._BLOCK", 13)
    monkeypatch.setattr(corpus, "_LONGEST_LINE", 13)
    assert set("".join(build_lm(write("東京" * 20)).words[3:])) == {"東", "京"}


def test_a_word_mark_begins_a_sentence_only_where_the_model_writes_one(write):
    for mark, first in (("|", "a"), ("▁", "▁")):
        vocab = Vocabulary(["<pad>", mark, "a", "b"])
        lm = build_lm(write("ab b\n" * 5), vocab=vocab, unit="token")
        assert lm.words[lm.advance([lm.start])[0].argmax()] == first


def test_verbatim_text_keeps_its_words(write):
    lm = build_lm(write("Mr. Li , 42\n<s> <unk> Li </s>\n"), normalize=False)
    assert lm.words[3:] == ("Mr.", "Li", ",", "42")


@pytest.mark.parametrize("unit", ["word", "token"])
def test_mixing_gives_the_weighted_mean_and_sums_to_one(write, unit):
    general = "It is a fine day. The orders were late. It is late, and the day is over.\n"
    base = build_lm(write(general), vocab=LETTERS, unit=unit, order=3)
    domain = build_lm(write(PROSE), vocab=LETTERS, unit=unit, order=4)
    mixed = build_lm(write(PROSE), vocab=LETTERS, order=4, base=base, base_weight=0.7)
    assert (mixed.unit, mixed.order) == (unit, 4)
    np.testing.assert_allclose(total_probabilities(mixed), 1, atol=1e-4)
    sentence = ["IT", "IS", "LATE"] if unit == "word" else list("IT|IS")
    parts = [np.exp(walk(lm, sentence)[:2]) for lm in (base, domain, mixed)]
    np.testing.assert_allclose(parts[2], 0.7 * parts[0] + 0.3 * parts[1], rtol=0.02)


def test_mixing_pools_words_in_the_bases_letter_case(write):
    mixed = build_lm(write("The Zorblax cat."), vocab=LETTERS, base=NGramLM.load(write(ARPA)))
    assert mixed.words[3:] == ("the", "cat", "café", "zorblax")


def test_progress_runs_through_each_stage(write):
    heard = []
    build_lm(write(PROSE), progress=lambda *report: heard.append(report))
    assert {("Reading", 1.0), ("Estimating", 0.5), ("Compiling", 0.0)} <= set(heard)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (PROSE, {"order": 17}, "order must be from 1 to 16"),
        (PROSE, {"order": 0}, "order must be from 1 to 16"),
        (PROSE, {"prune": [1, 0]}, "cannot be negative or fall"),
        (PROSE, {"order": 2, "prune": [0, 0, 1]}, "3 pruning counts"),
        (PROSE, {"prune": [99]}, "pruning left no words"),
        (PROSE, {"unit": "token", "vocab": None}, "needs a speech model's vocabulary"),
        (PROSE, {"base_weight": 0.5}, "needs a base LM"),
        (PROSE, {"max_bytes": 50}, "limit of 50 bytes"),
        ("...\n", {}, "there are no words"),
        ("привет мир\n", {}, "no words that the speech model can spell .not привет"),
        (ARPA, {}, "a language model, where plain text was expected"),
    ],
)
def test_what_cannot_be_built_is_refused_with_the_cause(write, text, options, message):
    with pytest.raises(LmError, match=message):
        build_lm(write(text), **{"vocab": LETTERS, **options})


def test_words_that_cannot_be_spelled_are_named(write, caplog):
    assert build_lm(write("Say 東京 now"), vocab=LETTERS).words[3:] == ("SAY", "NOW")
    assert "東京" in caplog.text


def test_a_pipe_is_refused_rather_than_read_in_part(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(LmError, match="save its content to a file"):
        build_lm(tmp_path / "pipe")


def test_a_base_of_the_other_unit_is_refused(write):
    with pytest.raises(LmError, match="base LM is word-level"):
        build_lm(write(PROSE), vocab=LETTERS, unit="token", base=NGramLM.load(write(ARPA)))


def test_a_texts_score_counts_sentence_ends_and_sets_unknown_words_apart(write):
    score = score_text(NGramLM.load(write(ARPA)), write("The cat. The dog!\n"))
    known = [-0.3, -0.1, -0.05, -0.3, -1.0]
    assert (score.sentences, score.length, score.commonest_unknown) == (2, 4, (("dog", 1),))
    assert score.perplexity == pytest.approx(10 ** -np.mean(known))
    assert score.perplexity_with_unknown == pytest.approx(10 ** -np.mean([*known, -2.55]))
