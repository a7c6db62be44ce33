"""All that surrounds a CUDA graph: its fixed buffers, the padding, prompts as single tokens."""

import asyncio
from types import SimpleNamespace

import pytest
import torch

from antiphon.chat.engines.hf.backends.cpu.backend import CpuBackend
from antiphon.chat.engines.hf.runner import cuda_graphs as graphs
from tests.service.chat.engines.hf.driving import request, serving, swap_adapters_beside
from tests.service.chat.engines.hf.models import assert_matches, assert_scored, make_adapter, prompt


@pytest.fixture
def replays(monkeypatch):
    """Stands in for capture: a replay reruns the decoder on the tensors that were captured."""
    sizes = []

    def capture(self, size, pool):
        batch = self._load([], size).view(self._values)
        out = self._decoder(batch, self._caches)

        def replay():
            sizes.append(size)
            out.copy_(self._decoder(batch, self._caches))

        return graphs._Graph(SimpleNamespace(replay=replay), out)

    monkeypatch.setattr(graphs.DecodeGraphs, "_capture", capture)
    monkeypatch.setattr(torch.cuda, "graph_pool_handle", lambda: None)
    monkeypatch.setattr(CpuBackend, "capturable", True)
    return sizes


def test_short_prompts_and_answers_replay_beside_each_other(llama, tmp_path, replays):
    adapted = make_adapter(llama.folder, tmp_path)
    prompts = [prompt(length) for length in (1, 33, 5, 100, 20)]
    with serving(llama.folder, adapters={"a": str(tmp_path)}, max_batch_size=3) as served:
        assert served.path == "numba+graph"
        questions = [request(ids, 3 + len(ids) % 7) for ids in prompts]
        *answers, last = served.together([*questions, request(prompts[1], adapter="a")])
        replays.clear()
        second_turn = served.ask((*prompts[3], *prompt(20)), 2)
    assert (second_turn.cached, replays) == (96, [32, 1])
    assert_matches(second_turn, llama.model, (*prompts[3], *prompt(20)))
    assert_matches(last, adapted, prompts[1])
    for answer, ids in zip(answers, prompts, strict=True):
        assert_matches(answer, llama.model, ids)


def test_replays_score_prompts_and_see_adapters_that_came_later(llama, tmp_path, replays):
    folders, ids = [tmp_path / "one", tmp_path / "two"], prompt(20)
    models = [make_adapter(llama.folder, folder, seed) for seed, folder in enumerate(folders)]
    with serving(llama.folder, adapter_dir=str(tmp_path), max_loras=1) as served:
        swapping = swap_adapters_beside(served.engine, [request(ids, 30)], folders, ids)
        (beside,), answers = asyncio.run(swapping)
    assert 32 in replays
    assert_matches(beside, llama.model, ids)
    for answer, model in zip(answers, models, strict=True):
        assert_matches(answer, model, ids)
        assert_scored(answer, model, ids)


def test_a_graph_that_ignores_its_input_is_not_used(llama, replays, monkeypatch):
    real = graphs.DecodeGraphs._load
    monkeypatch.setattr(graphs.DecodeGraphs, "_load", lambda self, _, size: real(self, [], size))
    with serving(llama.folder) as served:
        assert served.path == "numba" and "replay is off" in served.engine.ranks()[0].notes[0]
        assert_matches(served.ask(prompt(9)), llama.model, prompt(9))
