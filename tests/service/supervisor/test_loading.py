"""Loading and unloading, through a real gateway and supervisor with real worker processes."""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import httpx
import psutil
import pytest

from antiphon.chat.types import ChatSpec
from antiphon.cli.private_service import private_service
from antiphon.config import Settings
from antiphon.errors import StartupError
from antiphon.gateway.server import GatewayServer
from antiphon.supervisor import machine, model_supervisor
from antiphon_client import ApiError, Client
from tests.service.running import wait_for
from tests.service.supervisor.light_worker import free_on

GB = 10**9
ON_DEMAND = {"load": "on_demand"}


class Service:
    """Each model has a checkpoint of 1 GB, and its worker is taken to hold as much."""

    def __init__(self, folder, monkeypatch, stack):
        self.folder, self._monkeypatch, self._stack = folder, monkeypatch, stack
        self._python = folder / "python"
        worker = Path(__file__).with_name("light_worker.py")
        self._python.write_text(f'#!/bin/sh\nexec "{sys.executable}" "{worker}"\n')
        self._python.chmod(0o755)
        monkeypatch.setenv("ANTIPHON_CACHE_DIR", str(folder / "cache"))
        monkeypatch.setattr("antiphon.cli.private_service.configure_logging", lambda *_: None)
        monkeypatch.setattr(model_supervisor, "RETRY_SECONDS", 0)
        monkeypatch.setattr(
            machine, "process_memory", lambda pids, with_children=True: GB * with_children
        )

    def start(self, *, memory=100 * GB, are_defaults=False, prepare=None, **tables):
        self._monkeypatch.setattr(machine, "usable_memory", lambda: int(memory))
        settings = Settings(data_dir=self.folder / "data")
        settings.chat = {
            name: ChatSpec(str(self.folder / name), python=str(self._python), **keys)
            for name, keys in tables.items()
        }
        for name in tables:
            with self.file(name, "model.safetensors").open("wb") as weights:
                weights.truncate(GB)
        settings.kinds_with_defaults.update(["chat"] * are_defaults)
        url = self._stack.enter_context(private_service(settings, prepare)).url
        key = next(iter(settings.caller_keys))
        self.client = self._stack.enter_context(Client(url, api_key=key, retries=0))
        headers = {"Authorization": f"Bearer {key}"}
        self.metrics = lambda: httpx.get(f"{url}/metrics", headers=headers, trust_env=False).text

    def file(self, model, name):
        (self.folder / model).mkdir(exist_ok=True)
        return self.folder / model / name

    def ask(self, model):
        return self.client.chat("Hi", model=model)

    def refusal(self, model):
        with pytest.raises(ApiError) as refused:
            self.ask(model)
        return refused.value

    def status(self, name):
        return next(model for model in self.client.status().models if model.name == name)

    def states(self):
        return {model.id: model.state for model in self.client.models()}


@pytest.fixture
def service(tmp_path, monkeypatch):
    with ExitStack() as stack:
        yield Service(tmp_path, monkeypatch, stack)


def test_requests_wait_for_one_load_while_other_models_serve(service):
    service.file("late", "loading").touch()
    service.start(first={}, late=ON_DEMAND)
    assert service.states() == {"first": "loaded", "late": "unloaded"}
    assert service.client.status().ready
    with ThreadPoolExecutor() as pool:
        waiting = [pool.submit(service.ask, "late") for _ in range(3)]
        wait_for(lambda: 'antiphon_queue_depth{model="late"} 3' in service.metrics())
        assert service.states()["late"] == "loading"
        assert service.ask("default").model == "first"
        service.file("late", "loading").unlink()
        assert [each.result().text for each in waiting] == ["late"] * 3
    assert 'antiphon_model_loads_total{model="late",outcome="loaded"} 1' in service.metrics()
    assert service.refusal("org/not-configured").status == 404


def test_a_failed_load_fails_its_requests_alone_and_a_later_one_tries_again(service):
    service.file("frail", "broken").touch()
    service.start(frail=ON_DEMAND, other=ON_DEMAND)
    refusal = service.refusal("default")  # a named model has no stand-in
    assert (refusal.status, refusal.code) == (503, "model_load_failed")
    assert service.states() == {"frail": "failed", "other": "unloaded"}
    assert "weights are damaged" in service.status("frail").error
    service.file("frail", "broken").unlink()
    assert service.ask("frail").text == "frail"
    assert service.status("frail").error is None


