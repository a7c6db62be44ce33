"""`Listen` jobs under manual commit, with a network whose hearing is known exactly."""

import asyncio
import contextlib
import gc
import threading
import tracemalloc

import numpy as np
import pytest

from antiphon.errors import NotFound
from antiphon.speech import messages
from antiphon.speech.messages import (
    ClearAudio,
    CommitAudio,
    ConfigureStream,
    ItemCompleted,
    LiveText,
    TurnEvent,
)
from antiphon.speech.types import DecodeOptions, LmRef
from tests.service.speech.harness import (
    POISON,
    events_of,
    pieces,
    serving,
    speller_model,
    spoken,
    text_of,
    until,
    words_of,
)

SENTENCE = "ALL THE LITTLE BOOKKEEPERS WILL SEE IT TOO "  # 2.58 s


def manual(partials=False, **options):
    return ConfigureStream(DecodeOptions(**options), None, partials)


def texts(events, kind):
    return [event.text for event in events if isinstance(event, LiveText) and event.kind == kind]


def listened(inputs, fetch_lm=None):
    async def main():
        async with serving(speller_model()[0], fetch_lm) as service:
            return await events_of(service, messages.TranscribeLive(), inputs)

    return asyncio.run(main())


class Caller:
    """Sends input when the test says so, and collects events."""

    def __init__(self, service):
        self.events = []
        self._inputs = asyncio.Queue()
        self.task = asyncio.create_task(self._listen(service))

    @property
    def unread(self):
        return self._inputs.qsize()

    def send(self, *inputs):
        for piece in inputs:
            self._inputs.put_nowait(piece)

    async def speak(self, samples, speller):
        """Send audio no faster than previews follow it."""
        *steps, rest = pieces(samples, 0.8)
        for step in steps:
            heard = len(speller.batches)
            self.send(step)
            await until(lambda: len(speller.batches) > heard)  # noqa: B023
        self.send(rest)

    async def end(self):
        self.send(None)
        await self.task
        return self.events

    async def _listen(self, service):
        async def inputs():
            while piece := await self._inputs.get():
                yield piece

        async with contextlib.aclosing(service.run(messages.TranscribeLive(), inputs())) as events:
            async for event in events:
                self.events.append(event)


def converse(script):
    """Run `script(caller, speller)`, end the input, and give the events."""
    model, speller = speller_model()

    async def main():
        async with serving(model) as service:
            caller = Caller(service)
            await script(caller, speller)
            return await caller.end()

    return asyncio.run(main())


@pytest.mark.parametrize("partials", [False, True])
@pytest.mark.parametrize("beam_size", [1, 8])
def test_deltas_come_while_speaking_and_add_up_to_the_final_text(partials, beam_size):
    async def script(caller, speller):
        caller.send(manual(partials, beam_size=beam_size))
        await caller.speak(spoken(SENTENCE * 3 + "........I AGREE"), speller)
        await until(lambda: len(texts(caller.events, "delta")) >= 3)
        caller.send(CommitAudio())

    events = converse(script)
    expected = (SENTENCE * 3).capitalize() + "I agree"
    assert "".join(texts(events, "delta")) == text_of(events) == expected
    assert bool(texts(events, "partial")) == partials
    for partial in texts(events, "partial"):
        assert expected.lower().startswith(partial.lower())
    steps = [event for event in events if not isinstance(event, LiveText)]
    assert [type(step) for step in steps] == [messages.StreamConfigured, TurnEvent, ItemCompleted]
    assert events[-1].duration == pytest.approx(8.96)


def test_items_complete_in_order_with_stream_times_and_the_end_of_input_commits():
    inputs = [manual()]
    for word in ["ONE", "TWO", "SIX"] * 10:
        inputs += [*pieces(spoken(word)), CommitAudio()]
    events = listened(inputs[:-1])
    assert [event.item for event in events if isinstance(event, ItemCompleted)] == list(range(30))
    assert text_of(events) == " ".join(["One Two Six"] * 10)
    assert [word.start for word in words_of(events)] == pytest.approx(np.arange(30) * 0.18)


def test_an_empty_commit_is_declined_and_cleared_audio_is_never_heard_of_again():
    gone, kept = pieces(spoken(SENTENCE * 2)), pieces(spoken("KEPT"))
    events = listened(
        [manual(), CommitAudio("a"), *gone, ClearAudio(), CommitAudio("b"), *kept, CommitAudio("c")]
    )
    assert [e.event_id for e in events if isinstance(e, messages.InputRejected)] == ["a", "b"]
    declined = [event.code for event in events if isinstance(event, messages.InputRejected)]
    assert declined == ["input_audio_buffer_commit_empty"] * 2
    after = events[events.index(messages.AudioCleared()) :]
    assert {event.item for event in after if hasattr(event, "item")} == {1}
    assert (text_of(events), words_of(events)[0].start) == ("Kept", 5.16)


