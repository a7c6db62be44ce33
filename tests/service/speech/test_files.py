"""`Transcribe` jobs, with a network whose hearing is known exactly."""

import asyncio
import threading
import tracemalloc

import numpy as np
import pytest

from antiphon.errors import AntiphonError, Unavailable
from antiphon.speech import batcher, messages
from antiphon.speech.types import DecodeOptions, LmRef
from tests.service.speech.harness import (
    HOP,
    POISON,
    RATE,
    serving,
    speller_model,
    spoken,
    text_of,
    transcribe,
    transcribed,
    until,
    words_of,
    write_arpa,
)

SENTENCE = "ALL THE LITTLE BOOKKEEPERS WILL SEE IT TOO "


def silence(seconds):
    return np.zeros(round(seconds * RATE), np.float32)


@pytest.mark.parametrize("samples", [silence(0), silence(0.001) + 0.005, silence(1), silence(95)])
def test_silence_and_next_to_no_audio_give_an_empty_transcript_without_running_the_model(samples):
    model, speller = speller_model()
    *_, last, summary = events = transcribed(model, samples)
    assert (words_of(events), speller.batches) == ([], [])
    assert (last.seconds_done, summary) == (len(samples) / RATE, messages.FileSummary())


@pytest.mark.parametrize("beam_size", [1, 8])
def test_a_sentence_slid_across_a_windows_edge_keeps_its_words_and_times(beam_size):
    model, _ = speller_model()
    for tenths in range(160, 202):
        audio = np.concatenate([silence(tenths / 10), spoken(SENTENCE), silence(17)])
        words = words_of(transcribed(model, audio, beam_size=beam_size))
        assert [word.text for word in words] == SENTENCE.capitalize().split()
        assert words[-1].start == pytest.approx(tenths / 10 + 0.06 * SENTENCE.index("TOO"))


@pytest.mark.parametrize("seconds", [20, 30, 34, 37, 40, 47, 64])
@pytest.mark.parametrize("extra", [-1, 0, 1])
def test_speech_up_to_the_last_sample_ends_with_its_last_word_once(seconds, extra):
    model, speller = speller_model()
    speller.deaf_at_edges = False
    ending = spoken(SENTENCE * 30 + "END")[:-HOP]
    text = text_of(transcribed(model, ending[-(seconds * RATE + extra) :]))
    assert text.endswith("will see it too end")


