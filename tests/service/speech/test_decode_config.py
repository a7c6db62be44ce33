import asyncio
import weakref

import pytest

from antiphon.errors import InvalidRequest, Unavailable
from antiphon.link.service import LmDamaged
from antiphon.speech import decode_config, messages
from antiphon.speech.types import DecodeOptions, LmRef
from tests.service.speech.harness import (
    events_of,
    pieces,
    serving,
    speller_model,
    spoken,
    text_of,
    transcribe,
    until,
    write_arpa,
)


class Store:
    """LM files by digest: "pan" and "pen" each favour their word."""

    def __init__(self, folder):
        self.folder = folder
        self.fetched = []
        self.open = asyncio.Event()
        self.open.set()
        write_arpa(folder / "pan", {"THE": -1, "PAN": -1, "PEN": -5})
        write_arpa(folder / "pen", {"THE": -1, "PAN": -5, "PEN": -1})

    async def fetch(self, digest):
        self.fetched.append(digest)
        await self.open.wait()
        return self.folder / digest


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path)


def test_an_lm_is_made_once_for_all_who_wait_and_holds_up_no_one_else(store):
    async def main():
        async with serving(speller_model()[0], store.fetch) as service:
            store.open.clear()
            ref = LmRef("mine", "pen")
            first, *rest = [
                asyncio.create_task(transcribe(service, spoken("PaN"), lm=ref)) for _ in range(4)
            ]
            await until(lambda: store.fetched)
            first.cancel()
            assert text_of(await transcribe(service, spoken("PaN"))) == "Pan"
            store.open.set()
            assert [text_of(await task) for task in rest] == ["Pen"] * 3
            facts = await events_of(service, messages.PrepareLm(ref))
            assert (facts[0].unit, facts[0].order, store.fetched) == ("word", 2, ["pen"])

    asyncio.run(main())


def test_a_request_keeps_its_version_after_the_cache_has_dropped_it(store, monkeypatch):
    monkeypatch.setattr(decode_config, "_CACHED_LM_BYTES", 1)

    async def main():
        async with serving(speller_model()[0], store.fetch) as service:

            async def audio():
                newer = await transcribe(service, spoken("PaN"), lm=LmRef("mine", "pan"))
                assert text_of(newer) == "Pan"
                yield pieces(spoken("PaN"))[0]

            job = messages.TranscribeFile(DecodeOptions(LmRef("mine", "pen")))
            assert text_of([event async for event in service.run(job, audio())]) == "Pen"
            await events_of(service, messages.PrepareLm(LmRef("mine", "pen")))
            assert store.fetched == ["pen", "pan", "pen"]

    asyncio.run(main())


def test_a_damaged_lm_is_refused_under_the_callers_name_for_it_and_not_remembered(store):
    good = (store.folder / "pen").read_text()
    (store.folder / "pen").write_text(good.replace("-5\tPAN", "five\tPAN"))
    ref = LmRef("mine", "pen", filename="clinic.arpa")

    async def main():
        builder = decode_config.DecodeConfigBuilder(speller_model()[0], None, store.fetch)
        with pytest.raises(InvalidRequest, match=r"'mine'.*clinic\.arpa.*\b10\b") as caught:
            await builder.load_lm(ref)
        assert caught.value.param == "lm"
        assert str(store.folder) not in caught.value.message
        (store.folder / "pen").write_text(good)
        assert (await builder.load_lm(ref)).order == 2

    asyncio.run(main())


def test_a_keyword_list_is_built_once_and_settings_come_from_the_request_then_the_model(store):
    async def main():
        builder = decode_config.DecodeConfigBuilder(speller_model()[0], 5, store.fetch)
        first = await builder.build(DecodeOptions(keywords=("pen",)))
        again = await builder.build(DecodeOptions(keywords=("pen",), beam_size=1))
        other = await builder.build(DecodeOptions(keywords=("pen",), keyword_weights={"pen": -1}))
        assert first.keywords is again.keywords is not other.keywords
        assert (first.options.beam_size, again.options.beam_size) == (5, 1)
        with pytest.raises(InvalidRequest, match="beam_size"):
            await builder.build(DecodeOptions(beam_size=0))

    asyncio.run(main())


@pytest.mark.parametrize(("is_upload", "remedy"), [(True, "upload it again"), (False, "restart")])
def test_damage_at_the_gateway_is_reported_with_what_mends_it(is_upload, remedy):
    async def fetch(digest):
        raise LmDamaged("its file is damaged")

    builder = decode_config.DecodeConfigBuilder(speller_model()[0], None, fetch)
    with pytest.raises(Unavailable, match=f"the LM 'mine' cannot be used: .*{remedy}"):
        asyncio.run(builder.load_lm(LmRef("mine", "pen", is_upload=is_upload)))


def test_a_copy_that_another_process_has_just_removed_is_fetched_again(store):
    paths = [store.folder / "pen", store.folder / "removed"]

    async def fetch(digest):
        return paths.pop()

    builder = decode_config.DecodeConfigBuilder(speller_model()[0], None, fetch)
    assert asyncio.run(builder.load_lm(LmRef("mine", "pen"))).order == 2


def test_an_lm_that_the_gateway_no_longer_has_is_freed_with_its_keyword_lists(store):
    async def main():
        builder = decode_config.DecodeConfigBuilder(speller_model()[0], None, store.fetch)
        lms = {}
        for name in ("pan", "pen"):
            options = DecodeOptions(LmRef(name, name), keywords=("pen",))
            lms[name] = weakref.ref((await builder.build(options)).lm)
        builder.keep_lms({"pan"})
        await until(lambda: lms["pen"]() is None)
        assert lms["pan"]()

    asyncio.run(main())
