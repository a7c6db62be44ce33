"""Transcribing a file."""

import asyncio
import threading

import numpy as np
import pytest
from playwright.sync_api import expect

from antiphon.clips import JARGON, MEDICINES, MEDICINES_KEYWORDS, NAME, WALK
from antiphon.errors import Unavailable
from antiphon.speech import messages as m
from antiphon.speech.types import Segment, Word
from tests.service.gateway.media import sndfile, tone
from tests.service.running import wait_for
from tests.service.scripted import ScriptedWorker

pytestmark = pytest.mark.browser


def from_the_api(service, clip, form="verbose_json", **fields):
    files, data = {"file": clip.path.read_bytes()}, {"response_format": form, **fields}
    return service.http.post("/v1/audio/transcriptions", files=files, data=data).raise_for_status()


def effects(ui):
    return ui.page.get_by_role("group", name="What the keywords changed").locator("> *")


def phrase(*words):
    """From (text, start) pairs."""
    return Segment(tuple(Word(text, start, start + 0.3, 0.9) for text, start in words))


def test_a_chosen_file_shows_the_services_words_shaded_by_their_confidence(ui, service):
    ui.choose("Choose a file", JARGON.path)
    expected = from_the_api(service, JARGON).json()
    assert ui.transcript() == expected["text"]
    colours = ui.steered.evaluate_all("all => all.map(w => getComputedStyle(w).backgroundColor)")
    shades = [float(colour.rpartition("/")[2].strip(" )")) for colour in colours]
    uncertainties = [1 - word["confidence"] for word in expected["words"]]
    assert max(uncertainties) > 0.1
    assert [shade / max(shades) for shade in shades] == pytest.approx(
        [each / max(uncertainties) for each in uncertainties], abs=0.05
    )


def test_a_sample_shows_what_its_keywords_change(ui, service):
    expect(ui.page.get_by_role("group", name="synthetic voice")).to_be_visible()
    ui.button("Try a synthetic sample").click()
    assert {*MEDICINES_KEYWORDS} & {*ui.transcript().split()}
    expect(ui.field("Keywords")).to_have_value(", ".join(MEDICINES_KEYWORDS))
    plain = from_the_api(service, MEDICINES, lm="none").json()["text"]
    assert " ".join(ui.plain.all_text_contents()) == plain
    assert {*MEDICINES_KEYWORDS} & {*ui.changed("steered")}
    assert not {"takes", "morning"} & {*ui.changed("steered"), *ui.changed("plain")}
    expect(ui.state).to_contain_text(f"{len(ui.changed('steered'))} changed")
    effects(ui).filter(has_text="→").first.click()
    ui.wait(lambda: ui.page.locator("audio").evaluate("a => a.played.length"), "the keyword")


def test_typed_keywords_cost_one_more_pass_and_mend_a_dropped_file(ui):
    ui.drop("name.flac", NAME.path.read_bytes())
    assert "Okafor" not in ui.transcript()
    ui.field("Keywords").fill(" Okafor ,, 東京")
    ui.field("Keywords").press("Shift+Enter")
    ui.field("Keywords").press("Enter")
    assert ui.transcript() == "When does doctor Okafor arrive"
    assert "Okafor" in ui.changed("steered") and ui.changed("plain")
    expect(ui.page.get_by_text("The model cannot spell: 東京")).to_be_visible()
    assert sum(url.endswith("/transcriptions") for url in ui.urls) == 3


def test_an_uploaded_lm_can_be_picked_and_none_leaves_nothing_to_compare(ui, service):
    service.http.put("/v1/lms/clinic", content=JARGON.text).raise_for_status()
    ui.field("Language model").focus()
    ui.choose("Choose a file", JARGON.path)
    before = ui.transcript()
    ui.field("Language model").select_option("clinic")
    assert before != ui.transcript() == from_the_api(service, JARGON, lm="clinic").json()["text"]
    ui.field("Language model").select_option("None")
    assert ui.transcript() == from_the_api(service, JARGON, lm="none").json()["text"]
    expect(ui.plain).to_have_count(0)


def test_a_click_plays_that_word_and_no_more(ui, service):
    ui.choose("Choose a file", WALK.path)
    ui.transcript()
    (river,) = [w for w in from_the_api(service, WALK).json()["words"] if w["word"] == "river"]
    ui.steered.get_by_text("river").click()
    audio = ui.page.locator("audio")
    ui.wait(lambda: audio.evaluate("a => a.paused && a.played.length"), "the word to be played")
    start, end, whole = audio.evaluate("a => [a.played.start(0), a.played.end(0), a.duration]")
    assert river["start"] - 0.2 < start < river["start"] < river["end"] < end < whole
    expect(ui.page.locator("#word-facts")).to_contain_text(f"river · {river['confidence']:.0%}")
    ui.button("Play").click()
    expect(ui.page.locator(".playing")).to_have_count(1)


def test_downloads_are_what_the_api_writes(ui, service):
    ui.drop("a walk.v2.flac", WALK.path.read_bytes())
    text = ui.transcript()
    assert ui.download("SRT") == ("a walk.v2.srt", from_the_api(service, WALK, "srt").text)
    assert ui.download("WebVTT") == ("a walk.v2.vtt", from_the_api(service, WALK, "vtt").text)
    assert ui.download("Text")[1].split() == text.split()


