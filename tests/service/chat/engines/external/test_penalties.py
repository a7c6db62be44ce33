import random

import pytest
import torch

from antiphon.chat.engines.interface import EngineRequest, Sampling
from antiphon.chat.engines.lmdeploy.penalties import PenaltyProcessor

PAD, VOCAB = 1, 12
SAMPLING = Sampling(
    8, repetition_penalty=1.3, presence_penalty=0.5, frequency_penalty=-0.25, logit_bias={3: 2.0}
)


def expected_score(token, logit, prompt, answer):
    logit += SAMPLING.logit_bias.get(token, 0)
    if token in (*prompt, *answer):
        logit = logit * 1.3 if logit < 0 else logit / 1.3
    return logit - 0.5 * (token in answer) + 0.25 * answer.count(token)


@pytest.mark.parametrize("seed", range(20))
def test_padding_anywhere_in_the_ids_changes_no_penalty(seed):
    chance = random.Random(seed)
    prompt = chance.choices(range(VOCAB), k=6)
    answer = chance.choices(range(PAD + 1, VOCAB), k=chance.randrange(6))
    padded = prompt + answer
    for _ in range(chance.randrange(5)):
        padded.insert(chance.randrange(len(padded) + 1), PAD)
    logits = [chance.uniform(-3, 3) for _ in range(VOCAB)]

    penalties = PenaltyProcessor.for_request(EngineRequest(tuple(prompt), SAMPLING), PAD)
    scores = penalties(torch.tensor(padded), torch.tensor(logits))

    expected = [expected_score(*each, prompt, answer) for each in enumerate(logits)]
    assert scores.tolist() == pytest.approx(expected, abs=1e-5)