def test_an_idle_model_unloads_but_not_with_work_in_flight(service):
    service.file("brief", "busy").touch()
    service.start(brief=ON_DEMAND | {"unload_after_seconds": 0.05}, clock=ON_DEMAND)
    chunks = service.client.chat_stream("Hi", model="brief")
    next(chunks)
    pid = service.status("brief").replicas[0].ranks[0].pid
    service.ask("clock")  # whose load takes longer than that
    assert service.states()["brief"] == "loaded"
    service.file("brief", "busy").unlink()
    assert list(chunks)[-1].usage.completion_tokens == 1
    wait_for(lambda: not psutil.pid_exists(pid))
    assert service.states()["brief"] == "unloaded"
    assert service.ask("brief").text == "brief"
    assert 'antiphon_worker_restarts_total{model="brief"} 0' in service.metrics()


def test_idle_models_make_room_and_busy_or_permanent_ones_do_not(service):
    service.file("old", "busy").touch()
    service.start(memory=2.5 * GB, kept={}, old=ON_DEMAND, new=ON_DEMAND)
    chunks = service.client.chat_stream("Hi", model="old")
    next(chunks)
    refusal = service.refusal("new")
    assert (refusal.status, refusal.code) == (503, "insufficient_memory")
    assert "needs 1.40 GB of memory, and 0.50 GB can be had" in str(refusal)
    assert "old holds 1.00 GB" in str(refusal)
    service.file("old", "busy").unlink()
    list(chunks)
    wait_for(lambda: not service.status("old").replicas[0].requests)
    assert service.ask("new").text == "new"
    assert service.states() == {"kept": "loaded", "old": "unloaded", "new": "loaded"}
    assert 'antiphon_model_unloads_total{model="old",reason="memory"} 1' in service.metrics()


def test_a_cache_leaves_a_card_room_for_others_batches_and_for_later_loads(service, monkeypatch):
    total = service.file("card", "total")
    total.write_text(str(24 * GB))
    monkeypatch.setattr(machine, "free_gpu_memory", lambda: {"cuda:0": free_on(total.parent)})
    small = {"kv_cache_bytes": GB // 2}  # which needs 5 GB, of which 3 are for its batches
    service.start(first=small, filling={}, late=small | ON_DEMAND, later=small | ON_DEMAND)
    taken = [service.status(name).memory_bytes["cuda:0"] for name in ("first", "filling")]
    assert taken == [2 * GB, (24 - 5 - 6 - 0.5) * GB]
    [held] = total.parent.glob("*.first.held")
    held.write_text(str(4 * GB))  # a large batch
    assert service.ask("late").text == "late"
    assert service.ask("later").text == "later"
    assert service.states()["late"] == "unloaded"  # though the card had enough free, for now


def test_busy_models_share_the_cores_and_idle_ones_take_none(service, monkeypatch):
    def limits():
        return [service.status(name).replicas[0].ranks[0].threads for name in ("one", "pinned")]

    monkeypatch.setattr(machine, "usable_cores", lambda: 12)
    for name in ("one", "pinned"):
        service.file(name, "busy").touch()
    service.start(one={}, pinned={"threads": 8}, idle={})
    next(first := service.client.chat_stream("Hi", model="one"))
    next(second := service.client.chat_stream("Hi", model="pinned"))
    wait_for(lambda: limits() == [6, None])
    second.close()
    wait_for(lambda: limits() == [None, None])
    first.close()


def test_a_default_that_does_not_fit_gives_way_to_the_next(service, caplog):
    service.start(
        memory=2 * GB, are_defaults=True, large={"kv_cache_bytes": 3 * GB}, small=ON_DEMAND
    )
    assert list(service.states().items()) == [("small", "loaded"), ("large", "failed")]
    assert "needs 4.40 GB" in service.status("large").error
    assert "needs 4.40 GB" in caplog.text
    assert service.client.status().ready
    assert service.ask("gpt-4o-mini").model == "small"
    assert service.refusal("large").code == "insufficient_memory"


def test_a_default_that_failed_is_the_default_again_once_it_loads(service):
    service.file("best", "broken").touch()
    service.start(are_defaults=True, best={}, spare=ON_DEMAND)
    service.file("best", "broken").unlink()
    answers = [service.ask(name).model for name in ("default", "best", "default")]
    assert answers == ["spare", "best", "best"]


def test_a_pull_loads_every_model_in_turn_even_if_they_do_not_fit_together(service):
    service.file("frail", "broken").touch()
    tables = dict.fromkeys(("frail", "early", "last"), ON_DEMAND)
    service.start(memory=1.5 * GB, prepare=GatewayServer.load_each_model, **tables)
    assert service.states() == {"frail": "failed", "early": "unloaded", "last": "loaded"}
    assert 'antiphon_model_loads_total{model="early",outcome="loaded"}' in service.metrics()


def test_the_service_does_not_start_if_no_default_of_a_kind_can(service):
    for name in ("first", "second"):
        service.file(name, "broken").touch()
    with pytest.raises(StartupError, match=r"'first' did not start.*'second' did not start"):
        service.start(are_defaults=True, first={}, second=ON_DEMAND)
