"""The choices of the Transcribe panel: model, language, text, speakers, lists and LMs."""

import numpy as np
import pytest
from playwright.sync_api import expect

from antiphon.clips import JARGON, MEDICINES, NAME, QUESTION, WALK
from tests.browser.playground import ADMIN_KEY, KEY
from tests.service.gateway.media import sndfile
from tests.service.speech.speaker_models import over_a_line

pytestmark = pytest.mark.browser


def spoken(service, text):
    body = {"model": "default", "voice": "alloy", "input": text, "response_format": "flac"}
    return service.http.post("/v1/audio/speech", json=body).raise_for_status().content


def test_a_language_or_a_translation_goes_to_a_model_that_can_do_it(ui):
    made_with = ui.page.locator("#made-with")
    ui.choose("Choose a file", QUESTION.path)
    ui.transcript()
    expect(made_with).to_have_text("english")
    ui.field("Translate into English").check()
    expect(made_with).to_have_text("whisper · translated into English")
    assert ui.transcript() == QUESTION.text
    assert ui.download("Text")[0] == "question.en.txt"

    ui.field("Speech model").select_option("english")
    expect(ui.alert).to_contain_text("That model cannot translate. Choose one that can")
    assert ui.transcript() == QUESTION.text
    expect(ui.field("Language").locator("option")).to_have_text(["Detect", "English"])
    ui.field("Translate into English").uncheck()
    ui.field("Speech model").select_option("Automatic")
    ui.field("Language").select_option("French")
    expect(made_with).to_have_text("whisper · French")


def test_speech_is_translated_once_it_has_ended(visit, service):
    ui = visit(service.url, key=KEY, says=QUESTION).ready()
    ui.field("Translate into English").check()
    ui.button("Speak").click()
    expect(ui.steered.last).to_have_text("france")
    ui.button("Finish").click()
    expect(ui.steered.last).to_have_text("France?")


def test_text_is_written_or_verbatim(ui, service):
    ui.field("Text").select_option("verbatim")
    ui.drop("sales.flac", spoken(service, "We have twenty five people in the room."))
    assert "twenty five people" in ui.transcript()
    ui.field("Text").select_option("written")
    assert "25 people" in ui.transcript()


def test_speakers_are_named_on_the_page_and_in_downloads(ui):
    turns = [over_a_line(WALK, 0), over_a_line(MEDICINES, 1), over_a_line(QUESTION, 0)]
    call = np.concatenate([np.pad(turn, (0, 8000)) for turn in turns])
    ui.field("Speakers").select_option("Tell apart")
    ui.drop("call.wav", sndfile(call, rate=16_000))
    ui.transcript()
    expect(ui.page.locator(".speaker")).to_have_text(["Speaker A", "Speaker B", "Speaker A"])
    lines = ui.download("Text")[1].splitlines()
    assert [line[:3] for line in lines if line.startswith("[")] == ["[A]", "[B]", "[A]"]
    assert "<v B>" in ui.download("WebVTT")[1]


def test_a_stored_list_can_be_picked(ui, service):
    service.http.put("/v1/keywords/staff", json={"keywords": ["Okafor"]}).raise_for_status()
    ui.page.evaluate("dispatchEvent(new Event('focus'))")  # as on a return to the tab
    ui.field("Stored list").select_option("staff")
    ui.choose("Choose a file", NAME.path)
    assert "Okafor" in ui.transcript() and "Okafor" in ui.changed("steered")
    service.http.delete("/v1/keywords/staff").raise_for_status()


def test_an_lm_is_made_from_ones_own_text_and_its_loss_is_told(ui, service):
    ui.choose("Choose a file", JARGON.path)
    before = ui.transcript()
    ui.button("Make one").click()
    ui.field("Your text").fill(JARGON.text)
    ui.field("Name").fill("ward")
    ui.field("Mix it with general English").uncheck()
    ui.reload().ready().button("Make one").click()
    ui.button("Make and use it").click()
    expect(ui.alert).to_contain_text("takes the admin key")
    ui.field("Admin key").fill("wrong")
    ui.button("Make and use it").click()
    expect(ui.alert).to_contain_text("did not accept that admin key")
    ui.field("Admin key").fill(ADMIN_KEY)
    ui.button("Make and use it").click()
    expect(ui.page.locator("#steered-with")).to_have_text("ward LM, no keywords")
    assert (steered := ui.transcript()) != before

    service.http.delete("/v1/lms/ward").raise_for_status()
    ui.button("Apply").click()
    expect(ui.alert).to_contain_text("That language model is no longer on the service")
    expect(ui.page.get_by_text("“ward” is no longer offered")).to_be_visible()
    expect(ui.field("Language model")).not_to_contain_text("ward")
    assert ui.transcript() == steered
