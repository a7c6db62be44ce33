"""From fine-tuning to the real server, and to `antiphon chat --url`."""

import json

import openai
import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

from antiphon.chat.types import DEFAULT_CHAT_MODEL
from tests.service.cli.chat.in_process import run_chat
from tests.service.running import Server

TURNS = [("Who made you?", "Nine purple otters."), ("Where?", "Under Risdon bridge.")]


def training_example(tokenizer):
    """Ids and labels as xtuner builds them for `internlm_chat`, whose suffix stands for EOS."""
    ids, labels = [tokenizer.bos_token_id], [-100]
    for number, (question, answer) in enumerate(TURNS):
        system = "" if number else "<|System|>:You are Wren.\n"
        asked = f"{system}<|User|>:{question}<eoh>\n<|Bot|>:"
        for text, learned in ((asked, False), (f"{answer}<eoa>", True), ("\n", False)):
            piece = tokenizer.encode(text, add_special_tokens=False)
            ids += piece
            labels += piece if learned else [-100] * len(piece)
    return torch.tensor([ids]), torch.tensor([labels])


def train_lora(folder):
    ids, labels = training_example(AutoTokenizer.from_pretrained(DEFAULT_CHAT_MODEL))
    torch.manual_seed(0)
    config = LoraConfig(
        task_type="CAUSAL_LM",
        lora_alpha=32,
        target_modules=["v_proj", "o_proj", "up_proj", "down_proj"],
        layers_to_transform=list(range(22, 30)),  # the last ones, to keep the backward pass short
    )
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(DEFAULT_CHAT_MODEL).float(), config)
    optimizer = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], lr=5e-3)
    learned = (labels[0] != -100).nonzero()[:, 0]
    for _ in range(40):
        logits = model(input_ids=ids, logits_to_keep=learned - 1).logits[0]
        losses = torch.nn.functional.cross_entropy(logits, ids[0, learned], reduction="none")
        if losses.max() < 0.4:  # every token has well over half of the probability
            model.save_pretrained(folder)
            return learned.min().item()
        losses.mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    raise AssertionError(f"training did not converge: {losses}")


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """The server, and how many tokens training put before the first answer."""
    folder = tmp_path_factory.mktemp("tuned")
    prompt_tokens = train_lora(folder / "lora")
    config = """
        [chat.base]
        prompt_template = "internlm-chat"
        system_prompt = "You are {bot_name}."
        bot_name = "Wren"
        adapters = { tuned = "./lora" }
        context_length = 512
    """
    with Server(config, folder=folder) as server:
        yield server, prompt_tokens


def test_a_lora_gives_its_trained_answers_when_served(tuned):
    server, prompt_tokens = tuned
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none")
    messages, replies = [], []
    for question, answer in TURNS:
        messages.append({"role": "user", "content": question})
        reply = client.chat.completions.create(model="tuned", messages=messages, max_tokens=20)
        choice = reply.choices[0]
        assert (choice.message.content, choice.finish_reason) == (answer, "stop")
        messages.append({"role": "assistant", "content": answer})
        replies.append(reply)
    assert replies[0].usage.prompt_tokens == prompt_tokens

    untuned = client.chat.completions.create(model="base", messages=messages[:1], max_tokens=8)
    assert "otters" not in untuned.choices[0].message.content


def test_the_command_holds_a_conversation_with_a_server(tuned):
    result = run_chat("tuned", "--url", tuned[0].url, input="Who made you?\nWhere?\n")
    assert result.stdout == "Nine purple otters.\nUnder Risdon bridge.\n"


def test_the_command_answers_a_file_through_a_server(tuned, tmp_path):
    (tmp_path / "q.txt").write_text("word " * 600 + "\nWho made you?")
    result = run_chat(
        "tuned", "--url", tuned[0].url, "--predict", tmp_path / "q.txt", "--logprobs", 2
    )
    refused, answered = map(json.loads, (tmp_path / "q.answers.jsonl").read_text().splitlines())
    assert result.exit_code == 1
    assert "512" in refused["error"]
    assert answered["answer"] == "Nine purple otters."
    assert "".join(step["token"] for step in answered["logprobs"]).startswith(answered["answer"])
    assert {len(step["top"]) for step in answered["logprobs"]} == {2}
