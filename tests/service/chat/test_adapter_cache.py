"""A real worker's service, whose answers go on only as far as the test reads them."""

import asyncio
import io
from contextlib import aclosing

import pytest

from antiphon.chat import messages as m
from antiphon.chat.service import open_service
from antiphon.chat.types import ChatRequest, ChatSpec, Generation, join_deltas
from antiphon.stored_adapters import AdapterStore
from tests.service.chat.engines.hf.models import generate, make_adapter
from tests.service.chat.engines.test_contract import random_prompt

PROMPT = random_prompt(100)
LONG = 200  # more than the engine writes ahead of its reader


@pytest.fixture(scope="module")
def versions(tiny_llama, tmp_path_factory):
    """For two versions of one adapter: its key, its archive and PEFT's log-probabilities."""
    root, found = tmp_path_factory.mktemp("versions"), []
    for seed in (1, 2):
        model, file = make_adapter(tiny_llama, root / "lora", seed), io.BytesIO()
        archive = AdapterStore(root, 1 << 30).pack("tuned", "tiny", root, "lora", file)
        best = generate(model, PROMPT, LONG)[1].amax(-1).tolist()
        found.append((m.stored_key("tuned", archive.manifest.sha256), file.getvalue(), best))
    return found


def answer(service, version, count):
    async def pieces():
        yield m.AdapterPiece(version[1])

    generation = Generation(count, temperature=0, logprobs=0, ignore_eos=True)
    request = ChatRequest(prompt_ids=PROMPT, generation=generation, adapter=version[0])
    return service.run(m.Generate(request), pieces())


async def finish(stream, version, *earlier):
    """Checks the answer, and gives the tokens that were cached."""
    events = [*earlier, *[event async for event in stream]]
    whole = join_deltas([event.delta for event in events if isinstance(event, m.Generated)])
    ours = [entry.logprob for entry in whole.logprobs]
    assert ours == pytest.approx(version[2][: whole.usage.completion_tokens], abs=2e-3)
    return whole.usage.cached_tokens


def run(tiny_llama, slots, scenario):
    async def main():
        spec = ChatSpec(tiny_llama, devices=("cpu",), adapter_dir=".", max_loras=slots)
        async with asyncio.timeout(120):
            service = await open_service("tiny", spec, None)
            try:
                await scenario(service)
            finally:
                await service.close()

    asyncio.run(main())


def test_an_answer_finishes_on_its_version_whose_prefix_the_next_does_not_use(tiny_llama, versions):
    old, new = versions

    async def scenario(service):
        held = answer(service, old, LONG)
        begun = [await anext(held), await anext(held)]
        assert begun[0] == m.AdapterWanted()
        assert [await finish(answer(service, each, 8), each) for each in (new, new, old)] == [
            0,
            96,
            96,
        ]
        await finish(held, old, *begun)

    run(tiny_llama, 2, scenario)


def test_a_load_waits_for_the_only_slot_and_is_not_starved(tiny_llama, versions):
    old, new = versions

    async def waiting_for_the_slot(service):
        task = asyncio.create_task(finish(answer(service, new, 8), new))
        while old[0] in service._adapters:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        return task

    async def scenario(service):
        held = answer(service, old, LONG)
        begun = [await anext(held), await anext(held)]
        (abandoned := await waiting_for_the_slot(service)).cancel()
        await asyncio.wait([abandoned])
        async with aclosing(answer(service, old, 8)) as stream:
            assert await anext(stream) != m.AdapterWanted()

        waiting = await waiting_for_the_slot(service)
        latecomer = answer(service, old, 8)
        queued = asyncio.ensure_future(anext(latecomer))
        await finish(held, old, *begun)
        assert await waiting == 0
        assert await queued == m.AdapterWanted()
        await finish(latecomer, old)

    run(tiny_llama, 1, scenario)
