"""KenLM's binaries: their scores, the searches with them, and what is refused."""

import gzip
import json
import math
import random
import shutil
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from antiphon_kernels import CtcDecoder, LmError, NGramLM
from antiphon_kernels.fusion.reference.lm import reference_lm
from antiphon_kernels.lm import build_lm, is_lm_file, score_text
from tests.kernels.ctc.speaking import say
from tests.kernels.lm import kenlm_files
from tests.kernels.lm.kenlm_files import EXACT, ORDER, QUANTIZED, TOKENS, WORDS, binary, model
from tests.kernels.lm.plain import LETTERS, as_arpa, plain_score, walk
from tests.kernels.transducer import speaking as transducer

pytestmark = pytest.mark.usefixtures("own_cache")

DOUBTFUL = "TH(E/A) (C/H)AT (A/Z)T (T/C)HAT (H/C)AT A(T/Q) (H/C)AT"


@pytest.fixture
def arpa(write):
    return NGramLM.load(write(as_arpa(model(), ORDER)))


def sentences(words=WORDS, count=60):
    rng = random.Random(0)
    return [rng.choices([*words, "<unk>"], k=rng.randrange(8)) for _ in range(count)]


def changed(name, offset, new):
    data = binary(name).read_bytes()
    return data[:offset] + new + data[offset + len(new) :]


@pytest.mark.parametrize("name", EXACT)
def test_each_exact_variant_scores_by_the_back_off_rule(name):
    lm, listed = NGramLM.load(binary(name)), model()
    assert (lm.unit, lm.order, set(lm.words[3:])) == ("word", ORDER, set(WORDS))
    assert bool(lm.probing) == ("probing" in name)
    for words in sentences():
        whole = ["<s>", *words, "</s>"]
        expected = [plain_score(listed, ORDER, whole[:n], whole[n]) for n in range(1, len(whole))]
        np.testing.assert_allclose(walk(lm, words), expected, atol=1e-4)


@pytest.mark.parametrize("name", QUANTIZED)
def test_a_quantised_trie_has_the_scores_that_kenlm_gives_it(name):
    lm = NGramLM.load(binary(name))
    for text, total in json.loads((kenlm_files.FOLDER / "scores.json").read_text())[name].items():
        assert walk(lm, text.split()).sum() / math.log(10) == pytest.approx(total, abs=1e-4)


@pytest.mark.parametrize("prefix", ["", "no-markers-"])
def test_both_forms_score_every_label_alike_with_or_without_markers(prefix):
    probing, trie = (NGramLM.load(binary(prefix + kind)) for kind in ("probing", "trie"))
    labels = [trie.words.index(word) for word in probing.words]
    np.testing.assert_allclose(probing.unigrams, trie.unigrams[labels], atol=1e-4)
    np.testing.assert_allclose(
        probing.advance([probing.start])[0], trie.advance([trie.start])[0][:, labels], atol=1e-4
    )
    for words in sentences(count=10):
        np.testing.assert_allclose(walk(probing, words), walk(trie, words), atol=1e-4)


@pytest.mark.parametrize("name", ["probing", "rest-probing", "no-markers-probing"])
def test_the_reference_finds_the_compiled_scores_and_states_on_its_own(name):
    lm, reference = NGramLM.load(binary(name)), reference_lm(NGramLM.load(binary(name)))
    for words in sentences(count=20):
        state = lm.start
        for label in map(lm.words.index, words):
            scores, states = lm.advance([state])
            score, state = reference.look_up(state, label)
            assert (score, state) == (pytest.approx(scores[0, label], abs=1e-4), states[0, label])
            assert scores.max() < lm.best_score + 1e-4
        assert reference.final(state) == pytest.approx(lm.final([state])[0], abs=1e-4)