def test_a_long_file_comes_in_pieces_with_no_drift_and_in_flat_memory():
    minute = spoken((SENTENCE + "." * 9) * 17 + "." * 8).copy()
    minute.resize(60 * RATE)

    async def audio():
        for _ in range(30):
            yield messages.Audio(minute.tobytes())

    async def main():
        count, peaks = 0, []
        async with serving(speller_model()[0]) as service:
            job = messages.TranscribeFile(DecodeOptions(beam_size=8))
            async for event in service.run(job, audio()):
                for segment in getattr(event, "segments", ()):
                    assert segment.text == SENTENCE.capitalize().strip()
                    assert segment.start == pytest.approx(count // 17 * 60 + count % 17 * 3.48)
                    count += 1
                peaks.append(tracemalloc.get_traced_memory()[1])
        return count, peaks

    tracemalloc.start()
    try:
        count, peaks = asyncio.run(main())
    finally:
        tracemalloc.stop()
    assert (count, len(peaks)) == (30 * 17, 32)
    assert peaks[-1] < 1.2 * peaks[5]


def test_words_on_either_side_of_a_long_pause_stay_apart_if_the_model_writes_no_space():
    audio = spoken(f"UN{'.' * 5}TIL{'.' * 400}THEN")
    assert text_of(transcribed(speller_model()[0], audio)) == "Until Then"


def test_the_lms_context_carries_across_windows(tmp_path):
    unigrams = {"RED": -1, "BIG": -1, "HAT": -3, "PAN": -3, "PEN": -3}
    path = write_arpa(tmp_path / "lm.arpa", unigrams, {"RED PEN": -0.1})

    async def fetch(digest):
        return path

    async def main():
        async with serving(speller_model()[0], fetch) as service:
            audios = [spoken(f"{first} {'.' * 450}PaN") for first in ("RED", "BIG")]
            return [text_of(await transcribe(service, a, lm=LmRef("lm", "1"))) for a in audios]

    assert asyncio.run(main()) == ["Red Pen", "Big Pan"]


@pytest.mark.parametrize("repeats", [0, 20])
def test_alternatives_are_whole_transcripts_with_the_best_first(repeats):
    audio = spoken(SENTENCE * repeats + "I SAW A PaN")
    events = transcribed(speller_model()[0], audio, n_best=3, keywords=("SaW",))
    best, second, *_ = alternatives = events[-1].alternatives
    assert best.text == text_of(events)
    assert best.text.endswith("I SaW a pan")
    assert second.text == best.text[:-3] + "pen"
    assert [each.score for each in alternatives] == sorted(each.score for each in alternatives)[
        ::-1
    ]


def test_keywords_are_folded_to_the_model_and_those_it_cannot_spell_are_reported():
    model, _ = speller_model()
    assert text_of(transcribed(model, spoken("A PaN"))) == "A pan"
    events = transcribed(model, spoken("A PaN"), keywords=("pEn", "東京"))
    assert (text_of(events), events[-1].unspellable) == ("A pEn", ("東京",))


async def queued_behind_a_held_batch(service, speller, audios):
    """Start a task for each audio while the model is held up, and then let it go."""
    speller.gate = threading.Event()
    tasks = [asyncio.create_task(transcribe(service, spoken("FIRST")))]
    await until(lambda: speller.batches)
    for audio in audios:
        waiting = len(service._batcher._waiting)
        tasks.append(asyncio.create_task(transcribe(service, audio)))
        await until(lambda: len(service._batcher._waiting) > waiting)  # noqa: B023
    return tasks[1:]


def run_together(audios, cancel=None):
    model, speller = speller_model()

    async def main():
        async with serving(model) as service:
            tasks = await queued_behind_a_held_batch(service, speller, audios)
            if cancel is not None:
                tasks[cancel].cancel()
                await asyncio.wait([tasks[cancel]])
            speller.gate.set()
            outcomes = await asyncio.gather(*tasks, return_exceptions=True)
            service.check()
            return outcomes

    return asyncio.run(main()), speller.batches[1:]


def test_requests_share_a_batch_and_a_bad_one_fails_alone():
    poisoned, not_a_number = spoken("BAD"), spoken("NAN")
    poisoned[0], not_a_number[:3] = POISON, [np.nan, np.inf, -np.inf]
    (one, bad, nan, two), batches = run_together(
        [spoken("ONE"), poisoned, not_a_number, spoken("TWO")]
    )
    assert len(batches[0]) == 4
    assert [text_of(events) for events in (one, nan, two)] == ["One", "Nan", "Two"]
    assert type(bad) is AntiphonError
    assert "poisoned" in bad.message


def test_a_short_file_passes_long_ones_that_came_before_it():
    long = spoken(SENTENCE * 30)
    outcomes, batches = run_together([long, long, long, spoken("SHORT")])
    assert batches[0] == [pytest.approx(0.3)]
    assert [len(words_of(events)) for events in outcomes] == [240, 240, 240, 1]


def test_an_aborted_request_takes_its_windows_off_the_queue():
    (_, kept), batches = run_together([spoken(SENTENCE * 30), spoken("KEPT")], cancel=0)
    assert (text_of(kept), batches) == ("Kept", [[pytest.approx(0.24)]])


def test_a_batch_that_never_ends_makes_the_worker_unavailable(monkeypatch):
    monkeypatch.setattr(batcher, "_STUCK_AFTER_SECONDS", -100)
    model, speller = speller_model()

    async def main():
        async with serving(model) as service:
            tasks = await queued_behind_a_held_batch(service, speller, [spoken("A"), spoken("B")])
            with pytest.raises(Unavailable, match="stuck"):
                service.check()
            speller.gate.set()
            await asyncio.gather(*tasks)
            service.check()
            assert [(rank.batches, rank.batch_items) for rank in service.ranks()] == [(2, 3)]

    asyncio.run(main())


def test_a_model_that_can_run_nothing_makes_the_worker_unavailable(monkeypatch):
    model, speller = speller_model()
    monkeypatch.setattr(speller, "forward", lambda *_: 1 / 0)

    async def main():
        async with serving(model) as service:
            with pytest.raises(Unavailable, match="division by zero"):
                await transcribe(service, spoken("HELLO"))
            with pytest.raises(Unavailable):
                service.check()

    asyncio.run(main())
