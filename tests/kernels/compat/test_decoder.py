"""Labels, inputs, the shapes of results, and what is refused."""

import multiprocessing
import pickle
from multiprocessing.pool import ThreadPool

import numpy as np
import pytest
import torch

from antiphon_kernels import DecodeError, LmError
from antiphon_kernels.compat import Alphabet, BeamSearchDecoderCTC, build_ctcdecoder
from tests.kernels.compat.cases import LABELS, lm_score, say
from tests.kernels.ctc.speaking import log_softmax
from tests.kernels.lm.kenlm_files import binary


@pytest.mark.parametrize(
    ("given", "labels", "is_bpe"),
    [
        (["<pad>", "<s>", "<UNK>", "|", "a"], ["", "<s>", "⁇", " ", "a"], False),
        (["a", " ", "|"], ["a", " ", "|", ""], False),
        (["_", "a"], ["", "a"], False),
        (["_", "[PAD]"], ["_", ""], False),
        (["<unk>", "▁a", "_"], ["▁⁇▁", "▁a", "_", ""], True),
        (["[PAD]", "[UNK]", "[CLS]", "a", "##b"], ["", "▁⁇▁", "[CLS]", "▁a", "b"], True),
    ],
)
def test_labels_are_read_as_pyctcdecode_reads_them(given, labels, is_bpe):
    alphabet = Alphabet.build_alphabet(given)
    assert (alphabet.labels, alphabet.is_bpe) == (labels, is_bpe)


@pytest.mark.parametrize(
    "labels", [["<pad>", "▁the", "▁c", "at", "<unk>"], ["[PAD]", "the", "c", "##at", "[UNK]"]]
)
def test_word_pieces_spell_words_with_their_frames(arpa, labels):
    logits = say([labels[index] for index in (1, 2, 3, 4, 3)], labels)
    [(text, _, words, acoustic, total)] = build_ctcdecoder(labels, arpa).decode_beams(logits)
    assert text == "the cat ⁇ at"
    assert words == [("the", (0, 1)), ("cat", (2, 5)), ("⁇", (6, 7)), ("at", (8, 9))]
    assert total - acoustic == pytest.approx(lm_score(text), abs=1e-3)


def test_each_beam_has_its_own_words_and_frames():
    logits = np.repeat(say(" (c/h)at  a(t/|)a "), 2, axis=0)
    words = {beam[0]: beam[2] for beam in build_ctcdecoder(LABELS).decode_beams(logits)}
    assert words["cat ata"] == [("cat", (4, 14)), ("ata", (24, 34))]
    assert words["hat a a"] == [("hat", (4, 14)), ("a", (24, 26)), ("a", (32, 34))]


@pytest.mark.parametrize("seed", range(3))
def test_a_wide_beams_words_spell_its_texts_in_order(seed):
    logits = np.random.default_rng(seed).normal(size=(300, len(LABELS))) * 4
    decoder = build_ctcdecoder(LABELS)
    beams = decoder.decode_beams(logits)
    assert len({beam[0] for beam in beams}) == len(beams) > 50
    for text, _, words, *_ in beams:
        assert " ".join(word for word, _ in words) == text
        frames = [frame for _, span in words for frame in span]
        assert frames == sorted(frames) and frames[-1] <= len(logits)


@pytest.mark.parametrize(
    "form",
    [
        lambda scores: scores + np.arange(len(scores))[:, None],
        lambda scores: np.exp(scores),
        lambda scores: np.exp(scores).astype(np.float16),
        lambda scores: np.asfortranarray(scores, np.float64),
        lambda scores: scores.tolist(),
        torch.from_numpy,
    ],
    ids=["logits", "probabilities", "half probabilities", "by column", "lists", "tensor"],
)
def test_any_form_of_scores_gives_the_same_beams(form):
    decoder, scores = build_ctcdecoder(LABELS), say("(c/h)at")
    found, expected = decoder.decode_beams(form(scores)), decoder.decode_beams(scores)
    assert [beam[:3] for beam in found] == [beam[:3] for beam in expected]
    assert [beam[3] for beam in found] == pytest.approx([beam[3] for beam in expected], abs=0.01)


