import json
import os
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace

import pytest

from antiphon.chat.engines.hf.layout.rank_config import make_rank_config
from antiphon.errors import StartupError, Unavailable
from tests.service.chat.engines.hf import ranks as rank_code
from tests.service.chat.engines.hf.driving import ask, request, serving
from tests.service.chat.engines.hf.models import (
    edit_json,
    generate,
    make_adapter,
    make_model,
    prompt,
)
from tests.service.chat.engines.hf.ranks import exercise, free_port, running, specs_for

IMPATIENT = {"ANTIPHON_RANK_TIMEOUT": "2"}


def assert_same(answers, expected, tolerance=2e-4):
    """Returns the largest difference between log-probabilities."""
    assert [answer.tokens for answer in answers] == [answer.tokens for answer in expected]
    differences = [
        abs(a - b)
        for answer, other in zip(answers, expected, strict=True)
        for ours, theirs in zip(answer.logprobs, other.logprobs, strict=True)
        for (_, a), (_, b) in zip(ours.top, theirs.top, strict=True)
    ]
    assert max(differences) < tolerance
    return max(differences)


@pytest.mark.filterwarnings("ignore:Setting `save_embedding_layers`")
@pytest.mark.parametrize(
    ("family", "tp", "pp"),
    [
        ("llama", 2, 1),
        ("llama", 3, 1),
        ("llama", 1, 2),
        ("llama", 1, 4),
        ("llama", 2, 2),
        ("granitemoe", 2, 1),
        ("granitemoe", 1, 2),
        ("qwen2_moe", 2, 1),
        ("qwen3", 2, 1),  # one KV head, which both ranks hold
    ],
)
def test_a_sharded_model_answers_as_it_does_whole(tmp_path, family, tp, pp):
    make_model(tmp_path, family, num_hidden_layers=pp + 1)
    targets = ["q_proj", "v_proj", "o_proj"]
    targets += ["up_proj", "down_proj", "lm_head"] if family == "llama" else []
    make_adapter(tmp_path, tmp_path / "lora", target_modules=targets)
    adapters = {"lora": str(tmp_path / "lora")}
    sampled = {"temperature": 1.0, "top_p": 0.9, "seed": 4, "repetition_penalty": 1.3}
    questions = [
        request(prompt(30), 12, logit_bias={130: 2.0}, **sampled),
        request(prompt(28), 12, adapter="lora"),
        request(prompt(1), 12),
        request(prompt(90), 12),
    ]
    with serving(tmp_path, adapters=adapters) as whole:
        expected = whole.together(questions)
    specs = specs_for(tmp_path, tp, pp, adapters=adapters, max_batch_size=4)
    with running(specs) as ranks:
        answers, in_flight, _ = ranks.call(exercise, questions)
        assert ranks.close() == [0] * (tp * pp)
    assert_same(answers, [*expected, expected[-1]])
    assert (answers[-1].cached, in_flight) == (64, pp)
    assert [status.pid for status in ranks.statuses] == [p.pid for p in ranks.processes]
    assert {status.paths["model"] for status in ranks.statuses} == {"numba"}


def test_each_rank_holds_what_the_layout_predicts_and_preempts_in_step(tmp_path):
    sizes = {"hidden_size": 288, "intermediate_size": 128, "vocab_size": 128, "mlp_bias": False}
    make_model(tmp_path, num_hidden_layers=3, tie_word_embeddings=True, **sizes)
    questions = [request(prompt(25, seed, vocab=128), 45) for seed in range(3)]
    with serving(tmp_path) as whole:
        expected = whole.together(questions)
    five_blocks = 5 * 32 * (2 * 2 * 2 * 32) * 4  # on rank 0, which has the most layers and heads
    specs = specs_for(tmp_path, 2, 2, kv_cache_bytes=five_blocks)
    with running(specs) as ranks:
        answers, _, preemptions = ranks.call(exercise, questions)
    assert_same(answers[:-1], expected, 1e-3)
    assert preemptions > 0
    for status in ranks.statuses:
        shard = make_rank_config(specs[0], specs[0].mapping(status.rank)).shard
        assert status.weight_bytes == 4 * shard.parameters
    assert [(s.shard["layers"], s.shard["heads"]) for s in ranks.statuses] == [
        ("0-1", "0-5"),
        ("0-1", "6-8"),
        ("2", "0-5"),
        ("2", "6-8"),
    ]


def test_a_rank_opens_no_file_of_another_stage(llama, tmp_path):
    specs = []
    for rank, spec in enumerate(specs_for(tmp_path, pp=2)):
        folder = tmp_path / str(rank)
        llama.model.save_pretrained(folder, max_shard_size=1)  # a file for each tensor
        index = json.loads((folder / "model.safetensors.index.json").read_text())
        foreign = ("layers.3", "layers.4", "lm_head") if rank == 0 else ("layers.0", "embed")
        for key, file in index["weight_map"].items():
            if any(part in key for part in foreign):
                (folder / file).unlink()
        specs.append(replace(spec, model=str(folder)))
    with running(specs) as ranks:
        assert ranks.call(ask, request([1, 2])).tokens == generate(llama.model, [1, 2], 6)[0]


