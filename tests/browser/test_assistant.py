"""Talking to the assistant aloud, and asking it about a transcript."""

import json
import re

import pytest
from playwright.sync_api import expect

from antiphon.clips import QUESTION, WALK
from tests.browser.playground import KEY
from tests.browser.proxy import Proxy
from tests.service.gateway.media import sndfile, tone
from tests.service.gateway.test_conversation import answers, hears, speaks
from tests.service.scripted import ScriptedWorker

pytestmark = pytest.mark.browser

STORY = "Write a very long story about a lighthouse keeper."


def test_a_call_goes_on_from_the_typed_turns_and_they_from_it(visit, service):
    ui = visit(service.url, key=KEY, says=QUESTION).open_chat()
    ui.say("What is the capital of Italy?")
    typed = ui.answer()
    events = ui.watch_sockets()
    ui.button("Talk aloud").click()
    expect(ui.page.get_by_text("Speak to interrupt.")).to_be_visible()
    assert "Paris" in (spoken := ui.answer(1))
    expect(ui.page.get_by_text("Listening.")).to_be_visible()
    given = [event["item"] for event in events("conversation.item.create")]
    assert [item["content"][0]["text"] for item in given] == [
        "What is the capital of Italy?",
        typed,
    ]
    ui.button("Hang up").click()
    expect(ui.button("Talk aloud")).to_be_visible()
    history = [message["content"] for message in ui.sent(lambda: ui.say("Thanks"))]
    assert history[2:] == ["What is the capital of france", spoken, "Thanks"]
    expect(ui.alert).to_have_count(0)


def test_speech_interrupts_an_answer_and_only_what_was_played_is_remembered(visit, service):
    ui = visit(service.url, key=KEY, says=None).open_chat(200)
    events = ui.watch_sockets()
    ui.button("Talk aloud").click()
    expect(ui.page.get_by_text("Listening.")).to_be_visible()
    ui.say(STORY)
    ui.wait(lambda: len(ui.answers.text_content().split()) > 50, "more than has been played")
    expect(ui.page.get_by_text("Speak to interrupt.")).to_be_visible()
    ui.microphone_says(QUESTION)
    expect(ui.page.locator(".unheard").first).not_to_be_empty()
    expect(ui.page.locator(".answer .hint").first).to_have_text("Interrupted")
    expect(ui.questions.last).to_contain_text("capital of france")
    (cut,) = events("conversation.item.truncate")
    heard = ui.answer()
    assert 1 < len(heard.split()) / (cut["audio_end_ms"] / 1000) < 5  # words a second
    ui.button("Hang up").click()
    expect(ui.button("Talk aloud")).to_be_visible()
    assert ui.sent(lambda: ui.say("Go on"))[1] == {"role": "assistant", "content": heard}


def test_hanging_up_keeps_only_what_was_played_of_an_answer(visit, gateway):
    with (
        ScriptedWorker(gateway, "ear", "speech", hears),
        ScriptedWorker(gateway, "bot", "chat", answers),
        ScriptedWorker(gateway, "mouth", "voice", speaks),
    ):
        ui = visit(gateway.url, says=None).open_chat()
        ui.button("Talk aloud").click()
        expect(ui.page.get_by_text("Listening.")).to_be_visible()
        ui.say("Go on")
        expect(ui.answers).to_contain_text("Five")  # which is written, and never spoken
        ui.button("Hang up").click()
        expect(ui.page.locator(".unheard")).to_contain_text("Five", timeout=10_000)
        assert "Five" not in ui.answer()
        ui.wait(lambda: "conversations 0" in gateway.http.get("/metrics").text, "the call's end")
        expect(ui.alert).to_have_count(0)


def test_a_call_that_breaks_in_mid_sentence_keeps_the_speech(visit, service):
    with Proxy(service.url) as proxy:
        ui = visit(proxy.url, key=KEY, says=None).open_chat()
        ui.button("Talk aloud").click()
        expect(ui.page.get_by_text("Listening.")).to_be_visible()
        ui.microphone_says(WALK)
        expect(ui.questions).to_have_text("…")
        ui.page.wait_for_timeout(500)  # a few more words
        proxy.cut()
        expect(ui.page.locator("#chat-error")).to_contain_text("connection to the service broke")
        proxy.mend()
        ui.ready().button("Ask again").last.click()
        expect(ui.page.locator("#messages")).to_contain_text("morning")


def test_a_transcript_can_be_asked_about(ui):
    ui.open_chat().tab("Transcribe").choose("Choose a file", WALK.path)
    text = ui.transcript()
    ui.button("Ask about it").click()
    expect(ui.field("Message")).to_be_focused()
    system, _ = ui.sent(lambda: ui.say("What was late?"))
    assert system["content"].split("Transcript:")[1].split() == text.split()
    assert re.search("train|river|weather", ui.answer())
    expect(ui.reload().recent()).to_have_text(["About walk.flac"])


def test_a_transcript_that_is_too_long_says_so_and_a_part_can_be_selected(ui):
    words = [{"word": f"w{n}", "start": n, "end": n + 0.5, "confidence": 1} for n in range(1000)]
    delta = {"type": "transcript.text.delta", "segments": words[::10], "words": words}
    done = {"type": "transcript.text.done", "result": {"duration": 1000}}
    stream = "".join(f"data: {json.dumps(e)}\n\n" for e in (delta, done)) + "data: [DONE]\n\n"
    ui.page.route("**/transcriptions", lambda route: route.fulfill(body=stream))
    ui.open_chat(4).tab("Transcribe").drop("long.wav", sndfile(tone(1)))
    expect(ui.state).to_have_text("1,000 words")
    ui.button("Ask about it").click()
    system, _ = ui.sent(lambda: ui.say("What is it about?"))
    assert "w0 " in system["content"] and "w999" not in system["content"]
    assert ui.answer()
    expect(ui.page.get_by_text("room only for the words up to")).to_be_visible()

    ui.tab("Transcribe").page.locator("#rows .steered").last.select_text()
    ui.button("Ask about it").click()
    system, _ = ui.sent(lambda: ui.say("And this?"))
    assert system["content"].split("Transcript:")[1].split() == [w["word"] for w in words[990:]]
