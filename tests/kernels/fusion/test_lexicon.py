import gc
import weakref

import numpy as np
import pytest

from antiphon_kernels import CtcDecoder, DecodeError, Vocabulary
from antiphon_kernels.fusion.models import prepare_fusion
from antiphon_kernels.fusion.trie import NO_NODE, ROOT, build_trie, children
from tests.kernels.ctc.speaking import LETTERS, say, word_lm

PIECES = Vocabulary(
    ["▁the", "▁cat", "▁ca", "▁c", "at", "t", "p", "▁sat", "▁The", ",", "."], blank=11
)


@pytest.fixture
def lm(tmp_path):
    words = {"the": -1, "cat": -3, "cap": -3, "sat": -2, "wool": -3, "naïve": -4}
    filler = {f"qq{first}{second}": -6 for first in "abcdefghij" for second in "abcdefghij"}
    return word_lm(tmp_path, words | filler, ["the cat", "wool cap"])


@pytest.mark.parametrize("beam_size", [1, 16])
def test_context_picks_the_word_though_the_lm_is_in_another_case(lm, beam_size):
    decoder = CtcDecoder(LETTERS, lm, beam_size=beam_size)
    assert decoder.decode(say("THE CA(P/T) SAT"))[0].text == "THE CAT SAT"
    assert decoder.decode(say("WOOL CA(T/P)"))[0].text == "WOOL CAP"


def test_word_pieces_spell_a_word_in_any_segmentation(lm):
    decoder = CtcDecoder(PIECES, lm)
    scripts = [["▁the", "▁cat"], ["▁the", "▁c", "at"], ["▁The", ",", "▁ca", "t", "."]]
    fused = []
    for script in scripts:
        scores = say(script, PIECES, certainty=30)
        fused.append(decoder.decode(scores)[0].score)
    assert fused == pytest.approx([fused[0]] * 3, abs=1e-4)
    assert decoder.decode(say(["▁the", "▁ca", "(p/t)"], PIECES))[0].text == "the cat"


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_unknown_words_come_out_unglued(lm, backend):
    scores = say("THE ZORG(|/<pad>)BLIX(|/<pad>)MUVY SAT", doubt=1.5)
    assert (
        CtcDecoder(LETTERS, lm, backend=backend).decode(scores)[0].text == "THE ZORG BLIX MUVY SAT"
    )


def test_a_known_word_is_still_mended_across_a_false_boundary(lm):
    assert CtcDecoder(LETTERS, lm).decode(say("WO(|/<pad>)OL"))[0].text == "WOOL"


def test_case_counts_when_both_model_and_lm_have_it(tmp_path):
    vocab = Vocabulary([*"|BMbilmry"], blank=9)
    lm = word_lm(tmp_path, {"Mr": -1, "my": -1, "Bill": -2, "bill": -2}, ["Mr Bill", "my bill"])
    decoder = CtcDecoder(vocab, lm)
    assert decoder.decode(say("Mr (b/B)ill", vocab))[0].text == "Mr Bill"
    assert decoder.decode(say("my (B/b)ill", vocab))[0].text == "my bill"


def test_an_lm_that_the_model_cannot_use_is_refused(tmp_path, lm):
    with pytest.raises(DecodeError, match="cannot spell any word"):
        CtcDecoder(LETTERS, word_lm(tmp_path, {"кот": -1, "дом": -1}))
    with pytest.raises(DecodeError, match="marks words"):
        CtcDecoder(Vocabulary("_cat"), lm)


def test_the_lexicon_is_built_once_and_does_not_keep_its_lm_alive(tmp_path):
    lm = word_lm(tmp_path, {"cat": -1})
    assert prepare_fusion(LETTERS, lm).lexicon is prepare_fusion(LETTERS, lm).lexicon
    CtcDecoder(LETTERS, lm).decode(say("CAT"), keywords=["cat"])
    reference = weakref.ref(lm)
    del lm
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize("symbol_count", [2, 28, 3000])
def test_the_trie_holds_its_texts_and_nothing_else(symbol_count):
    rng = np.random.default_rng(symbol_count)
    texts = sorted(
        {tuple(rng.integers(symbol_count, size=rng.integers(1, 6))) for _ in range(3000)}
    )
    offsets = np.cumsum([0, *map(len, texts)])
    trie = build_trie(np.concatenate(texts).astype(np.int32), offsets, symbol_count)

    prefixes = {text[:length] for text in texts for length in range(1, len(text) + 1)}
    assert np.count_nonzero(trie.parent != NO_NODE) == len(prefixes)
    assert trie.base.min() >= 0
    assert trie.base.max() + symbol_count <= len(trie.base)
    for text, end in zip(texts[::10], trie.ends[::10], strict=True):
        node = np.array([ROOT])
        for symbol in text:
            node = children(trie.base, trie.parent, node, np.array([symbol]))
        assert node == end
