import pytest

from antiphon.chat.types import ChatSpec
from antiphon.config import Settings
from antiphon.kinds import KINDS
from antiphon.speech.types import SpeechSpec
from antiphon.supervisor import assignments
from antiphon.supervisor.budget import (
    InsufficientMemory,
    ResidentModel,
    estimate_memory,
    models_to_unload,
)
from antiphon.supervisor.cards import Card
from antiphon.system.checkpoints import CheckpointSize
from antiphon.system.memory import visible_cards

GB = 10**9
CARDS = {f"cuda:{index}": Card(16 * GB, 16 * GB) for index in range(4)}


def idle(name, last_used, **memory):
    return ResidentModel(name, memory, can_unload=True, last_used=last_used)


def test_the_least_recently_used_leave_and_no_more_than_must():
    residents = [idle("new", 3, cpu=4), idle("old", 1, cpu=1), idle("middle", 2, cpu=4)]
    leaving = [models_to_unload({"cpu": need}, {"cpu": 1}, residents) for need in (1, 2, 5, 6, 10)]
    assert leaving == [[], ["old"], ["middle"], ["old", "middle"], ["old", "middle", "new"]]


def test_each_card_has_its_own_budget():
    residents = [idle("a", 1, **{"cuda:0": 9 * GB}), idle("b", 2, **{"cuda:1": 2 * GB})]
    free = {"cuda:0": 20 * GB, "cuda:1": GB}
    assert models_to_unload({"cuda:1": 3 * GB}, free, residents) == ["b"]
    with pytest.raises(InsufficientMemory, match=r"4.00 GB of the memory of cuda:1, and 3.00 GB"):
        models_to_unload({"cuda:1": 4 * GB}, free, residents)


def test_a_speech_model_is_estimated_at_its_runtimes_precision():
    def estimate(cards=None, size=(2_500_000_000, None), **keys):
        checkpoint = CheckpointSize(*size)
        return estimate_memory(KINDS["speech"], SpeechSpec(**keys), checkpoint, cards or {})

    assert 1.1 * GB < estimate()["cpu"] < 1.4 * GB < 2.5 * GB < estimate(runtime="torch")["cpu"]
    assert estimate(devices=("cpu", "cpu"))["cpu"] == 2 * estimate()["cpu"]
    assert estimate(size=(380_000_000, 32))["cpu"] > GB
    assert estimate(CARDS) == {"cpu": 0.4 * GB, "cuda:0": (1.25 + 0.5 + 2) * GB}
    for cards in (None, CARDS):
        assert estimate(cards, size=(1_250_000_000, 16)) == estimate(cards)


@pytest.mark.parametrize(
    ("bits", "dtype", "weights"), [(None, "auto", 5), (32, "auto", 2.5), (16, "float32", 10)]
)
def test_a_sharded_model_is_divided_between_its_cards(bits, dtype, weights):
    spec = ChatSpec(tp=2, devices=("cuda:2", "cuda:3"), kv_cache_bytes=GB, dtype=dtype)
    memory = estimate_memory(KINDS["chat"], spec, CheckpointSize(10 * GB, bits), CARDS)
    each = (weights + 1 + 0.5 + 2) * GB
    assert memory == {"cpu": 0.8 * GB, "cuda:2": each, "cuda:3": each}


def test_a_models_own_processes_divide_the_cores(monkeypatch):
    monkeypatch.setattr(assignments, "usable_cores", lambda: 4)
    speech = {"one": SpeechSpec(), "two": SpeechSpec(devices=("cpu", "cpu"))}
    settings = Settings(speech=speech, chat={"set": ChatSpec(threads=3)})
    workers = assignments.supervised_workers(settings, "tcp://127.0.0.1:1", "secret")
    assert [worker.spec.threads for worker in workers] == [None, 2, 2, 3]


def test_cards_are_numbered_as_cuda_sees_them():
    report = (
        "0, GPU-aaaa, 100, 580.65.06, 7.5\n1, GPU-bbbb, 200, 580.65.06, 12.0\n"
        "2, GPU-cccc, [N/A], 580.65.06, 9.0\n3, GPU-dddd, 400, 580.65.06, 6.1\n"
    )
    assert visible_cards(report.replace("580.", "550."), None) == {}
    assert visible_cards(report, None) == {"cuda:0": 100 << 20, "cuda:1": 200 << 20}
    assert visible_cards(report, "1,GPU-aa") == {"cuda:0": 200 << 20, "cuda:1": 100 << 20}
    assert visible_cards(report, "") == {}