def test_one_hot_rows_no_frames_and_silence(arpa):
    decoder = build_ctcdecoder(LABELS, arpa)
    one_hot = np.eye(len(LABELS), dtype=int)[say("cat").argmax(axis=1)]
    assert decoder.decode(one_hot) == decoder.decode(one_hot, token_min_logp=-99) == "cat"
    for logits in np.empty((0, len(LABELS))), say(["<pad>", "|"]):
        [(text, _, words, *_)] = decoder.decode_beams(logits)
        assert (text, words, decoder.decode(logits)) == ("", [], "")


def test_batches_give_what_single_calls_do_with_or_without_a_pool(arpa):
    decoder, rng = build_ctcdecoder(LABELS, arpa), np.random.default_rng(0)
    rows = [log_softmax(rng.normal(size=(size, len(LABELS))) * 4) for size in (30, 0, 7, 55)]
    texts = [decoder.decode(row, 8, hotwords=["hat"]) for row in rows]
    beams = [[(beam[0], *beam[2:]) for beam in decoder.decode_beams(row, 8)] for row in rows]
    with ThreadPool(1) as given:
        for pool in None, given:
            assert decoder.decode_batch(pool, rows, 8, hotwords=iter(["hat"])) == texts
            assert decoder.decode_beams_batch(pool, rows, 8) == beams
            assert decoder.decode_batch(pool, []) == []


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_decoder_can_be_pickled_and_sent_to_a_forked_pool(arpa):
    decoder, logits = build_ctcdecoder(LABELS, arpa, ["hat"], alpha=0.9), say("(c/h)at")
    expected = decoder.decode_beams(logits)
    assert pickle.loads(pickle.dumps(decoder)).decode_beams(logits) == expected
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.map(decoder.decode_beams, [logits]) == [expected]


@pytest.mark.parametrize(
    "arguments",
    [
        {"labels": ["a", "b", "a"]},
        {"labels": ["▁a", " "]},
        {"labels": ["", "<pad>", "a"]},
        {"labels": [1, 2]},
        {"kenlm_model_path": 3},
        {"unigrams": "cat"},
        {"unigrams": ["dog"]},
        {"alpha": -0.1},
        {"beta": float("nan")},
        {"unk_score_offset": 1.0},
        {"lm_score_boundary": "no"},
    ],
    ids=str,
)
def test_building_refuses_an_argument_by_name(arpa, arguments):
    with pytest.raises(DecodeError, match=next(iter(arguments))):
        build_ctcdecoder(**{"labels": LABELS, "kenlm_model_path": arpa} | arguments)


@pytest.mark.parametrize(
    "arguments",
    [
        {"logits": np.zeros((2, 3))},
        {"logits": np.zeros((1, 2, len(LABELS)))},
        {"logits": np.full((2, len(LABELS)), np.nan)},
        {"beam_width": 0},
        {"beam_prune_logp": 10},
        {"token_min_logp": None},
        {"hotwords": "cat"},
        {"hotword_weight": float("inf")},
        {"lm_start_state": object()},
    ],
    ids=lambda arguments: next(iter(arguments)),
)
def test_decoding_refuses_an_argument_by_name(arpa, arguments):
    with pytest.raises(DecodeError, match=next(iter(arguments))):
        build_ctcdecoder(LABELS, arpa).decode(**{"logits": say("cat")} | arguments)


def test_other_mistakes_are_named(arpa, tmp_path):
    decoder, logits = build_ctcdecoder(LABELS, arpa), say("cat")
    before = decoder.decode_beams(logits)
    with pytest.raises(DecodeError, match="beta"):
        decoder.reset_params(alpha=2.0, beta="1")
    assert decoder.decode_beams(logits) == before
    with pytest.raises(DecodeError, match=r"logits_list\[1\]: .*frame 0"):
        decoder.decode_batch(None, [logits, logits + np.inf])
    for other in build_ctcdecoder(LABELS), build_ctcdecoder(LABELS, binary("trie")):
        with pytest.raises(DecodeError, match="lm_start_state"):
            other.decode(logits, lm_start_state=before[0][1])
    with pytest.raises(DecodeError, match="kenlm_model_path needs labels that mark words"):
        build_ctcdecoder(list("cat"), arpa)
    with pytest.raises(LmError, match=r"missing\.arpa"):
        build_ctcdecoder(LABELS, tmp_path / "missing.arpa")
    with pytest.raises(DecodeError, match="language_model must be one LanguageModel"):
        BeamSearchDecoderCTC(Alphabet.build_alphabet(LABELS), [arpa, arpa])
    decoder.cleanup()
    with pytest.raises(DecodeError, match="cleanup"):
        decoder.decode(logits)
