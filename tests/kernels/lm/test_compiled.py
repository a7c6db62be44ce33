import gzip
import os
import random
from dataclasses import replace

import numpy as np
import pytest

from antiphon_kernels import LmError, NGramLM, Vocabulary
from antiphon_kernels.lm.automaton import validation
from antiphon_kernels.lm.formats import compiled, detection
from antiphon_kernels.lm.formats.input_file import InputFile
from tests.kernels.lm.plain import ARPA, LETTERS, as_arpa, random_model, walk

pytestmark = pytest.mark.usefixtures("own_cache")


@pytest.fixture
def saved(write, tmp_path):
    NGramLM.load(write(ARPA), cache=False).save(tmp_path / "saved")
    return tmp_path / "saved"


def test_a_saved_model_reopens_mapped_and_unchanged(write, saved):
    original = NGramLM.load(write(ARPA), cache=False)
    for lm in (
        NGramLM.load(saved, LETTERS),
        NGramLM.load(write(gzip.compress(saved.read_bytes()))),
    ):
        assert (lm.words, lm.order, lm.num_ngrams) == (original.words, 3, 12)
        assert all(map(np.array_equal, lm.automaton, original.automaton))
        assert not lm.automaton.arcs.flags.owndata


def test_a_saved_token_model_keeps_its_vocabulary_and_refuses_another(write, tmp_path):
    path = tmp_path / "saved"
    NGramLM.load(write(as_arpa(random_model(0, 3, list("AB|")), 3)), LETTERS).save(path)
    assert NGramLM.load(path).vocab == LETTERS
    with pytest.raises(LmError, match="another speech model's tokens"):
        NGramLM.load(path, Vocabulary(LETTERS.tokens[::-1]))
    with pytest.raises(LmError, match="token-level, not word-level"):
        NGramLM.load(path, unit="word")


def test_any_flipped_bit_or_cut_is_noticed(write, saved):
    content, rng = saved.read_bytes(), random.Random(0)
    for at in [*range(200), *rng.sample(range(len(content)), 200)]:
        flipped = content[:at] + bytes([content[at] ^ 1 << rng.randrange(8)]) + content[at + 1 :]
        for damaged in (flipped, content[:at]):
            with pytest.raises(LmError):
                NGramLM.load(write(damaged))


def test_a_later_format_says_what_to_do(write, saved):
    content = bytearray(saved.read_bytes())
    content[len(compiled.MAGIC)] += 1
    with pytest.raises(LmError, match=r"format version 2.*upgrade"):
        NGramLM.load(write(bytes(content)))


@pytest.mark.parametrize(
    ("array", "field", "value"),
    [
        *(("arcs", field, value) for field in ("label", "target") for value in (-1, 10**6)),
        *(("states", "first_arc", value) for value in (-1, 10**6, 2**31 - 1)),
        *(("states", "arc_count", value) for value in (-1, 10**6)),
        *(("states", "backoff", value) for value in (-1, 10**6, "itself")),
        *(("arcs", "weight", value) for value in (np.nan, np.inf, -np.inf)),
        ("states", "backoff_weight", np.nan),
    ],
)
def test_a_bad_index_under_a_good_checksum_is_refused(
    write, tmp_path, monkeypatch, array, field, value
):
    monkeypatch.setattr(validation, "_BATCH", 512)  # both whole batches and a last one
    text = as_arpa(random_model(0, 6, list("abcdefgh"), size=150), 6)
    contents = detection.compile_file(InputFile(write(text)), "arpa", None, None)
    for at in (0, 700, len(getattr(contents.automaton, array)) - 1):
        records = getattr(contents.automaton, array).copy()
        records[field][at] = max(at, 1) if value == "itself" else value
        automaton = contents.automaton._replace(**{array: records})
        compiled.write(replace(contents, automaton=automaton), tmp_path / "bad")
        with pytest.raises(LmError, match=r"damaged: (a|its first)"):
            NGramLM.load(tmp_path / "bad")


@pytest.mark.parametrize("change", [{"order": 99}, {"order": "3"}, {"spellings": b"a\n" * 99}])
def test_a_bad_header_under_a_good_checksum_is_refused(saved, change):
    compiled.write(replace(compiled.read(InputFile(saved)), **change), saved)
    with pytest.raises(LmError, match="damaged"):
        NGramLM.load(saved)


@pytest.mark.parametrize("name", ["saved", "saved.arpa.gz"])
def test_a_failed_save_leaves_the_old_file_and_nothing_else(write, tmp_path, monkeypatch, name):
    lm, folder = NGramLM.load(write(ARPA), cache=False), tmp_path / "out"
    folder.mkdir()
    (folder / name).write_text("old")

    def fail(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(LmError, match="No space left"):
        lm.save(folder / name)
    assert {path.name: path.read_text() for path in folder.iterdir()} == {name: "old"}


def test_saving_over_an_open_model_leaves_it_usable(write, saved):
    lm = NGramLM.load(saved)
    before = walk(lm, ["the", "cat"])
    NGramLM.load(write(ARPA.replace("-0.3", "-2.3"))).save(saved)
    np.testing.assert_array_equal(walk(lm, ["the", "cat"]), before)
