import bz2
import gzip
import lzma
import random
import re

import numpy as np
import pytest

from antiphon_kernels import LmError, NGramLM
from antiphon_kernels.lm import is_lm_file
from tests.kernels.lm.plain import ARPA, LETTERS, as_arpa, random_model, walk

pytestmark = pytest.mark.usefixtures("own_cache")

SENTENCES = [["the", "cat"], ["the", "café", "cat", "dog"], []]
EMPTY_TOP = ARPA.replace("ngram 3=2\n", "ngram 3=2\nngram 4=0\n")

SAME_MODEL = {
    "gzip": gzip.compress(ARPA.encode()),
    "bzip2": bz2.compress(ARPA.encode()),
    "xz": lzma.compress(ARPA.encode()),
    "CRLF": ARPA.replace("\n", "\r\n"),
    "CR": ARPA.replace("\n", "\r"),
    "BOM": "\ufeff" + ARPA,
    "UTF-16": ARPA.encode("utf-16"),
    "Latin-1": ARPA.encode("latin-1"),
    "no blank lines": ARPA.replace("\n\n", "\n"),
    "more blank lines": ARPA.replace("\n", "\n\n"),
    "no last newline": ARPA.rstrip(),
    "stray spaces": ARPA.replace("\t", "  ").replace("\n", " \t\n ").replace("=", " =   "),
    "prose before": "Made by a tool.\n\\1-grams:\np w b\nThe mark is \\data\\\n" + ARPA,
    "prose after": ARPA + "Thanks.\n",
    "capital headings": re.sub(r"\\\w+\\|grams?|<.?\w+>", lambda mark: mark[0].upper(), ARPA),
    "exponents": ARPA.replace("-0.05", "-5E-2").replace("-0.4\t", "-.04e+1\t"),
    "minus infinity": ARPA.replace("-99", "-inf"),
    "an empty top order": EMPTY_TOP.replace("\\end", "\\4-grams:\n\n\\end"),
    "an unlisted top order": EMPTY_TOP,
    "a back-off at the top order": ARPA.replace("<s> the cat", "<s> the cat\t-7"),
    "repeats": ARPA.replace("1=6", "1=7")
    .replace("2=4", "2=5")
    .replace("-1.1\t", "-5\tcat\n-1.1\t")
    .replace("-0.6\t", "-3\tthe cat\t-3\n-0.6\t"),
}

DAMAGE = [
    ("-0.4\tthe", "oops\tthe", "line 16: expected a log probability, found 'oops'"),
    ("-0.4\tthe", "nan\tthe", "line 16: expected a log probability, found 'nan'"),
    ("-0.4\tthe", "-0,4\tthe", "line 16: expected a log probability, found '-0,4'"),
    ("-0.4\tthe", "0.4\tthe", "line 16: the log probability 0.4 is above zero"),
    ("the café\n", "the\n", "line 17: too few words for a 2-gram"),
    ("the café\n", "the dog\n", "line 17: 'dog' is not among the 1-grams"),
    ("the café\n", "the café cat\n", "line 17: expected a back-off weight"),
    ("the café\n", "the café 1e99\n", "line 17: expected a back-off weight"),
    ("the café\n", "the café -1 -2\n", "line 17: too many fields"),
    ("2=4", "2=999999999999", "line 20: the header promises 999,999,999,999 2-grams"),
    ("2=4", "2=3", "line 20: the header promises 3 2-grams, but there are 4"),
    ("2=4", "2=four", "line 3: expected ngram 2=COUNT"),
    ("\\2-grams", "\\3-grams", r"line 14: expected \\2-grams:"),
    ("\\data\\\n", "", r"the \\data\\ line .* is missing"),
    ("3=2\n", "".join(f"{n}=1\nngram " for n in range(3, 18)), "line 18: .* limit of 16"),
]


def scores(path):
    lm = NGramLM.load(path, LETTERS)
    return np.concatenate([walk(lm, sentence) for sentence in SENTENCES])


def test_scores_are_the_files_in_natural_logarithms(write):
    expected = [-0.3, -0.1, -0.05, -0.3, -0.15 - 0.6, -0.2 - 0.9, -0.3 - 2.0, -1.0, -0.5 - 1.0]
    np.testing.assert_allclose(scores(write(ARPA)), np.log(10) * np.array(expected), atol=1e-5)


@pytest.mark.parametrize("form", SAME_MODEL)
def test_an_ordinary_variant_gives_the_clean_files_scores(write, form):
    np.testing.assert_array_equal(scores(write(SAME_MODEL[form])), scores(write(ARPA)))


@pytest.mark.parametrize(("old", "new", "message"), DAMAGE)
def test_damage_is_reported_with_the_file_line_and_cause(write, old, new, message):
    with pytest.raises(LmError, match=rf"^mine\.arpa(, |: ){message}"):
        NGramLM.load(write(ARPA.replace(old, new)), name="mine.arpa")


def test_a_file_cut_off_anywhere_is_refused(write):
    for content in (
        ARPA.encode().rstrip(),
        *(SAME_MODEL[kind] for kind in ("gzip", "bzip2", "xz")),
    ):
        for length in range(len(content)):
            with pytest.raises(LmError):
                NGramLM.load(write(content[:length]))
    with pytest.raises(LmError, match=r"cut off before \\3-grams:"):
        NGramLM.load(write(ARPA.partition("\\3-grams")[0]))


def test_random_damage_gives_a_model_or_an_lm_error(write):
    rng, refused = random.Random(0), 0
    for _ in range(300):
        content = bytearray(ARPA.encode())
        content[rng.randrange(len(content))] = rng.choice(b"\0\xff\n\t -+.e9\\<")
        try:
            assert np.isfinite(
                NGramLM.load(write(bytes(content)), cache=False).advance([0])[0]
            ).all()
        except LmError:
            refused += 1
    assert 150 < refused < 300


def test_scores_and_line_numbers_do_not_depend_on_where_blocks_end(write, monkeypatch):
    text = as_arpa(random_model(0, 3, ["the", "cat", "café"]), 3)
    expected = scores(write(text))
    monkeypatch.setattr("antiphon_kernels.files._BLOCK", 37)
    np.testing.assert_array_equal(scores(write(text)), expected)
    lines = text.split("\n")
    for number in range(len(lines) - 12, len(lines) - 2):
        with pytest.raises(LmError, match=f"line {number}: "):
            NGramLM.load(write("\n".join([*lines[: number - 1], "x", *lines[number:]])))


def test_the_limit_is_on_the_unpacked_size(write):
    path = write(gzip.compress(ARPA.encode() + b"\n" * 3_000_000))
    assert NGramLM.load(path).order == 3
    with pytest.raises(LmError, match="limit of 2,000,000 bytes"):
        NGramLM.load(path, max_bytes=2_000_000)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (random.Random(0).randbytes(999), "neither text nor an LM"),
        (b" \n", "empty"),
        (gzip.compress(b""), "empty"),
    ],
)
def test_other_files_are_refused_with_advice(write, content, message):
    for read in (NGramLM.load, is_lm_file):
        with pytest.raises(LmError, match=message):
            read(write(content))


def test_text_is_told_from_a_model(write, tmp_path):
    assert is_lm_file(write(SAME_MODEL["xz"]))
    assert not is_lm_file(write("An ARPA file begins with \\data\\ and so on.\n"))
    with pytest.raises(LmError, match="antiphon lm build"):
        NGramLM.load(write("Plain words.\n"))
    with pytest.raises(LmError, match=r"absent\.arpa: No such file"):
        NGramLM.load(tmp_path / "absent.arpa")
