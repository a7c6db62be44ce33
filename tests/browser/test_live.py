"""Speaking into the microphone."""

import re

import pytest
from playwright.sync_api import expect
from websockets.sync.client import connect

from antiphon.clips import NAME, WALK
from antiphon.speech import messages as m
from tests.browser.playground import KEY
from tests.service.gateway.chat_scripts import never_answers
from tests.service.running import wait_for
from tests.service.scripted import ScriptedWorker

pytestmark = pytest.mark.browser


def live_streams(service):
    return service.replicas("english")[0]["live_streams"]


def test_words_come_while_speaking_and_can_be_heard_saved_and_steered_again(visit, service):
    ui = visit(service.url, key=KEY, says=WALK).ready()
    ui.button("Speak").click()
    for side in (ui.steered, ui.plain):
        expect(side.get_by_text("weather")).to_be_visible()
    ui.steered.get_by_text("morning").click()
    ui.wait(lambda: ui.page.locator("audio").evaluate("a => a.played.length"), "a word so far")
    expect(ui.state).to_have_text("Listening…")
    ui.button("Finish").click()
    text = ui.transcript()
    assert "walked along the river" in text
    wait_for(lambda: live_streams(service) == 0)

    name, subtitles = ui.download("SRT")
    lines = [line for line in subtitles.splitlines() if line[:1].isalpha()]
    assert (name, " ".join(lines)) == ("recording.srt", text)
    ui.steered.get_by_text("river").click()
    ui.wait(lambda: ui.page.locator("audio").evaluate("a => a.played.length"), "the word")

    ui.field("Keywords").fill("RIVER")
    ui.button("Apply").click()
    assert "walked along the RIVER" in ui.transcript()


def test_keywords_reach_a_stream_that_has_begun_and_not_its_plain_twin(visit, service):
    ui = visit(service.url, key=KEY, says=WALK).ready()
    heading = ui.page.locator("#steered-with")
    ui.button("Speak").click()
    expect(heading).to_have_text("en-us LM, no keywords")
    ui.field("Keywords").fill("x" * 201)
    ui.button("Apply").click()
    expect(ui.alert).to_contain_text("A keyword is longer than 200 characters")
    expect(heading).to_have_text("en-us LM, no keywords")
    ui.field("Keywords").fill("WEATHER, Okafor")
    ui.button("Apply").click()
    expect(heading).to_have_text("en-us LM, 2 keywords")
    expect(ui.alert).to_have_count(0)
    expect(ui.page.locator("#effects")).to_contain_text("Not found so far: Okafor")
    expect(ui.steered.last).to_have_text("WEATHER")
    expect(ui.plain.last).to_have_text("weather")


def test_a_keyword_mends_a_spoken_name(visit, service):
    ui = visit(service.url, key=KEY, says=NAME).ready()
    ui.field("Keywords").fill("Okafor")
    ui.button("Speak").click()
    expect(ui.steered.last).to_have_text("arrive")
    ui.button("Stop").click()
    assert "doctor Okafor arrive" in ui.transcript()
    assert "Okafor" in ui.changed("steered")


@pytest.mark.parametrize("button", ["Finish", "Stop"])
def test_a_double_click_in_mid_sentence_keeps_what_was_said(visit, service, button):
    ui = visit(service.url, key=KEY, says=WALK).ready()
    ui.button("Speak").click()
    expect(ui.page.locator("#time")).to_have_text(re.compile(r"0:(?!0[01])"))
    ui.button(button).dblclick()
    assert "morning" in ui.transcript()
    expect(ui.button("Speak")).to_be_visible()
    expect(ui.recent()).to_have_text(["Microphone"])


def test_unfinished_text_shows_and_a_broken_stream_leaves_the_recording(visit, gateway):
    async def previews(job, inputs):
        async for piece in inputs:
            if isinstance(piece, m.ConfigureStream):
                yield m.StreamConfigured(())
                if piece.partials:
                    yield m.LiveText(0, "partial", "so f")
                    yield m.LiveText(0, "partial", "so <b>far</b>")

    with ScriptedWorker(gateway, "previews", "speech", previews):
        ui = visit(gateway.url).ready()
        ui.field("Compare with the plain transcript").uncheck()
        ui.button("Speak").click()
        expect(ui.page.locator("#tentative")).to_have_text("so <b>far</b>")
        expect(ui.page.locator("#time")).not_to_have_text("0:00")
    expect(ui.alert).to_contain_text("Try again")
    expect(ui.state).to_have_text("Still recording, with no words…")
    ui.button("Finish").click()
    ui.wait(lambda: ui.page.locator("audio").evaluate("a => a.duration >= 1"), "the recording")


def test_a_refused_microphone_is_explained(visit, service):
    ui = visit(service.url, key=KEY, permissions=[]).ready()
    ui.button("Speak").click()
    expect(ui.alert).to_contain_text("may not use the microphone")


def test_a_refused_socket_is_explained_and_can_be_tried_again(visit, gateway):
    ui = visit(gateway.url)
    ui.button("Speak").click()
    expect(ui.alert).to_contain_text("This service has no speech model. Ask")
    with (
        ScriptedWorker(gateway, "busy", "speech", never_answers) as worker,
        connect(f"{gateway.socket_url}/v1/realtime", proxy=None) as other,
    ):
        wait_for(lambda: worker.running == 1)
        ui.button("Speak").click()
        expect(ui.alert).to_contain_text("The live connection was refused")
        other.close()
        wait_for(lambda: worker.running == 0)
        ui.button("Try again").click()
        wait_for(lambda: worker.running == 1)
        expect(ui.state).to_have_text("Listening…")
