from array import array
from collections import Counter

import pytest
import torch
from transformers import TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from antiphon.chat.engines.hf.runner.sampler import sample
from antiphon.chat.engines.hf.scheduling.sequence import SamplingInputs

GREEDY = SamplingInputs(0.0, 1.0, 0, 0.5, 1.0, 0.0, 0.0, array("i"), 0, [], None, array("i"))
LOGITS = torch.randn(1, 40, generator=torch.Generator().manual_seed(0)) * 2


def token(logits, **settings):
    return sample(torch.tensor([logits]), [GREEDY._replace(**settings)])[0].token


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p"),
    [(1.0, 0, 1.0), (0.5, 0, 0.9), (1.7, 6, 1.0), (2.0, 12, 0.6), (1.0, 99, 0.0)],
)
def test_tokens_are_drawn_from_transformers_distribution(temperature, top_k, top_p):
    scores = TemperatureLogitsWarper(temperature)(None, LOGITS)
    scores = TopPLogitsWarper(top_p)(None, TopKLogitsWarper(top_k or 40)(None, scores))
    count = 2000
    sampling = GREEDY._replace(temperature=temperature, top_k=top_k, top_p=top_p)
    samplings = [sampling._replace(uniform=i / count) for i in range(count)]
    sampled_at = Counter(sampled.token for sampled in sample(LOGITS.expand(count, -1), samplings))
    for candidate, probability in enumerate(scores.softmax(-1)[0].tolist()):
        assert abs(sampled_at[candidate] / count - probability) <= (
            1.01 / count if probability else 0
        )


def test_presence_and_frequency_count_the_answer_but_not_the_prompt():
    seen = {"history": array("i", [1, 1, 1, 0, 0]), "prompt_length": 3}
    assert token([2.0, 1.0, 0.9], presence_penalty=0.9, **seen) == 0
    assert token([2.0, 1.0, 0.9], presence_penalty=1.1, **seen) == 1
    assert token([2.0, 1.0, 0.9], frequency_penalty=0.4, **seen) == 0
    assert token([2.0, 1.0, 0.9], frequency_penalty=0.6, **seen) == 1


def test_a_bias_applies_beside_a_penalty_and_leaves_logprobs_alone():
    sampling = GREEDY._replace(
        logit_bias=[(3, 100.0)], history=array("i", [3]), repetition_penalty=2.0, logprobs=2
    )
    plain, biased = sample(LOGITS.expand(2, -1), [GREEDY._replace(logprobs=0), sampling])
    expected = LOGITS[0].log_softmax(-1)
    assert (plain.token, plain.top) == (expected.argmax(), ())
    assert (biased.token, biased.logprob) == (3, pytest.approx(float(expected[3])))
    assert [token for token, _ in biased.top] == expected.topk(2).indices.tolist()


@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": 1e-300},
        {"temperature": 1e300, "top_k": 1},
        {"temperature": 1.0, "top_k": 10**30, "top_p": 1e-300},
        {"temperature": 1.0, "logit_bias": [(1, 1e300)], "uniform": 1 - 2**-53},
        {"temperature": 1.0, "repetition_penalty": 1e-300, "history": array("i", [1])},
        {"logprobs": 10**6},
    ],
)
def test_extreme_settings_still_choose_sensibly(settings):
    assert token([0.5, 3.0, -1.0], **settings) == 1
