import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from antiphon_kernels import CtcDecoder, DecodeError, Vocabulary
from antiphon_kernels.ctc.cpu import beam_kernel, greedy_kernel
from tests.kernels.ctc.gpu.cases import random_case
from tests.kernels.ctc.speaking import LETTERS, say

backends = pytest.mark.parametrize("backend", ["cpu", "reference"])
searches = pytest.mark.parametrize("beam_size", [1, 4], ids=["greedy", "beam"])


@backends
@searches
def test_any_float_type_and_layout_is_summed_in_float32(backend, beam_size):
    case = random_case(2, "token", [30, 30])
    decoder = CtcDecoder(case.models.vocab, case.models.lm, beam_size=beam_size, backend=backend)
    exact = case.log_probs.bfloat16().half().bfloat16().float()  # which every type below can hold
    locked = exact.numpy().copy()
    locked.flags.writeable = False
    forms = [exact.half(), exact.bfloat16(), exact.double(), exact.clone().requires_grad_()]
    forms += [locked, np.asfortranarray(locked), locked.astype(">f2"), exact.tolist()]
    expected = [(result.tokens, result.score) for result in decoder.decode(exact)]
    for form in forms:
        assert [(result.tokens, result.score) for result in decoder.decode(form)] == expected


def test_each_kernel_is_compiled_for_one_signature_only():
    CtcDecoder(LETTERS).warm_up()
    for unit in ("token", "word"):
        case = random_case(0, unit, [9])
        for beam_size in (1, 4):
            decoder = CtcDecoder(case.models.vocab, case.models.lm, beam_size=beam_size)
            decoder.decode(case.log_probs.half(), keywords=["ab"])
    assert len(greedy_kernel.search_rows.signatures) == len(beam_kernel.search_rows.signatures) == 1


@backends
@searches
def test_impossible_labels_are_fine(backend, beam_size):
    scores = say("AA B")
    scores[scores < -1] = -np.inf
    assert (
        CtcDecoder(LETTERS, beam_size=beam_size, backend=backend).decode(scores)[0].text == "AA B"
    )


@backends
@searches
@pytest.mark.parametrize(
    ("labels", "value"),
    [(3, np.nan), (69, -np.nan), (0, np.nan), (7, np.inf), (slice(None), -np.inf)],
)
def test_an_unusable_frame_is_named(backend, beam_size, labels, value):
    decoder = CtcDecoder(Vocabulary(map(str, range(70))), beam_size=beam_size, backend=backend)
    scores = np.random.default_rng(0).normal(size=(2, 4, 70))
    scores[1, 2, labels] = value
    with pytest.raises(DecodeError, match="row 1, frame 2"):
        decoder.decode(scores)
    assert len(decoder.decode(scores, [4, 2])) == 2


@backends
@searches
def test_no_rows_and_no_frames(backend, beam_size):
    decoder = CtcDecoder(LETTERS, beam_size=beam_size, backend=backend)
    assert decoder.decode(np.zeros((0, 5, len(LETTERS))), []) == []
    [result] = decoder.decode(np.zeros((1, 0, len(LETTERS))), keywords=["a"])
    assert (result.text, result.tokens, result.words, result.score) == ("", (), (), 0.0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ({"log_probs": np.zeros((1, 4, 29))}, r"\[batch, frames, 30\].*not \[1, 4, 29\]"),
        ({"log_probs": np.zeros((4, 30))}, r"not \[4, 30\]"),
        ({"log_probs": torch.zeros((1, 4, 30), dtype=torch.int64)}, "floating-point"),
        ({"log_probs": [np.zeros((4, 30)), np.zeros((3, 30))]}, "pad them"),
        ({"lengths": [5]}, "row 0 has length 5, but there are 4 frames"),
        ({"lengths": [-1]}, "length -1"),
        ({"lengths": [2.5]}, "whole numbers"),
        ({"lengths": [1, 1]}, "one for each row"),
        ({"lm_weight": [0.1, 0.2]}, "one for each of the 1 rows"),
        ({"lm_weight": -1}, "lm_weight must be a number from 0"),
        ({"word_bonus": float("nan")}, "word_bonus"),
        ({"n_best": 0}, "n_best"),
    ],
)
def test_a_bad_call_names_its_cause(call, message):
    with pytest.raises(DecodeError, match=message):
        CtcDecoder(LETTERS).decode(**{"log_probs": say("HI"), **call})


@pytest.mark.parametrize(
    "setting",
    [
        {"backend": "gpu"},
        {"beam_size": 0},
        {"beam_size": 2.5},
        {"threads": 0},
        {"beam_threshold": 0},
    ],
)
def test_a_bad_setting_is_named(setting):
    with pytest.raises(DecodeError, match=next(iter(setting))):
        CtcDecoder(LETTERS, **setting)


def test_a_vocabulary_takes_a_tokenizers_mapping_and_a_numpy_blank():
    vocab = Vocabulary({"B": 2, "|": 3, "<pad>": 1, "A": 0}, blank=np.int64(1))
    assert vocab == Vocabulary(["A", "<pad>", "B", "|"], blank=1)
    with pytest.raises(ValueError, match="0 to 1"):
        Vocabulary({"A": 0, "B": 2})


def test_a_token_lm_refuses_another_vocabulary():
    with pytest.raises(DecodeError, match="another vocabulary"):
        CtcDecoder(LETTERS, random_case(0, "token", [1]).models.lm)


def test_threads_can_share_a_decoder():
    case = random_case(4, "word", [400] * 6)
    decoder = CtcDecoder(case.models.vocab, case.models.lm)

    def texts(_):
        return [result.text for result in decoder.decode(case.log_probs, keywords=["abc"])]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(texts, range(8))) == [texts(0)] * 8


def test_a_new_process_decodes_from_the_cache_and_without_torch():
    CtcDecoder(LETTERS).warm_up()
    script = (
        "import sys; from antiphon_kernels import CtcDecoder, Vocabulary;"
        "from antiphon_kernels.ctc.cpu.beam_kernel import search_rows;"
        "CtcDecoder(Vocabulary('_|a')).warm_up();"
        "assert 'torch' not in sys.modules and not search_rows.stats.cache_misses"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
