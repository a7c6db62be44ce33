import asyncio
import random
import threading
import tracemalloc
import weakref
from string import ascii_lowercase

import pytest

from antiphon.errors import Overloaded
from antiphon.speech import keyword_lists
from antiphon.speech.keyword_lists import KeywordLists
from antiphon.speech.types import DecodeOptions
from antiphon.system.callers import caller_id
from antiphon_kernels import CtcDecoder
from tests.service.speech.harness import VOCAB, until


@pytest.fixture(scope="module")
def decoder():
    decoder = CtcDecoder(VOCAB)
    decoder.compile_keywords(["warm"])
    return decoder


def listing(seed, count=300, letters=ascii_lowercase):
    choose = random.Random(seed).choices
    return DecodeOptions(keywords=tuple("".join(choose(letters, k=100)) for _ in range(count)))


@pytest.mark.parametrize("letters", [ascii_lowercase, "abc "])
def test_a_list_knows_the_memory_that_it_takes(decoder, letters):
    phrases = listing(0, letters=letters).keywords
    tracemalloc.start()
    keywords = decoder.compile_keywords(phrases)
    taken, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert 0.9 * taken < keywords.nbytes < 1.3 * taken


def test_lists_are_kept_by_their_size_and_not_by_their_number(decoder, monkeypatch):
    monkeypatch.setattr(keyword_lists, "_CACHED_BYTES", 3 << 20)

    async def kept(count, how_many):
        lists = KeywordLists(lambda: None)
        made = [weakref.ref(await lists.get(decoder, listing(n, count))) for n in range(how_many)]
        return sum(each() is not None for each in made)

    assert (asyncio.run(kept(300, 8)), asyncio.run(kept(1, 20))) == (2, 20)


def test_lists_in_use_are_bounded_too_and_another_caller_still_has_room(decoder, monkeypatch):
    monkeypatch.setattr(keyword_lists, "_CACHED_BYTES", 1)
    monkeypatch.setattr(keyword_lists, "_MOST_BYTES", 3 << 20)

    async def main():
        lists = KeywordLists(lambda: None)
        in_use = [await lists.get(decoder, listing(seed)) for seed in range(2)]
        with pytest.raises(Overloaded, match="3 MiB"):
            await lists.get(decoder, listing(2))
        token = caller_id.set("other")
        assert await lists.get(decoder, listing(3))
        caller_id.reset(token)
        in_use.clear()
        assert await lists.get(decoder, listing(2))

    asyncio.run(main())


def test_a_small_list_passes_long_ones_whose_builds_stop_when_nobody_awaits_them(
    decoder, monkeypatch
):
    monkeypatch.setattr(keyword_lists, "_LONG", 1000)
    pauses, go_on = [], threading.Event()

    async def main():
        lists = KeywordLists(lambda: (pauses.append(1), go_on.wait(30)))
        builds = [asyncio.create_task(lists.get(decoder, listing(seed))) for seed in range(8)]
        await until(lambda: pauses)
        assert await lists.get(decoder, DecodeOptions(keywords=("one",)))
        for build in builds:
            build.cancel()
        await asyncio.wait(builds)
        await until(lambda: len(asyncio.all_tasks()) == 1)
        go_on.set()
        assert await lists._long_thread.run(1, len, pauses) == 1

    asyncio.run(main())


@pytest.mark.parametrize(("count", "gives_way"), [(10, False), (300, True)])
def test_the_build_of_any_but_a_short_list_gives_way(decoder, count, gives_way):
    pauses = []
    asyncio.run(KeywordLists(lambda: pauses.append(1)).get(decoder, listing(0, count)))
    assert bool(pauses) == gives_way
