"""lm-evaluation-harness scores a model over HTTP as it does with transformers.

ANTIPHON_TEST_LM_EVAL names its `lm_eval` program, from `pip install 'lm-eval[api,hf]'`.
"""

import json
import os
import subprocess

import pytest

from antiphon.chat.types import DEFAULT_CHAT_MODEL
from tests.service.running import Server

PROGRAM = os.environ.get("ANTIPHON_TEST_LM_EVAL")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not PROGRAM, reason="needs lm_eval")]

KEY = "key-of-the-harness"
QUESTIONS = [  # the right answer comes first
    ("What is the capital of France?", "Paris", "Lyon", "The capital of France is"),
    ("What do bees make?", "Honey", "Milk", "Sheets of paper"),
    ("What is seven times eight?", "56", "54", "64"),
    ("Which planet is nearest to the Sun?", "Mercury", "Venus", "The Earth."),
    ("Who wrote Hamlet?", "William Shakespeare.", "Charles Dickens", "Homer"),
    ("Which animal lays eggs?", "The platypus", "The dog", "The whale"),
    ("How is 'thank you' said in Chinese?", "谢谢", "你好", "再见"),
    ("What is the square root of 169?", "13", "12", "14"),
    ("Which gas do plants take in to grow?", "Carbon dioxide", "Oxygen", "Helium"),
    ("Which is the heaviest?", "A tonne of feathers", "A brick", "An elephant's tooth"),
]
TASK = {
    "task": "quiz",
    "dataset_path": "json",
    "test_split": "test",
    "output_type": "multiple_choice",
    "doc_to_text": "Question: {{question}}\nAnswer:",
    "doc_to_choice": "choices",
    "doc_to_target": "label",
    "metric_list": [{"metric": "acc"}, {"metric": "acc_norm"}],
}


def evaluate(folder, model, arguments):
    """The metrics, and each choice's log-likelihood and whether it is the greedy one."""
    command = [PROGRAM, "--model", model, "--model_args", f"{arguments},max_length=2048"]
    command += ["--tasks", "quiz", "--include_path", folder, "--device", "cpu", "--batch_size", "4"]
    command += ["--log_samples", "--output_path", folder / model]
    offline = dict.fromkeys(("HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE"), "1")
    variables = offline | {"HF_DATASETS_CACHE": str(folder / "cache"), "OPENAI_API_KEY": KEY}
    subprocess.run(command, check=True, env=os.environ | variables, cwd=folder)
    (results,), (samples,) = ((folder / model).rglob(name) for name in ("results*", "samples*"))
    metrics = json.loads(results.read_text())["results"]["quiz"]
    rows = sorted(map(json.loads, samples.read_text().splitlines()), key=lambda row: row["doc_id"])
    pairs = [pair for row in rows for pair in row["filtered_resps"]]
    return metrics, [float(value) for value, _ in pairs], [greedy for _, greedy in pairs]


def test_a_multiple_choice_task_has_the_same_scores(tmp_path):
    rows = [{"question": text, "choices": choices, "label": 0} for text, *choices in QUESTIONS]
    (tmp_path / "quiz.jsonl").write_text("\n".join(map(json.dumps, rows)))
    files = {"dataset_kwargs": {"data_files": {"test": str(tmp_path / "quiz.jsonl")}}}
    (tmp_path / "quiz.yaml").write_text(json.dumps(TASK | files))
    with Server("[chat.assistant]", "--api-key", KEY) as server:
        address = f"base_url={server.url}/v1/completions,tokenizer_backend=remote,auth_token={KEY}"
        ours = evaluate(tmp_path, "local-completions", f"model=default,{address}")
        assert "POST /tokenize 200" in server.log
    local = f"pretrained={DEFAULT_CHAT_MODEL},dtype=float32,add_bos_token=False"
    theirs = evaluate(tmp_path, "hf", local)
    assert ours[0] == theirs[0] and 0 < ours[0]["acc,none"] < 1
    assert ours[1] == pytest.approx(theirs[1], abs=1e-3) and len(ours[1]) == 3 * len(QUESTIONS)
    assert ours[2] == theirs[2] and len(set(ours[2])) == 2
