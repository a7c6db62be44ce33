import asyncio
import shutil

import pytest
import torch

from antiphon.chat.engines.hf import engine as threaded
from antiphon.chat.engines.hf.cores import transformers_generate
from antiphon.errors import AntiphonError, InvalidRequest, StartupError
from tests.service.chat.engines.hf.driving import ask, ask_beside_an_unread_answer, request, serving
from tests.service.chat.engines.hf.models import (
    VOCAB,
    assert_matches,
    edit_json,
    edit_weights,
    load_model,
    make_adapter,
    make_model,
    prompt,
)

IDS = prompt(20)


@pytest.fixture(scope="module")
def gemma(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gemma")
    model = make_model(folder, "gemma", head_dim=8, tie_word_embeddings=False)
    edit_json(folder / "generation_config.json", do_sample=True, repetition_penalty=9.0)
    return folder, model


def test_another_architecture_runs_through_generate(gemma):
    async def after_an_abort(engine):
        stream = engine.generate(request(IDS, 200))
        await anext(stream)
        await stream.aclose()
        return await ask(engine, request(IDS))

    with serving(gemma[0]) as served:
        assert served.path == "transformers"
        assert "gemma" in served.engine.ranks()[0].notes[0]
        assert_matches(asyncio.run(after_an_abort(served.engine)), gemma[1], IDS)
        first, second = served.together([request(IDS, temperature=2.0, seed=3)] * 2)
    assert first == second


def test_a_request_that_the_models_code_fails_on_fails_alone(gemma):
    def picky(module, inputs):
        if inputs[0].shape[1] == 3:
            raise ValueError("not three")

    with serving(gemma[0]) as served:
        served.engine._core.result()._model.get_input_embeddings().register_forward_pre_hook(picky)
        with pytest.raises(AntiphonError, match="not three"):
            served.ask(IDS[:3])
        assert_matches(served.ask(IDS), gemma[1], IDS)


def test_rope_scaling_reaches_another_architecture(gemma):
    rope = {"rope_type": "linear", "factor": 4.0, "rope_theta": 1e4}
    model = load_model(gemma[0], rope_parameters=rope)
    model.generation_config = gemma[1].generation_config
    with serving(gemma[0], rope_scaling_factor=4) as served:
        assert served.engine.capabilities.context_length == 1024
        assert_matches(served.ask(IDS), model, IDS)


def test_adapters_beyond_plain_lora_run_under_peft(llama, tmp_path):
    models = {
        "dora": make_adapter(llama.folder, tmp_path / "dora", use_dora=True),
        "plain": make_adapter(llama.folder, tmp_path / "plain", seed=2),
    }
    adapters = {name: str(tmp_path / name) for name in models}
    with serving(llama.folder, adapters=adapters) as served:
        assert "use_dora" in served.engine.ranks()[0].notes[0]
        for name, model in (*models.items(), (None, llama.model)):
            assert_matches(served.ask(IDS, adapter=name), model, IDS)


def test_keys_that_match_no_module_are_named_under_peft_too(gemma, tmp_path):
    make_adapter(gemma[0], tmp_path)
    edit_weights(
        tmp_path / "adapter_model.safetensors",
        lambda t: {k.replace("layers.1", "blocks.1"): t[k] for k in t},
    )
    refusal = pytest.raises(StartupError, match=r"no module.*blocks\.1")
    with refusal, serving(gemma[0], adapter=str(tmp_path)):
        pass


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"tp": 2}, r"cannot be sharded.*gemma \(GemmaForCausalLM\)"),
        ({"pp": 2}, r"cannot be sharded.*gemma"),
        ({"logn_attn": True}, "logn_attn"),
        ({"quantization": "int8"}, "quantization"),
        ({"kv_cache_bytes": 1 << 20}, "kv_cache_bytes"),
    ],
)
def test_what_generate_cannot_do_is_refused_by_name(gemma, settings, cause):
    with pytest.raises(StartupError, match=cause), serving(gemma[0], **settings):
        pass


@pytest.mark.parametrize("method", ["gptq", "awq", "newfangled", None])
def test_a_quantised_checkpoint_that_cannot_load_is_refused_by_name(llama, tmp_path, method):
    def quantise(tensors):
        return {k: t.to(torch.int8) if "proj.weight" in k else t for k, t in tensors.items()}

    shutil.copytree(llama.folder, tmp_path, dirs_exist_ok=True)
    edit_weights(tmp_path / "model.safetensors", quantise)
    if method:
        edit_json(tmp_path / "config.json", quantization_config={"quant_method": method, "bits": 4})
    with pytest.raises(StartupError, match=f"quantised .*{method or 'int8'}"), serving(tmp_path):
        pass


def test_a_qlora_adapter_runs_on_its_four_bit_base(tmp_path):
    pytest.importorskip("bitsandbytes")
    from transformers import BitsAndBytesConfig

    make_model(tmp_path / "base", hidden_size=576, intermediate_size=64)
    quantised = load_model(
        tmp_path / "base", quantization_config=BitsAndBytesConfig(load_in_4bit=True)
    )
    quantised.save_pretrained(tmp_path / "nf4")
    model = make_adapter(tmp_path / "nf4", tmp_path / "adapter")
    with serving(tmp_path / "nf4", adapter=str(tmp_path / "adapter")) as served:
        assert "bitsandbytes" in served.engine.ranks()[0].notes[0]
        assert_matches(served.ask(IDS), model, IDS)


def test_an_answer_that_is_not_read_gives_way_and_is_the_same_when_it_is(gemma, monkeypatch):
    monkeypatch.setattr(threaded, "_MOST_UNREAD", 8)
    with serving(gemma[0]) as served:
        questions = request(prompt(4), 60), request(IDS)
        late, answer, written = asyncio.run(ask_beside_an_unread_answer(served.engine, *questions))
        assert late == served.ask(prompt(4), 60).tokens and written < 60
    assert_matches(answer, gemma[1], IDS)


def test_a_prompt_whose_logits_would_not_fit_in_memory_is_refused(tmp_path, monkeypatch):
    make_model(tmp_path, "gemma", head_dim=8)
    monkeypatch.setattr(transformers_generate, "usable_memory", lambda: 16 * VOCAB * 10)
    with serving(tmp_path) as served:
        with pytest.raises(InvalidRequest, match="prompt_logprobs takes at most 10 tokens"):
            served.ask(prompt(11), prompt_logprobs=0)
        assert len(served.ask(prompt(10), prompt_logprobs=0).prompt_logprobs) == 9