@pytest.mark.parametrize(
    ("layout", "cause"),
    [({"pp": 6}, "5 layers cannot fill 6"), ({"tp": 10}, "9 attention heads cannot fill 10")],
)
def test_a_layout_that_the_model_cannot_fill_is_refused(llama, layout, cause):
    with pytest.raises(StartupError, match=cause), serving(llama.folder, **layout):
        pass


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"intermediate_size": 60}, "rank 1: .* has shape"), ({"rms_norm_eps": 0.1}, "different")],
)
def test_one_ranks_trouble_in_start_up_is_told_by_rank_0(llama, tmp_path, change, cause):
    edit_json(shutil.copytree(llama.folder, tmp_path / "other") / "config.json", **change)
    specs = [specs_for(folder, tp=2)[0] for folder in (llama.folder, tmp_path / "other")]
    with pytest.raises(StartupError, match=cause), running(specs):
        pass


@pytest.mark.parametrize(
    ("layout", "fault"), [({"tp": 2}, signal.SIGKILL), ({"pp": 2}, signal.SIGSTOP)]
)
def test_a_rank_that_dies_or_freezes_fails_the_answer_under_way(llama, layout, fault):
    options = {"environment": IMPATIENT, "patches": {1: rank_code.slow_down}}
    with running(specs_for(llama.folder, **layout), **options) as ranks:
        ranks.start(ask, request(prompt(200)))
        time.sleep(0.2)
        os.kill(ranks.processes[1].pid, fault)
        with pytest.raises(Unavailable, match="rank 1 died or stopped"):
            ranks.result()
        with pytest.raises(Unavailable):
            ranks.call(rank_code.check)


def test_the_death_of_an_idle_rank_is_noticed(llama):
    with running(specs_for(llama.folder, pp=2)) as ranks:
        ranks.processes[1].kill()
        with pytest.raises(Unavailable, match="rank 1"):
            ranks.call(rank_code.wait_for_failure)


def test_a_stuck_rank_is_a_hang_but_idling_and_a_slow_prompt_are_not(llama):
    options = {"environment": IMPATIENT, "patches": {1: rank_code.slow_down}}
    with running(specs_for(llama.folder, tp=2), **options) as ranks:
        time.sleep(2.5)
        assert ranks.call(ask, request(prompt(200))).reason == "length"  # three seconds
        with pytest.raises(Unavailable, match="hangs"):
            ranks.call(ask, request(prompt(201)))
        assert ranks.close()[1] == 3


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_a_follower_leaves_when_rank_0_is_gone(llama, fault):
    with running(specs_for(llama.folder, pp=2), environment=IMPATIENT) as ranks:
        os.kill(ranks.processes[0].pid, fault)
        ranks.processes[1].join(30)
        assert ranks.processes[1].exitcode == 3


@pytest.mark.slow
def test_a_group_forms_again_after_a_torchrun_restart(llama, tmp_path, pytestconfig):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    options = ["--max-restarts=1", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    program = ["-m", rank_code.__name__, str(llama.folder), str(tmp_path)]
    subprocess.run(launcher + options + program, cwd=pytestconfig.rootpath, check=True, timeout=300)
    expected = str(generate(llama.model, [1, 2, 3], 6)[0])
    assert [(tmp_path / attempt).read_text() for attempt in "01"] == [expected, expected]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "layouts"),
    [
        ("HuggingFaceTB/SmolLM2-135M-Instruct", [(2, 1), (3, 1), (1, 2), (1, 4), (2, 2)]),
        ("ibm-granite/granite-3.1-1b-a400m-instruct", [(2, 1), (1, 2)]),
    ],
)
def test_real_models_answer_the_same_in_the_memory_that_the_layout_predicts(model, layouts):
    from transformers import AutoTokenizer

    prompts = rank_code.chat_prompts(AutoTokenizer.from_pretrained(model))
    questions = [request(ids, 16) for ids in prompts]
    print(f"\n{model}\ntp pp  log-prob error  MiB on each rank: predicted, held, peak")
    for tp, pp in [(1, 1), *layouts]:
        specs = specs_for(model, tp, pp)
        with running(specs) as ranks:
            answers, _, _ = ranks.call(exercise, questions)
            peaks = [size / 2**20 for size in ranks.peak_bytes()]
        shards = [make_rank_config(specs[0], specs[0].mapping(r)).shard for r in range(tp * pp)]
        predicted = [2 * shard.parameters / 2**20 for shard in shards]
        held = [status.weight_bytes / 2**20 for status in ranks.statuses]
        if tp * pp == 1:
            expected, overhead = answers, peaks[0] - held[0]
        error = assert_same(answers, expected)
        rows = zip(predicted, held, peaks, strict=True)
        print(f"{tp:2} {pp:2}  {error:14.1e} ", " | ".join("%.0f %.0f %.0f" % row for row in rows))  # noqa: UP031
        assert held == pytest.approx(predicted, rel=0.01)
        slack = 64  # for gloo's buffers and the allocator
        assert all(peak < own + overhead + slack for peak, own in zip(peaks, held, strict=True))
