import shutil

import pytest
import torch
from safetensors.torch import save_file

from antiphon.chat.model_files.lora_adapters import open_adapters
from antiphon.chat.types import ChatSpec
from antiphon.errors import StartupError
from tests.service.chat.engines.hf.driving import request, serving
from tests.service.chat.engines.hf.models import (
    assert_matches,
    edit_json,
    edit_weights,
    load_model,
    make_adapter,
    make_model,
    prompt,
)
from tests.service.chat.engines.hf.test_architectures import as_internlm2

IDS = prompt(70)


@pytest.fixture(scope="module")
def plain(llama, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    return folder, make_adapter(llama.folder, folder)


@pytest.mark.filterwarnings("ignore:Setting `save_embedding_layers`")
def test_adapters_share_a_batch_but_never_a_cached_prefix(llama, plain, tmp_path):
    fancy = make_adapter(
        llama.folder,
        tmp_path,
        seed=2,
        target_modules=["k_proj", "gate_proj", "down_proj", "lm_head"],
        rank_pattern={"down_proj": 35},
        alpha_pattern={"layers.1.self_attn.k_proj": 9},
        use_rslora=True,
    )
    models = {"plain": plain[1], "fancy": fancy, None: llama.model}
    with serving(llama.folder, adapters={"plain": str(plain[0]), "fancy": str(tmp_path)}) as served:
        assert served.path == "numba"
        in_turn = [served.ask(IDS, adapter=name) for name in models]
        together = served.together([request(IDS, adapter=name) for name in reversed(models)])
    assert [answer.cached for answer in in_turn + together] == [0, 0, 0, 64, 64, 64]
    assert len({tuple(answer.tokens) for answer in in_turn}) == 3
    for model, *answers in zip(models.values(), in_turn, reversed(together), strict=True):
        for answer in answers:
            assert_matches(answer, model, IDS)


def test_the_specs_own_adapter_answers_for_the_models_name(llama, plain, tmp_path):
    from safetensors.torch import load_file

    shutil.copy(plain[0] / "adapter_config.json", tmp_path)
    torch.save(load_file(plain[0] / "adapter_model.safetensors"), tmp_path / "adapter_model.bin")
    with serving(llama.folder, adapter=str(tmp_path)) as served:
        assert_matches(served.ask(IDS), plain[1], IDS)


@pytest.mark.parametrize(
    ("family", "targets"),
    [("internlm2", ("wqkv", "w2", "output")), ("mixtral", ("w1", "w2", "gate", "q_proj"))],
)
def test_lora_on_fused_weights_and_on_experts_equals_merging_it(tmp_path, family, targets):
    base, merged, adapter = tmp_path / "base", tmp_path / "merged", tmp_path / "adapter"
    if family == "internlm2":
        make_model(base, attention_bias=False, mlp_bias=False)
        edit_json(base / "config.json", model_type=family, bias=False)
        edit_weights(base / "model.safetensors", as_internlm2)
    else:
        make_model(base, family)
    factors = {}

    def merge(tensors):
        for key, weight in tensors.items():
            if key.split(".")[-2] in targets:
                a, b = torch.randn(3, weight.shape[1]) / 6, torch.randn(len(weight), 3) / 6
                module = "base_model.model." + key.removesuffix(".weight")
                factors.update({f"{module}.lora_A.weight": a, f"{module}.lora_B.weight": b})
                weight += 2 * b @ a
        return tensors

    edit_weights(shutil.copytree(base, merged) / "model.safetensors", merge)
    adapter.mkdir()
    (adapter / "adapter_config.json").write_text('{"peft_type": "LORA", "r": 3, "lora_alpha": 6}')
    save_file(factors, adapter / "adapter_model.safetensors")
    with serving(base, adapters={"a": str(adapter)}) as served:
        bare, adapted = served.together([request(IDS), request(IDS, adapter="a")])
    for folder, answer in ((base, bare), (merged, adapted)):
        with serving(folder) as served:
            expected = served.ask(IDS)
        assert answer.tokens == expected.tokens
        assert answer.logprobs[-1].chosen == pytest.approx(expected.logprobs[-1].chosen, abs=2e-4)
    assert bare.tokens != adapted.tokens


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (
            lambda t: {k.replace("model.layers", "language_model.layers"): t[k] for k in t},
            r"match no module.*language_model\.layers\.0\.mlp\.down_proj\.lora_A.* more",
        ),
        (lambda t: {k.replace("layers.4", "layers.5"): t[k] for k in t}, r"no module.*layers\.5"),
        (lambda t: {k: t[k] for k in t if "3.mlp.up_proj.lora_B" not in k}, r"up_proj\.lora_A"),
        (lambda t: {k: t[k][:, :-1] for k in t}, r"q_proj\.lora_A\.weight .* has shape"),
        (lambda t: {}, "holds no weights"),
    ],
)
def test_an_adapter_for_another_model_is_refused_with_its_keys(
    llama, plain, tmp_path, change, cause
):
    shutil.copytree(plain[0], tmp_path, dirs_exist_ok=True)
    edit_weights(tmp_path / "adapter_model.safetensors", change)
    with pytest.raises(StartupError, match=cause), serving(llama.folder, adapter=str(tmp_path)):
        pass


@pytest.mark.filterwarnings("ignore:Setting `save_embedding_layers`")
def test_an_adapter_that_brings_another_output_layer_is_served_with_it(llama, tmp_path):
    from peft import PeftModel

    make_adapter(llama.folder, tmp_path, target_modules=["lm_head"])
    edit_weights(tmp_path / "adapter_model.safetensors", lambda t: {k: -t[k] for k in t})
    with serving(llama.folder, adapter=str(tmp_path)) as served:
        expected = PeftModel.from_pretrained(load_model(llama.folder), tmp_path)
        assert_matches(served.ask(IDS), expected, IDS)


def test_an_adapter_given_as_the_model_is_explained(plain):
    with pytest.raises(StartupError, match="is an adapter"), serving(plain[0]):
        pass


@pytest.mark.filterwarnings("ignore:Setting `save_embedding_layers`")
def test_an_adapter_saved_after_a_token_was_added_answers_as_in_peft(llama, tmp_path):
    from peft import LoraConfig, get_peft_model

    model = load_model(llama.folder)
    model.resize_token_embeddings(model.config.vocab_size + 1, mean_resizing=False)
    tuned = get_peft_model(model, LoraConfig(target_modules=["q_proj"], init_lora_weights=False))
    tuned.save_pretrained(tmp_path, save_embedding_layers=True)
    with serving(llama.folder, adapter=str(tmp_path)) as served:
        assert_matches(served.ask(IDS), tuned.eval(), IDS)


def test_an_adapter_of_another_base_gets_a_warning(plain, tmp_path, caplog):
    shutil.copytree(plain[0], tmp_path, dirs_exist_ok=True)
    edit_json(tmp_path / "adapter_config.json", base_model_name_or_path="org/Base")
    open_adapters(ChatSpec("./models/base/", adapter=str(tmp_path)))
    assert not caplog.text
    open_adapters(ChatSpec("org/Base-Instruct", adapter=str(tmp_path)))
    assert "was trained on org/Base:" in caplog.text
