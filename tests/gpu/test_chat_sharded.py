from array import array

import pytest
import torch
import torch.distributed as dist

from antiphon.chat.engines.hf.backends.batch import pack
from antiphon.chat.engines.hf.decoder.loader import ModelWeights, load_decoder
from antiphon.chat.engines.hf.layout.rank_config import make_rank_config
from antiphon.chat.engines.hf.runner.cuda_graphs import DecodeGraphs
from antiphon.chat.engines.hf.scheduling.scheduler import Chunk
from antiphon.chat.engines.hf.scheduling.sequence import Sequence
from antiphon.chat.engines.interface import EngineRequest, Sampling
from antiphon.chat.model_files.checkpoint import Checkpoint
from antiphon.parallel import Mapping
from tests.service.chat.engines.hf.driving import request, spec_for
from tests.service.chat.engines.hf.models import assert_matches, make_model, prompt
from tests.service.chat.engines.hf.ranks import exercise, running, specs_for

pytestmark = pytest.mark.gpu


def test_captured_stages_with_nccl_inside_give_the_whole_models_logits(tmp_path):
    """What one card can show of sharding: three stages in turn, each summing over one rank."""
    from antiphon.chat.engines.hf.backends.gpu.backend import TritonBackend

    model, ids = make_model(tmp_path, "granitemoe", num_hidden_layers=3), prompt(40)
    backend, stages = TritonBackend(torch.device("cuda"), torch.float32), []
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        nccl = dist.new_group([0], backend="nccl")
        for rank in range(3):
            plan = make_rank_config(spec_for(tmp_path), Mapping(3, rank, pp_size=3))
            weights = ModelWeights(Checkpoint(plan.repository, ["model.safetensors"]), {})
            decoder = load_decoder(plan.shard, plan.scaling, weights, backend)
            decoder.all_reduce = lambda x: dist.all_reduce(x, group=nccl) or x
            caches = decoder.new_caches(3)
            stages.append((decoder, caches, DecodeGraphs(decoder, caches, 2, 64)))
            stages[-1][2].check()
        sampling = Sequence(EngineRequest(ids, Sampling(1)), 64).next_sampling()
        first = Chunk(array("i", ids[:-1]), 0, array("i", [1, 0]), None, 40, None)
        last = first._replace(tokens=array("i", ids[-1:]), start=39, sampling=sampling)
        read = decoded = None
        for decoder, caches, _ in stages:
            read = decoder(pack([first], []).to(backend.device), caches, read)
        for runner in stages:
            decoded = runner[2]([last], decoded).clone()
    finally:
        stages = runner = None
        dist.destroy_process_group()
    expected = model(torch.tensor([ids])).logits[:, -1]
    torch.testing.assert_close(decoded.cpu(), expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize(("tp", "pp"), [(2, 1), (1, 2), (2, 2)])
def test_several_cards_answer_as_transformers_does(tmp_path, tp, pp):
    if torch.cuda.device_count() < tp * pp:
        pytest.skip(f"needs {tp * pp} GPUs")
    model = make_model(tmp_path, "granitemoe")
    prompts = [prompt(length) for length in (1, 30, 90)]
    with running(specs_for(tmp_path, tp, pp, devices=(), dtype="float32")) as ranks:
        answers, _, _ = ranks.call(exercise, [request(ids) for ids in prompts])
        assert ranks.close() == [0] * (tp * pp)
    assert {status.paths["model"] for status in ranks.statuses} == {"triton+graph"}
    for answer, ids in zip(answers, [*prompts, prompts[-1]], strict=True):
        assert_matches(answer, model, ids, 1e-3)
