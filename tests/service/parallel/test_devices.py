import pytest

from antiphon.chat.types import ChatSpec
from antiphon.errors import StartupError
from antiphon.parallel import Mapping
from antiphon.parallel.devices import launched_mapping, rank_device, rank_devices


@pytest.mark.parametrize(
    ("devices", "gpus", "expected"),
    [
        ((), 0, ["cpu", "cpu"]),
        ((), 4, ["cuda:0", "cuda:1"]),
        (("cpu",), 4, ["cpu", "cpu"]),
        (("CUDA:3", " cuda"), 4, ["cuda:3", "cuda:0"]),
    ],
)
def test_each_rank_gets_its_device(devices, gpus, expected):
    assert rank_devices(Mapping(2, tp_size=2), devices, gpus) == expected


@pytest.mark.parametrize(
    ("devices", "gpus", "cause"),
    [
        ((), 1, "needs cuda:1"),
        (("cuda:0",), 2, "take 2 devices"),
        (("cuda:0", "cuda:0"), 2, "share cuda:0"),
        (("cuda:0", "cpu"), 2, "mix"),
        (("gpu0", "gpu1"), 2, "'gpu0' is not a device"),
    ],
)
def test_devices_that_cannot_work_are_refused(devices, gpus, cause):
    with pytest.raises(StartupError, match=cause):
        rank_devices(Mapping(2, tp_size=2), devices, gpus)


@pytest.mark.parametrize(
    ("devices", "last"),
    [((), "cuda:1"), (("cuda:2", "cuda:3"), "cuda:3"), (("cuda:0", "cuda:1") * 2, "cuda:1")],
)
def test_a_second_host_counts_its_own_devices(devices, last):
    assert rank_device(Mapping(4, 3, gpus_per_node=2, tp_size=2, pp_size=2), devices, 4) == last


def test_spare_devices_make_more_replicas():
    spec = ChatSpec(devices=tuple(f"cuda:{i}" for i in range(4)), pp=2)
    assert [r.devices for r in spec.replicas()] == [("cuda:0", "cuda:1"), ("cuda:2", "cuda:3")]
    assert len(ChatSpec(tp=2).replicas()) == len(ChatSpec(devices=("cpu",), tp=2).replicas()) == 1
    with pytest.raises(StartupError, match="devices lists 3"):
        ChatSpec(devices=spec.devices[:3], pp=2).replicas()


def test_a_launched_process_finds_its_place(monkeypatch):
    monkeypatch.delenv("WORLD_SIZE", raising=False)
    with pytest.raises(StartupError, match="need 4 processes"):
        launched_mapping(Mapping(4, tp_size=2, pp_size=2))
    for name, value in {"WORLD_SIZE": "4", "RANK": "3", "LOCAL_WORLD_SIZE": "2"}.items():
        monkeypatch.setenv(name, value)
    assert launched_mapping(Mapping(4, tp_size=2, pp_size=2)) == Mapping(4, 3, 2, 2, 2)