@pytest.mark.parametrize("name", ["probing", "trie"])
@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_both_searches_find_what_they_find_with_the_arpa_file(arpa, name, backend):
    def results(lm):
        options = {"lm_weight": 0.7, "backend": backend}
        scores, script = say(DOUBTFUL, LETTERS), DOUBTFUL.lower()
        ctc = CtcDecoder(LETTERS, lm, **options).decode(scores, keywords=["hazt"])[0]
        return ctc, transducer.decode(script, ["hazt"], lm=lm, **options)

    trios = zip(results(NGramLM.load(binary(name))), results(arpa), results(None), strict=True)
    for found, expected, unaided in trios:
        assert found.text == expected.text != unaided.text
        assert found.score == pytest.approx(expected.score, abs=1e-3)


def test_threads_share_a_probing_lm_from_its_first_look_up(arpa):
    def scores(lm, words):
        return lm.score_sentences([*map(lm.words.index, words), -1] * 50)

    lm, texts = NGramLM.load(binary("probing")), sentences()
    with ThreadPoolExecutor(4) as pool:
        for words, found in zip(texts, pool.map(scores, [lm] * len(texts), texts), strict=True):
            np.testing.assert_allclose(found, scores(arpa, words), atol=1e-4)


def test_a_probing_file_is_mapped_and_not_cached_and_may_be_compressed(arpa, write, own_cache):
    path, text = write(binary("probing").read_bytes()), write("the cat at that dog\ncafé hat\n")
    entries = set(own_cache.iterdir())
    lm, packed = NGramLM.load(path), NGramLM.load(write(gzip.compress(path.read_bytes())))
    assert is_lm_file(path)
    assert str(path) in Path("/proc/self/maps").read_text()
    assert set(own_cache.iterdir()) == entries
    for each in (lm, packed):
        assert score_text(each, text).perplexity == pytest.approx(score_text(arpa, text).perplexity)


def test_a_trie_converts_to_arpa_and_may_be_over_tokens(arpa, write, tmp_path):
    NGramLM.load(binary("array-trie")).save(tmp_path / "back.arpa")
    back = NGramLM.load(tmp_path / "back.arpa")
    tokens = NGramLM.load(binary("token-trie"), LETTERS)
    listed = NGramLM.load(write(as_arpa(model(TOKENS, 2), 2)), LETTERS)
    assert tokens.unit == "token"
    for words, letters in zip(sentences(count=10), sentences(TOKENS, 10), strict=True):
        np.testing.assert_allclose(walk(back, words), walk(arpa, words), atol=1e-4)
        np.testing.assert_allclose(walk(tokens, letters), walk(listed, letters), atol=1e-4)


def test_what_a_probing_file_cannot_do_is_named_with_the_way_out(write, tmp_path):
    lm = NGramLM.load(binary("probing"))
    uses = {
        "be converted": lambda: lm.save(tmp_path / "out.arpa"),
        "be a base": lambda: build_lm(write("the cat\n"), base=lm),
        "be compiled, as a GPU needs": lambda: lm.tensors("cpu"),
        "be a token LM.*its unit is 'word'": lambda: NGramLM.load(binary("token-probing"), LETTERS),
        "be a token LM": lambda: NGramLM.load(binary("probing"), LETTERS, "token"),
    }
    for use, attempt in uses.items():
        with pytest.raises(LmError, match=f"probing.bin: .*probing binary.*cannot {use}") as error:
            attempt()
        assert "build_binary trie" in str(error.value)
    assert NGramLM.load(binary("token-probing"), LETTERS, "word").unit == "word"
    with pytest.raises(LmError, match="those that `advance` has given"):
        lm.advance([len(lm.probing.contexts) - 1])
    with pytest.raises(LmError, match="labels are numbered from 0 to 10"):
        lm.score_sentences([11])


