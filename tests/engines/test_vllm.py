"""vLLM's processes. Runs under its own Python."""

import json
import os
import shutil
import subprocess
import sys

import psutil
import pytest
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from antiphon.chat.engines.external.model_info import ExternalModelInfo
from antiphon.chat.engines.external.startup_checks import configure
from antiphon.chat.engines.vllm import settings
from antiphon.chat.tokenizer import Tokenizer
from antiphon.chat.types import ChatSpec
from antiphon.errors import Unavailable
from tests.engines.processes import survivors
from tests.service.chat.engines.test_contract import random_prompt, serving
from tests.service.chat.models import generate

pytestmark = pytest.mark.engines

OWNER = """
import os, signal, sys, time
from tests.service.chat.engines.test_contract import random_prompt, serving

with serving(model=sys.argv[1]) as served:
    signal.signal(signal.SIGINT, lambda *_: None)
    os.killpg(0, signal.SIGINT)  # as a terminal does at Ctrl-C
    time.sleep(3)
    print(len(served.ids(random_prompt(8), max_tokens=4)), "tokens", flush=True)
    input()
"""


def test_a_suspended_rank_fails_its_requests_and_ends_with_the_engine(tiny_llama):
    with serving(model=tiny_llama) as served:
        rank = psutil.Process(served.engine.ranks()[0].pid)
        assert rank.pid != os.getpid()
        processes = [rank, rank.parent()]
        rank.suspend()
        with pytest.raises(Unavailable, match=r"rank 0 .* is suspended"):
            served.ids(random_prompt(8), max_tokens=4)
    assert not survivors(processes, 10)


def test_its_processes_survive_ctrl_c_but_not_a_killed_owner(tiny_llama):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [sys.executable, "-c", OWNER, tiny_llama]
    with subprocess.Popen(command, start_new_session=True, **pipes) as owner:
        assert "4 tokens\n" in owner.stdout
        processes = psutil.Process(owner.pid).children(recursive=True)
        owner.kill()
    assert not survivors(processes, 30)
    assert len(processes) >= 2


def test_a_repository_in_both_of_mistrals_formats_is_read_as_transformers_reads_it(
    tiny_llama, tmp_path
):
    """Its files of Mistral's own format are empty, so that any use of them fails."""
    folder = shutil.copytree(tiny_llama, tmp_path / "mistral")
    config = json.loads((folder / "config.json").read_text())
    config |= {"model_type": "mistral", "architectures": ["MistralForCausalLM"]}
    (folder / "config.json").write_text(json.dumps(config | {"sliding_window": None}))
    shard = (folder / "model.safetensors").rename(folder / "model-00001-of-00001.safetensors")
    index = {"weight_map": dict.fromkeys(load_file(shard), shard.name)}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    for name in ("tekken.json", "params.json", "consolidated.safetensors"):
        (folder / name).touch()

    assert "<|im_end|>" in Tokenizer.load(str(folder), False).added_ids
    prompt = random_prompt(8)
    with serving(model=str(folder)) as served:
        found = served.ids(prompt, max_tokens=4)
    assert found == generate(AutoModelForCausalLM.from_pretrained(tiny_llama), prompt, 4)


def test_its_arguments_for_a_card_with_no_nvcc_are_vllms_own(tiny_llama):
    from vllm import envs
    from vllm.engine.arg_utils import AsyncEngineArgs
    from vllm.v1.attention.backends.registry import AttentionBackendEnum

    spec = ChatSpec(tiny_llama, "vllm")
    given = (
        spec,
        ExternalModelInfo.read(spec),
        ["cuda:0"],
        settings.Cards(10, 0.5, has_nvcc=False),
    )
    arguments = configure(AsyncEngineArgs, settings.engine_arguments(*given))
    assert arguments.attention_backend in AttentionBackendEnum.__members__
    variables = settings.VARIABLES | settings.rank_variables(*given)
    assert {name for name in variables if "VLLM" in name} <= envs.environment_variables.keys()
