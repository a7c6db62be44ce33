import numpy as np
import pytest
import torch

from antiphon_kernels import CtcDecoder, NGramLM, Vocabulary
from antiphon_kernels.ctc.backend import RowOptions
from antiphon_kernels.ctc.reference.greedy import GreedySteps
from antiphon_kernels.fusion.models import prepare_fusion
from tests.kernels.ctc.gpu.cases import random_case
from tests.kernels.ctc.speaking import LETTERS, say

BACKENDS = ["cpu", "reference"]
ORACLE_VOCAB = Vocabulary([f"t{index}" for index in range(64)], blank=64)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", ["tokens.arpa", "tokens.nemo"])
def test_labels_and_scores_are_nemos(oracle, name, backend):
    nemo = np.load(oracle / "greedy.npz")
    lm = NGramLM.load(oracle / name, ORACLE_VOCAB, cache=False)
    decoder = CtcDecoder(ORACLE_VOCAB, lm, lm_weight=nemo["alpha"], beam_size=1, backend=backend)
    results = decoder.decode(nemo["log_probs"], nemo["lengths"])
    for result, labels in zip(results, nemo["frame_labels"], strict=True):
        assert result.frame_labels.tolist() == labels[labels >= 0].tolist()
    assert [result.score for result in results] == pytest.approx(nemo["scores"], rel=1e-5)


@pytest.mark.parametrize("backend", BACKENDS)
def test_without_fusion_it_is_the_first_argmax(backend):
    vocab = Vocabulary([f"t{index}" for index in range(70)], blank=40)
    scores = np.random.default_rng(0).integers(-40, 0, (3, 60, 70)).astype(np.float32)  # with ties
    results = CtcDecoder(vocab, backend=backend).decode(scores)
    assert [each.frame_labels.tolist() for each in results] == scores.argmax(axis=2).tolist()


@pytest.mark.parametrize("lm_weight", [0.1, 1.0, 30.0])
def test_pruning_is_exact_when_the_shortlist_overflows_or_falls_short(lm_weight):
    models = random_case(1, "token", [1], pieces=150).models  # enough for a table of followers
    spreads = np.array([0.1, 3, 30, 300])[:, None, None]
    scores = np.random.default_rng(1).normal(size=(4, 40, len(models.vocab))) * spreads
    cpu, reference = (
        CtcDecoder(models.vocab, models.lm, lm_weight=lm_weight, beam_size=1, backend=backend)
        for backend in BACKENDS
    )
    assert [r.tokens for r in cpu.decode(scores)] == [r.tokens for r in reference.decode(scores)]


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_word_has_its_frames_and_the_probability_of_its_weakest_token(backend):
    scores = say("HI Y(O/A)U", doubt=0.5)
    scores[0, 3] = scores[0, 2]  # the I lasts two frames
    hi, you = CtcDecoder(LETTERS, backend=backend).decode(scores)[0].words
    assert (hi.text, hi.start, hi.end, you.text, you.start, you.end) == ("HI", 0, 4, "YOU", 6, 11)
    assert hi.confidence > 0.99
    assert you.confidence == pytest.approx(np.exp(scores[0, 8].max()))


def test_the_reference_buffers_can_be_reused_and_stepped_past_the_end():
    steps = GreedySteps(prepare_fusion(LETTERS, None), 2, 12, torch.device("cpu"))
    for word in ("HELLO", "HI"):
        scores = torch.tensor(say(word))
        lengths = np.array([scores.shape[1]])
        steps.load(scores, lengths, [RowOptions(0.0, 0.0, None, 0.0, 0.0)])
        steps.set_up()
        assert steps.active
        for _ in range(15):
            steps.step()
        assert not steps.active
        assert LETTERS.text(steps.paths(lengths)[0].emissions["token"]) == word