def test_options_hold_from_the_open_item_on_and_refused_ones_change_nothing():
    async def no_such_lm(digest):
        raise NotFound("the LM is gone", code="lm_not_found")

    word = pieces(spoken("PaN"))
    keywords, refused = manual(keywords=("pEn", "東京")), manual(lm=LmRef("gone", "1"))
    inputs = [
        manual(),
        *word,
        CommitAudio(),
        *word,
        keywords,
        CommitAudio(),
        refused,
        *word,
        CommitAudio(),
    ]
    events = listened(inputs, no_such_lm)
    assert text_of(events) == "Pan pEn pEn"
    assert messages.StreamConfigured(unspellable=("東京",)) in events
    assert messages.InputRejected("the LM is gone", "lm_not_found") in events


def test_options_can_change_deep_inside_a_long_item_without_harming_a_word():
    async def script(caller, speller):
        caller.send(manual(), *pieces(spoken("A PaN ON TOP " * 80)))
        await until(lambda: speller.batches.count([20.0]) == 2 and not caller.unread)
        await until(lambda: len("".join(texts(caller.events, "delta"))) > 220)  # past any preview
        caller.send(manual(keywords=("pen",)), *pieces(spoken("A PaN ON TOP " * 80)))

    text = text_of(converse(script)).lower() + " "
    before = text.count("pan")
    assert 5 <= before <= 80
    assert text == "a pan on top " * before + "a pen on top " * (160 - before)


def test_a_failed_item_is_reported_after_its_commit_and_the_stream_goes_on():
    bad = spoken(SENTENCE * 30)
    bad[100] = POISON
    events = listened(
        [manual(), *pieces(bad), CommitAudio(), *pieces(spoken("NEXT")), CommitAudio()]
    )
    [failed] = [event for event in events if isinstance(event, messages.ItemFailed)]
    assert (failed.item, "poisoned" in failed.message, text_of(events)) == (0, True, "Next")
    assert events.index(failed) > events.index(TurnEvent(0, "committed", 77.4))


def test_behind_a_slow_model_partials_thin_out_and_the_sender_waits_but_no_word_is_lost():
    audio = spoken(SENTENCE * 99)

    async def script(caller, speller):
        caller.send(manual(partials=True))
        await caller.speak(audio[:64_000], speller)
        speller.gate = threading.Event()
        caller.send(*pieces(audio[64_000:-160_000]))
        await until(lambda: caller.unread < 140)
        await asyncio.sleep(0.05)
        assert caller.unread > 100
        speller.gate.set()
        await until(lambda: not caller.unread)
        await caller.speak(audio[-160_000:], speller)

    events = converse(script)
    assert "".join(texts(events, "delta")) == text_of(events) == (SENTENCE * 99).capitalize()[:-1]
    assert 3 < len(texts(events, "partial")) < 60  # 320 when there is time


def test_previews_of_different_streams_share_batches_and_finals_pass_them():
    model, speller = speller_model()
    speller.gate = threading.Event()

    async def main():
        async with serving(model) as service:
            callers = [Caller(service) for _ in range(5)]
            for count, caller in enumerate(callers[:4]):
                caller.send(manual(), *pieces(spoken(SENTENCE), 3))
                await until(lambda: len(service._batcher._waiting) == count and speller.batches)  # noqa: B023
            callers[4].send(manual(), *pieces(spoken("DONE")), CommitAudio())
            await until(lambda: len(service._batcher._waiting) == 4)
            speller.gate.set()
            await until(lambda: len(speller.batches) >= 3)  # later previews follow at once
            for caller in callers:
                caller.task.cancel()

    asyncio.run(main())
    assert [len(batch) for batch in speller.batches[:3]] == [1, 1, 3]
    assert speller.batches[1] == [pytest.approx(0.24)]


def test_an_aborted_stream_leaves_no_task_and_no_work_behind():
    model, speller = speller_model()
    speller.gate = threading.Event()

    async def main():
        async with serving(model) as service:
            before, caller = asyncio.all_tasks(), Caller(service)
            caller.send(manual(), *pieces(spoken(SENTENCE * 30)))
            await until(lambda: len(service._batcher._waiting) == 2)
            caller.task.cancel()
            await asyncio.wait([caller.task])
            assert asyncio.all_tasks() == before
            assert all(clip.future.cancelled() for clip in service._batcher._waiting)
            speller.gate.set()

    asyncio.run(main())


@pytest.mark.parametrize("commits", [True, False])
def test_memory_stays_flat_on_an_endless_stream(commits):
    stretch = pieces(spoken(SENTENCE * 10))  # 25.8 s, and 1.6 MB
    sizes = []

    async def main():
        async def inputs():
            yield manual(partials=True, beam_size=8)
            for _ in range(40):
                for piece in [*stretch, *[CommitAudio()] * commits]:
                    yield piece
                    await asyncio.sleep(0)
                sizes.append(tracemalloc.get_traced_memory()[0])

        async with serving(speller_model()[0]) as service:
            events = service.run(messages.TranscribeLive(), inputs())
            return sum([len(words_of([event])) async for event in events])

    gc.collect()
    tracemalloc.start()
    try:
        assert asyncio.run(main()) == 3200
    finally:
        tracemalloc.stop()
    # The backlog moves by up to 6 MB with the load. Keeping the audio would add 40.
    assert max(sizes[25:]) < max(sizes[:15]) + 10e6
