import pytest
import torch

from antiphon.chat.engines.hf.backends.selection import compare
from antiphon.chat.engines.hf.runner.cuda_graphs import DecodeGraphs
from tests.service.chat.engines.hf.driving import request, serving
from tests.service.chat.engines.hf.models import assert_matches, make_adapter, make_model, prompt
from tests.service.chat.engines.hf.triton_checks import attention

pytestmark = pytest.mark.gpu

GPU = {"devices": ("cuda:0",), "max_batch_size": 6}
PROMPTS = [prompt(length) for length in (1, 30, 75, 200, 64)]


@pytest.mark.parametrize(
    ("dtype", "shape"),
    [
        (torch.bfloat16, (32, 8, 128)),
        (torch.bfloat16, (20, 1, 256)),
        (torch.float16, (9, 3, 80, 33, True)),
    ],
)
def test_the_triton_kernels_agree_with_plain_torch(dtype, shape):
    from antiphon.chat.engines.hf.backends.gpu.backend import TritonBackend

    device = torch.device("cuda")
    compare(TritonBackend(device, dtype), attention(*shape, device=device), 576, dtype)


@pytest.mark.parametrize("family", ["llama", "qwen3", "qwen2_moe", "granitemoe"])
def test_float32_gives_transformers_tokens_with_adapters_in_the_batch(tmp_path, family):
    model = make_model(tmp_path, family)
    adapted = make_adapter(tmp_path, tmp_path / "lora", target_modules=["q_proj", "o_proj"])
    adapters = {"lora": str(tmp_path / "lora")}
    with serving(tmp_path, dtype="float32", adapters=adapters, **GPU) as served:
        assert (served.path, served.engine.ranks()[0].notes) == ("triton+graph", ())
        questions = [request(ids, 4 + len(ids) % 9) for ids in PROMPTS]
        *answers, last = served.together([*questions, request(PROMPTS[2], adapter="lora")])
        again = served.ask(PROMPTS[3])
    for answer, ids in zip([*answers, again], [*PROMPTS, PROMPTS[3]], strict=True):
        assert_matches(answer, model, ids, 1e-3)
    assert_matches(last, adapted, PROMPTS[2], 1e-3)
    assert again.cached == 192


def test_preemption_sampling_and_long_context_give_the_cpus_tokens(tmp_path):
    make_model(tmp_path, max_position_embeddings=40)
    settings = {"rope_scaling_factor": 4, "dynamic_ntk": True, "logn_attn": True}
    sampled = {"temperature": 1.0, "top_k": 30, "top_p": 0.9, "repetition_penalty": 1.2}
    questions = [request(prompt(25, n), 60, seed=n, logit_bias={3: 1}, **sampled) for n in range(4)]
    with serving(tmp_path, **settings) as served:
        expected = served.together(questions)
    five_blocks = 5 * 32 * (2 * 2 * 3 * 8) * 4
    with serving(tmp_path, dtype="float32", kv_cache_bytes=five_blocks, **settings, **GPU) as gpu:
        answers = gpu.together(questions)
        assert gpu.path == "triton+graph" and gpu.scheduler.preemptions > 0
    assert [answer.tokens for answer in answers] == [answer.tokens for answer in expected]


@pytest.mark.parametrize("family", ["llama", "mixtral"])
def test_bfloat16_is_as_close_to_float32_as_transformers_is(tmp_path, family):
    sizes = {"hidden_size": 576, "intermediate_size": 512, "max_position_embeddings": 4096}
    model = make_model(tmp_path, family, torch.bfloat16, initializer_range=0.05, **sizes).cuda()
    ids = prompt(2500)  # two chunks, and keys for every split
    with serving(tmp_path, **GPU) as served:
        assert served.path == "triton+graph"
        answer = served.ask(ids, 40)
    tokens = torch.tensor([[*ids, *answer.tokens]], device="cuda")

    def logprobs():
        with torch.no_grad():
            logits = model(tokens).logits[0, len(ids) - 1 : -1].float()
        return logits.log_softmax(-1).gather(1, tokens[0, len(ids) :, None])[:, 0].cpu()

    exact = logprobs()
    model.bfloat16()
    ours = torch.tensor([entry.chosen for entry in answer.logprobs])
    assert (ours - exact).abs().median() < 1.5 * (logprobs() - exact).abs().median()


def test_a_graph_that_replays_wrongly_is_not_used(tmp_path, monkeypatch):
    model = make_model(tmp_path)
    real = DecodeGraphs.__call__
    monkeypatch.setattr(DecodeGraphs, "__call__", lambda *arguments: real(*arguments).flip(1))
    with serving(tmp_path, dtype="float32", **GPU) as served:
        assert served.path == "triton" and "replay is off" in served.engine.ranks()[0].notes[0]
        assert_matches(served.ask(PROMPTS[1]), model, PROMPTS[1], 1e-3)


@pytest.mark.parametrize("fraction", [None, 0.1])
def test_the_cache_leaves_room_on_the_card_and_is_given_back(tmp_path, fraction):
    make_model(tmp_path, head_dim=128, num_key_value_heads=9, max_position_embeddings=2**21)
    torch.cuda.empty_cache()
    before = torch.cuda.memory_reserved()
    with serving(tmp_path, gpu_memory_fraction=fraction, **GPU) as served:
        served.ask(PROMPTS[3])
        taken, (free, total) = torch.cuda.memory_reserved(), torch.cuda.mem_get_info()
    if fraction:
        assert 0.5 * fraction < taken / total < fraction
    else:
        assert free > min(total / 8, 4 << 30) and taken > total / 2
    assert torch.cuda.memory_reserved() < before + (256 << 20)


def test_another_architecture_runs_through_generate(tmp_path):
    model = make_model(tmp_path, "gemma", head_dim=8)
    with serving(tmp_path, dtype="float32", **GPU) as served:
        assert served.engine.ranks()[0].device == "cuda:0"
        assert_matches(served.ask(PROMPTS[1]), model, PROMPTS[1], 1e-3)
