"""Loading, replacing and unloading adapters on the real service."""

import asyncio
import json
import os
import shutil
import signal
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import pytest
import torch

from antiphon.chat.tokenizer import Tokenizer
from antiphon.errors import TooLarge
from antiphon.gateway.chat.chat_responses import token_text
from antiphon.stored_adapters import AdapterStore
from antiphon_client import AccessDenied, ApiError, AsyncClient, Client, NotFound
from tests.service.chat.engines.hf.models import edit_json, edit_weights, generate, make_adapter
from tests.service.chat.engines.test_contract import random_prompt
from tests.service.chat.models import byte_tokenizer
from tests.service.running import Server, wait_for

PROMPT = list(random_prompt(100))
GREEDY = {"temperature": 0, "ignore_eos": True, "logprobs": 0}
TOKENIZER = Tokenizer(byte_tokenizer())
WEIGHTS = "adapter_model.safetensors"


@pytest.fixture(scope="module")
def root(service):
    return service.folder / "adapters"


@pytest.fixture(scope="module")
def peft(root, tiny_llama):
    """Three adapters below the model's folder, each as PEFT runs it."""
    ranks = {"old": 4, "new": 16, "third": 2}
    return {
        name: make_adapter(tiny_llama, root / name, seed=rank, r=rank, lora_alpha=rank)
        for name, rank in ranks.items()
    }


@pytest.fixture
def tuned(client, peft):
    client.load_adapter("tuned", "old")
    yield "tuned"
    client.unload_adapter("tuned")


def ask(client, model, count=8):
    return client.complete(PROMPT, model=model, max_tokens=count, **GREEDY)


def is_from(reply, model):
    """Whether it has PEFT's greedy tokens, with their log-probabilities."""
    ours = reply.choices[0].logprobs
    ids, logprobs = greedy(model, len(ours.tokens))
    texts = [token_text(TOKENIZER.token_bytes(id_)) for id_ in ids]
    best = logprobs.amax(-1).tolist()
    return ours.tokens == texts and ours.token_logprobs == pytest.approx(best, abs=2e-3)


@cache
def greedy(model, count):
    return generate(model, PROMPT, count)


def answers_as(client, name, model):
    return is_from(ask(client, name), model)


def test_replaced_under_load(client, tuned, peft, root):
    assert [ask(client, tuned).usage.prompt_tokens_details.cached_tokens for _ in "12"][1] == 96
    stopping, replies = threading.Event(), []

    def keep_asking():
        while not stopping.is_set():
            replies.append(ask(client, tuned, 100))

    with ThreadPoolExecutor(3) as pool:
        callers = [pool.submit(keep_asking) for _ in range(3)]
        try:
            wait_for(lambda: len(replies) >= 3)
            client.load_adapter(tuned, str(root / "new"), replace=True)
            after = ask(client, tuned, 100)
        finally:
            stopping.set()
        assert [caller.result() for caller in callers] == [None] * 3
    new = [reply for reply in (*replies, after) if not is_from(reply, peft["old"])]
    assert after in new and all(is_from(reply, peft["new"]) for reply in new)
    assert min(reply.usage.prompt_tokens_details.cached_tokens for reply in new) == 0


def test_more_adapters_than_slots_take_turns_and_outlive_their_folders(service, client, peft, root):
    names = {f"team/{name}:1": name for name in peft}

    async def use():
        async with AsyncClient(service.url) as other:
            for name, folder in names.items():
                shutil.copytree(root / folder, root / "copy")
                await other.load_adapter(name, "copy")
                shutil.rmtree(root / "copy")
            listed = {model.id for model in await other.models() if model.parent == "tiny"}
            replies = await asyncio.gather(*(ask(other, name, 20) for name in [*names] * 3))
            for name in names:
                await other.unload_adapter(name)
            return listed, replies

    listed, replies = asyncio.run(use())
    assert listed == names.keys()
    for name, reply in zip([*names] * 3, replies, strict=True):
        assert reply.model == name
        assert is_from(reply, peft[names[name]])
    for gone in (lambda: ask(client, "team/old:1"), lambda: client.unload_adapter("team/old:1")):
        with pytest.raises(NotFound):
            gone()
    assert (
        'antiphon_adapter_changes_total{change="unloaded"} 0'
        not in service.http.get("/metrics").text
    )


def test_an_adapter_brings_its_own_template(client, peft, root):
    shutil.copytree(root / "old", root / "templated")
    byte_tokenizer("Q: {{ messages[0].content }}").save_pretrained(root / "templated")
    client.load_adapter("templated", "templated")
    ids = client.tokenize([{"role": "user", "content": "Hi"}], model="templated").tokens
    client.unload_adapter("templated")
    assert client.detokenize(ids, model="tiny") == "Q: Hi"


def test_nothing_outside_the_folder_is_loaded(service, client, tuned, peft, root):
    shutil.copytree(root / "new", outside := service.folder / "adapters-outside")
    (root / "link").symlink_to(outside)
    for name in ("linked-file", "pipe"):
        shutil.copytree(root / "new", root / name)
        (root / name / WEIGHTS).unlink()
    (root / "linked-file" / WEIGHTS).symlink_to(outside / WEIGHTS)
    os.mkfifo(root / "pipe" / WEIGHTS)
    paths = [str(outside), "../adapters-outside", "old/../../adapters-outside", "link", "a\0b"]
    for path in (*paths, "linked-file", "pipe", "someone/on-the-hub", "x" * 4000):
        with pytest.raises(ApiError, match="below the model's adapter_dir") as refusal:
            client.load_adapter(tuned, path, replace=True)
        assert (refusal.value.status, refusal.value.param) == (400, "lora_path")
    assert answers_as(client, tuned, peft["old"])
    (root / "latest").symlink_to("new")
    client.load_adapter(tuned, "latest", replace=True)
    assert answers_as(client, tuned, peft["new"])