def test_bad_files_get_words_and_the_next_one_works(ui):
    ui.drop("notes.txt", b"not audio")
    expect(ui.alert).to_contain_text("The file is not audio")
    expect(ui.state).to_have_text("Not transcribed")
    ui.drop("silence.wav", sndfile(0 * tone(1)))
    expect(ui.state).to_have_text("No speech was heard")
    expect(ui.alert).to_have_count(0)
    ui.field("Keywords").fill("x" * 201)
    ui.drop("walk.flac", WALK.path.read_bytes())
    expect(ui.alert).to_contain_text("A keyword is longer than 200 characters. Shorten it")
    ui.field("Keywords").clear()
    ui.button("Apply").click()
    assert "river" in ui.transcript()


def test_words_arrive_before_the_end_and_stay_after_a_stop_or_a_failure(visit, gateway):
    failing = threading.Event()

    async def stalls(job, inputs):
        yield m.FinalSegments((phrase(("So", 0), ("far", 0.4)),), 1)
        while not failing.is_set():  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        raise Unavailable("the card fell out")

    with ScriptedWorker(gateway, "slow", "speech", stalls) as worker:
        ui = visit(gateway.url).ready()
        ui.drop("long.wav", sndfile(tone(4)))
        expect(ui.steered).to_have_text(["So", "far"])
        expect(ui.page.get_by_role("progressbar")).to_have_attribute("value", "0.25")
        expect(ui.page.get_by_text("Partial")).to_be_visible()
        assert ui.download("Text") == ("long.partial.txt", "So far\n")
        ui.button("Stop").click()
        expect(ui.state).to_have_text("Stopped after 2 words")
        wait_for(lambda: worker.running == 0)
        expect(ui.alert).to_have_count(0)

        ui.button("Transcribe it all").click()
        wait_for(lambda: worker.running == 1)
        failing.set()
        expect(ui.alert).to_contain_text("The card fell out. Try again")
        name, subtitles = ui.download("SRT")
        assert name == "long.partial.srt" and "So far" in subtitles


def test_only_words_that_differ_at_the_same_time_count_as_changed(visit, gateway):
    async def two_versions(job, inputs):
        if job.options.keywords:
            first = phrase(("To", 0), ("Le Havre", 0.4), ("by", 1.2), ("SAP", 1.6))
            yield m.FinalSegments((first, phrase(("The", 3), ("end", 3.8), ("by", 4.2))), 5)
        else:
            first = [
                ("to", 0.02),
                ("le", 0.4),
                ("havre", 0.7),
                ("buy", 1.2),
                ("s", 1.6),
                ("p", 1.9),
            ]
            yield m.FinalSegments((phrase(*first, ("the", 3), ("the", 3.4), ("end.", 3.8)),), 5)
        yield m.FileSummary()

    with ScriptedWorker(gateway, "twins", "speech", two_versions):
        ui = visit(gateway.url).ready()
        ui.field("Keywords").fill("Le Havre, SAP, Oslo")
        ui.drop("a.wav", sndfile(tone(5)))
        expect(ui.state).to_have_text("7 words, 3 changed")
    expect(effects(ui)).to_have_text(["s p → SAP", "Already right: Le Havre", "Not found: Oslo"])
    assert ui.changed("steered") == ["by", "SAP", "by"]
    assert ui.changed("plain") == ["buy", "s", "p", "the"]
    expect(ui.page.locator("#rows .plain")).to_have_text(["to le havre buy s p", "the the end."])


def test_an_hours_transcript_is_laid_out_only_where_it_is_seen_and_never_rebuilt(visit, gateway):
    resumed = threading.Event()

    async def an_hour(job, inputs):
        name = "Okafor" if job.options.keywords else "Akafer"
        for line in range(1000):
            words = [name if n == 5 and line % 100 == 99 else f"word{line}" for n in range(10)]
            timed = ((word, 3.6 * line + 0.35 * n) for n, word in enumerate(words))
            yield m.FinalSegments((phrase(*timed),), 3.6 * line)
            while line == 1 and not resumed.is_set():  # noqa: ASYNC110
                await asyncio.sleep(0.02)
        yield m.FileSummary()

    with ScriptedWorker(gateway, "lecturer", "speech", an_hour):
        ui = visit(gateway.url).ready()
        ui.field("Keywords").fill("Okafor")
        ui.drop("hour.wav", sndfile(np.zeros(3600 * 8000, np.float32), rate=8000, format="FLAC"))
        ui.steered.first.focus()
        resumed.set()
        expect(ui.state).to_have_text("10,000 words, 10 changed")
    expect(ui.steered.first).to_be_focused()
    is_laid_out = "word => word.checkVisibility({ contentVisibilityAuto: true })"
    assert [word.evaluate(is_laid_out) for word in (ui.steered.first, ui.steered.last)] == [
        True,
        False,
    ]
    expect(effects(ui)).to_have_text("Akafer → Okafor ×10")
    ui.page.locator(".effect").click()
    expect(ui.page.locator(".steered .changed").first).to_be_in_viewport()
    expect(ui.reload().state).to_have_text("10,000 words, 10 changed")
