"""Each way in which audio or its words could be lost."""

import io
import re

import pytest
import soundfile
from playwright.sync_api import expect

from antiphon.clips import NAME, WALK
from tests.browser.playground import KEY, PHONE
from tests.browser.proxy import Proxy

pytestmark = pytest.mark.browser


def speaking(visit, url):
    ui = visit(url, key=KEY, says=WALK).ready()
    ui.button("Speak").click()
    expect(ui.steered.get_by_text("morning")).to_be_visible()
    return ui


def test_nothing_but_finish_ends_a_recording(visit, service):
    ui = speaking(visit, service.url)
    ui.button("An unusual name").click()
    expect(ui.alert).to_contain_text("Press Finish first")
    ui.drop("name.flac", NAME.path.read_bytes())
    ui.button("Delete Microphone").click()
    ui.agrees = False
    ui.page.evaluate("setTimeout(() => location.reload())")
    assert ui.wait(lambda: ui.dialogs, "the question") == ["beforeunload"]
    expect(ui.steered.last).to_have_text("weather")
    expect(ui.state).to_have_text("Listening…")
    expect(ui.recent()).to_have_text(["Microphone"])


def test_a_recording_outlasts_other_work_and_a_reload_until_it_is_deleted(visit, service):
    ui = speaking(visit, service.url)
    ui.button("Finish").click()
    text, (name, audio) = ui.transcript(), ui.download("Audio")
    assert name == "recording.wav" and soundfile.info(io.BytesIO(audio)).duration > 2
    ui.button("An unusual name").click()
    expect(ui.steered.get_by_text("Okafor")).to_be_visible()
    ui.drop("notes.txt", b"not audio")
    expect(ui.state).to_have_text("Not transcribed")

    titles = ["notes.txt", "An unusual name (synthetic voice)", "Microphone"]
    expect(ui.reload().recent()).to_have_text(titles)
    expect(ui.field("Keywords")).to_have_value("Okafor")
    ui.recent().last.click()
    assert (ui.transcript(), ui.download("Audio")) == (text, (name, audio))

    ui.agrees = False
    ui.button("Delete Microphone").click()
    assert ui.transcript() == text
    ui.agrees = True
    ui.button("Delete Microphone").click()
    expect(ui.recent()).to_have_text(titles[:2])
    expect(ui.reload().recent()).to_have_text(titles[:2])


def test_a_reload_in_mid_recording_keeps_the_audio_so_far(visit, service):
    ui = speaking(visit, service.url)
    expect(ui.page.locator("#time")).to_have_text(re.compile(r"0:(?!0[0-7])"))
    ui.page.reload()
    ui.ready().button("Transcribe it all").click()
    assert "walked along the river" in ui.transcript()


def test_speech_during_a_lost_connection_is_transcribed_afterwards(visit, service):
    with Proxy(service.url) as proxy:
        ui = visit(proxy.url, key=KEY, says=WALK).ready()
        ui.button("Speak").click()
        expect(ui.page.locator("#steered-with")).not_to_be_empty()
        proxy.cut()
        expect(ui.state).to_have_text("Still recording, with no words…")
        expect(ui.page.locator("#time")).to_have_text(re.compile(r"0:(?!0[0-6])"))
        ui.button("Finish").click()
        expect(ui.page.locator("#speech-error")).to_contain_text("cannot be reached")
        proxy.mend()
        ui.button("Try again").click()
        assert "talked about the weather" in ui.transcript()
        expect(ui.alert).to_have_count(0)


def test_a_failed_apply_leaves_the_words_and_their_downloads(ui):
    ui.choose("Choose a file", WALK.path)
    text = ui.transcript()
    ui.field("Keywords").fill("x" * 201)
    ui.button("Apply").click()
    expect(ui.alert).to_contain_text("A keyword is longer")
    assert ui.transcript() == text
    expect(ui.page.locator("#steered-with")).to_have_text("en-us LM, no keywords")
    ui.page.route("**/transcriptions", lambda route: route.abort())
    ui.button("Apply").click()
    expect(ui.alert).to_contain_text("cannot be reached. Check that it is running")
    name, saved = ui.download("Text")
    assert (name, saved.split()) == ("walk.txt", text.split())
    assert ui.reload().transcript() == text


def test_on_a_phone_a_failed_download_is_told_in_view_until_one_works(visit, service):
    ui = visit(service.url, key=KEY, **PHONE | {"viewport": {"width": 390, "height": 500}}).ready()
    ui.choose("Choose a file", WALK.path)
    ui.transcript()
    ui.page.route("**/subtitles", lambda route: route.abort(), times=1)
    ui.button("Download SRT").evaluate("button => button.scrollIntoView()")
    ui.button("Download SRT").click()
    expect(ui.alert).to_be_in_viewport(ratio=1)
    assert "river" in ui.download("SRT")[1]
    expect(ui.alert).to_have_count(0)


def test_a_browser_that_stores_nothing_says_so_and_asks_before_leaving(ui):
    ui.page.add_init_script("indexedDB.open = () => { throw new DOMException('no') }")
    ui.reload().ready().choose("Choose a file", WALK.path)
    assert "river" in ui.transcript()
    expect(ui.alert).to_contain_text("This browser is not storing your work")
    ui.page.reload()
    assert ui.dialogs == ["beforeunload"]