def weights(change):
    return lambda folder: edit_weights(
        folder / WEIGHTS, lambda t: dict(change(*i) for i in t.items())
    )


def config(**changes):
    return lambda folder: edit_json(folder / "adapter_config.json", **changes)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (weights(lambda key, t: (key, t * torch.nan)), "not finite"),
        (weights(lambda key, t: (key.replace("layers.1", "layers.9"), t)), "match no module"),
        (weights(lambda key, t: (key, t[:, :-1] if "_A" in key else t)), "another model"),
        (weights(lambda key, t: (key, t[:, :-1])), "do not multiply"),
        (weights(lambda k, t: (k, t.repeat(*((5, 1) if "_A" in k else (1, 5))))), "max_lora_rank"),
        (config(use_dora=True), "use_dora"),
        (config(lora_alpha="much"), "lora_alpha"),
        (lambda folder: os.truncate(folder / WEIGHTS, 999), "damaged or incomplete"),
        (lambda folder: (folder / WEIGHTS).unlink(), f"has no {WEIGHTS}"),
    ],
)
def test_a_bad_adapter_does_not_replace_a_good_one(client, tuned, peft, root, damage, cause):
    damage(shutil.copytree(root / "old", root / "bad", dirs_exist_ok=True))
    with pytest.raises(ApiError, match=cause) as refusal:
        client.load_adapter(tuned, "bad", replace=True)
    assert refusal.value.status == 400 and "/tmp" not in str(refusal.value)
    assert answers_as(client, tuned, peft["old"])


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("tuned", {}, "load_inplace"),
        ("assistant", {"replace": True}, "a model's table"),
        ("../up", {}, "1 to 64 letters"),
        ("other", {"model": "assistant"}, "adapter_dir"),
    ],
)
def test_a_name_or_a_model_that_cannot_be_used(client, tuned, name, options, cause):
    with pytest.raises(ApiError, match=cause):
        client.load_adapter(name, "new", **options)


def test_a_damaged_archive_can_be_replaced_and_a_later_format_is_left(service, client, tuned, peft):
    stored = service.folder / "data" / "adapters"
    with zipfile.ZipFile(stored / "later.zip", "w") as archive:
        archive.comment = json.dumps({"version": 2}).encode()
    for use in (client.unload_adapter, lambda name: client.load_adapter(name, "old", replace=True)):
        with pytest.raises(ApiError, match="format 2"):
            use("later")
    os.truncate(stored / "tuned.zip", 100)
    with pytest.raises(ApiError, match="cannot be read"):
        ask(client, tuned)
    assert not {"later", tuned} & {model.id for model in client.models()}
    client.load_adapter(tuned, "new", replace=True)
    assert answers_as(client, tuned, peft["new"])
    (stored / "later.zip").unlink()


@pytest.mark.slow
def test_every_replica_gateway_and_restart_has_it(tiny_llama, tmp_path):
    peft = {name: make_adapter(tiny_llama, tmp_path / name, len(name)) for name in ("a", "bb")}
    table = f'api_key = "user"\nadmin_key = "admin"\n[chat.tiny]\nmodel = "{tiny_llama}"\n'
    table += 'adapter_dir = "."\nthreads = 1\n'
    two_groups = 'tp = 2\ndevices = ["cpu", "cpu", "cpu", "cpu"]'
    on_demand = 'load = "on_demand"\nunload_after_seconds = 1'
    with (
        Server(table + two_groups, folder=tmp_path) as first,
        Server(table + on_demand, folder=tmp_path) as second,
        Client(first.url, api_key="user", admin_key="admin") as one,
        Client(second.url, api_key="user", admin_key="admin") as two,
        Client(first.url, api_key="user") as user,
    ):

        def all_answer_as(name):
            clients = [one, one, two]  # which takes each replica in turn
            return all(answers_as(client, "tuned", peft[name]) for client in clients)

        def pids():
            return {replica.ranks[0].pid for replica in one.status().models[0].replicas}

        for change in (lambda: user.load_adapter("tuned", "a"), lambda: user.unload_adapter("x")):
            with pytest.raises(AccessDenied):
                change()
        with Client(first.url) as stranger, pytest.raises(AccessDenied):
            stranger.tokenizer_info()
        one.load_adapter("tuned", "a")
        assert all_answer_as("a")
        two.load_adapter("tuned", "bb", replace=True)
        assert all_answer_as("bb")

        os.kill(killed := pids().pop(), signal.SIGKILL)
        wait_for(lambda: len(pids() - {killed}) == 2, 180)
        wait_for(lambda: two.status().models[0].state == "unloaded")
        assert all_answer_as("bb")
        two.unload_adapter("tuned")
        with pytest.raises(NotFound):
            ask(one, "tuned")


def test_the_store_is_bounded(tmp_path, peft, root):
    store = AdapterStore(tmp_path, int(1.5 * (root / "new" / WEIGHTS).stat().st_size))
    for _ in "12":  # its own earlier version does not count
        with (tmp_path / "copy").open("w+b") as file:
            store.put(store.pack("first", "tiny", root, "new", file))
    with (tmp_path / "copy").open("w+b") as file, pytest.raises(TooLarge, match="adapter_bytes"):
        store.pack("second", "tiny", root, "new", file)
    assert store.models() == {"first": "tiny"}