def test_a_gpu_leaves_a_probing_lm_to_the_cpu_search():
    import torch

    from antiphon_kernels.ctc.gpu import backend as ctc_gpu
    from antiphon_kernels.transducer.gpu import backend as transducer_gpu

    lm, device = NGramLM.load(binary("probing")), torch.device("cuda:0")
    decoder = transducer.decoder_for(lm=lm)
    for path, notes in (
        ctc_gpu.choose_path(CtcDecoder(LETTERS, lm).fusion, device),
        transducer_gpu.choose_path(decoder.fusion, decoder.network, device),
    ):
        assert path == "cpu"
        assert "KenLM probing" in notes[0]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (binary("no-words").read_bytes(), "lacks its words.*`-v`"),
        (b"mmap lm http://kheafield.com/code incomplete\n".ljust(200, b"\0"), "unfinished"),
        (changed("trie", 49, b"4"), "format version 4"),
        (changed("trie", 60, struct.pack(">f", 1)), "big-endian"),
        (changed("trie", 88, b"\x11"), "order 17"),
        (changed("trie", 96, b"\x06"), "unknown type 6"),
        (changed("trie", 104, b"\0"), "trie version 0"),
        (changed("probing", 144, b"\x01"), "word table version 1"),
        (changed("quantized-trie", 240, b"\x01"), "quantisation version 1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_variant_that_cannot_be_read_is_named(write, data, message):
    with pytest.raises(LmError, match=f"file0: this KenLM binary .*{message}.*Use the ARPA file"):
        NGramLM.load(write(data))


@pytest.mark.parametrize("name", ["probing", "trie", "quantized-array-trie"])
def test_a_binary_that_is_cut_off_or_has_a_changed_word_is_refused(write, name):
    data = binary(name).read_bytes()
    for size in (*range(40, len(data), 97), len(data) - 1):
        with pytest.raises(LmError, match="KenLM binary is damaged: it is cut off"):
            NGramLM.load(write(data[:size]))
    for damaged in (data.replace(b"ordinar", b"ordinor"), data + b"\n"):
        with pytest.raises(LmError, match="its words do not match their hashes"):
            NGramLM.load(write(damaged))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda table: table.fill(0), "hash table of 3-grams is corrupt"),
        (lambda table: table.fill(7), "hash table of 3-grams is corrupt"),  # no probe would end
        (lambda table: np.copyto(table, np.roll(table, 9, 0)), "hash table of 3-grams is corrupt"),
        (lambda table: table[:, 2].fill(0x7FC00000), "weight that is impossible"),
        (lambda table: table[:, 3].fill(0x7F800000), "weight that is impossible"),
    ],
)
def test_a_damaged_hash_table_is_refused(write, damage, message):
    tables = NGramLM.load(binary("probing")).probing
    first_cell, slots, stride, _ = tables.levels[2].item()
    cells = tables.cells.copy()
    damage(cells[first_cell - 2 :][: slots * stride].reshape(slots, stride))
    data = binary("probing").read_bytes().replace(tables.cells.tobytes(), cells.tobytes())
    with pytest.raises(LmError, match=message):
        NGramLM.load(write(data))


def test_a_language_model_folder_stands_for_its_lm(tmp_path):
    folder = tmp_path / "model" / "language_model"
    folder.mkdir(parents=True)
    for name in ("attrs.json", "unigrams.txt", ".gitattributes", "../config.json"):
        (folder / name).write_text("{}")
    with pytest.raises(LmError, match="language_model: this folder holds no LM"):
        NGramLM.load(folder.parent)
    shutil.copy(binary("probing"), folder / "4gram.bin")
    (folder / "README.md").write_text("An LM")
    assert NGramLM.load(folder).order == NGramLM.load(folder.parent).order == ORDER
    shutil.copy(binary("trie"), folder / "other.bin")
    with pytest.raises(LmError, match=r"holds 4gram\.bin, other\.bin; name the LM's file"):
        NGramLM.load(folder)
    with pytest.raises(LmError, match="a folder with no language_model/"):
        NGramLM.load(tmp_path)
