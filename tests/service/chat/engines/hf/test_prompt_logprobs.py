from antiphon.chat.engines.hf.scheduling.block_pool import BlockPool
from antiphon.chat.engines.hf.scheduling.scheduler import Scheduler
from antiphon.chat.engines.hf.scheduling.sequence import Sequence
from antiphon.chat.engines.hf.scheduling.sharing import SCORED_TOKENS
from tests.service.chat.engines.hf.driving import request, serving
from tests.service.chat.engines.hf.models import assert_matches, assert_scored, prompt


def test_prompts_are_scored_once_though_they_share_steps_and_are_preempted(llama):
    prompts = [prompt(length) for length in (1, 2, 32, 33, 129, 150, 150, 60)]
    with serving(llama.folder, kv_cache_bytes=800_000, context_length=256) as served:
        questions = [request(ids, 70, prompt_logprobs=1) for ids in prompts]
        *answers, unscored = served.together([*questions, request(prompts[4], 70)])
        assert served.scheduler.preemptions
    assert not unscored.prompt_logprobs
    for answer, ids in zip(answers, prompts, strict=True):
        assert_scored(answer, llama.model, ids)
    assert_matches(answers[4], llama.model, prompts[4])


def test_a_step_has_logits_for_a_bounded_number_of_a_prompt_s_tokens():
    scheduler, ids = Scheduler(BlockPool(100), 4, 2048), prompt(1000)
    scheduler.add(Sequence(request(ids, prompt_logprobs=0), 2048))
    chunks = [chunk for _ in range(8) for _, chunk in scheduler.schedule()]
    assert max(len(chunk.outputs) for chunk in chunks) == SCORED_TOKENS
    assert [token for chunk in chunks for token in chunk.scoring.targets] == list(ids[1:])
