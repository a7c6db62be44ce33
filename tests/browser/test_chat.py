"""The Chat panel."""

import pytest
from playwright.sync_api import expect

from antiphon.clips import NAME, QUESTION
from tests.browser.playground import KEY, PHONE
from tests.service.chat.vision_models import drawing
from tests.service.gateway.chat_scripts import stalls_after_a_word
from tests.service.pictures import RED, encoded
from tests.service.running import wait_for
from tests.service.scripted import ScriptedWorker

pytestmark = pytest.mark.browser


def test_a_conversation_keeps_its_history_until_a_new_one_begins(ui):
    ui.open_chat().field("System prompt").fill("Be brief.")
    ui.say("What is the capital of France?")
    assert "Paris" in (first := ui.answer())
    messages = ui.sent(lambda: ui.say("And of Italy?"))
    assert [message["content"] for message in messages] == [
        "Be brief.",
        "What is the capital of France?",
        first,
        "And of Italy?",
    ]
    assert "Rome" in ui.answer(1)
    ui.button("New conversation").click()
    assert len(ui.sent(lambda: ui.say("Hello"))) == 2
    expect(ui.questions).to_have_text(["Hello"])


def test_stop_keeps_what_had_streamed(ui):
    ui.open_chat(2000).say("Write a very long story about a lighthouse keeper.")
    ui.wait(lambda: len(ui.answers.text_content().split()) > 3, "some words")
    ui.button("Stop").click()
    begun = ui.answer()
    expect(ui.page.locator(".answer .hint")).to_have_text("Stopped")
    assert ui.sent(lambda: ui.say("Go on"))[1] == {"role": "assistant", "content": begun}
    expect(ui.alert).to_have_count(0)


def test_escape_ends_the_workers_job(visit, gateway):
    with ScriptedWorker(gateway, "endless", "chat", stalls_after_a_word) as worker:
        ui = visit(gateway.url).open_chat()
        ui.say("Hi")
        expect(ui.answers).to_have_text("Well")
        assert worker.running == 1
        ui.page.keyboard.press("Escape")
        wait_for(lambda: worker.running == 0)


def test_holding_the_button_asks_by_voice(visit, service):
    ui = visit(service.url, key=KEY, says=QUESTION).open_chat()
    ui.button("Hold to talk").hover()
    ui.page.mouse.down()
    ui.speak_for(QUESTION)
    ui.page.mouse.up()
    assert "Paris" in ui.answer()
    expect(ui.questions).to_have_text("What is the capital of france")
    assert ui.sent(lambda: ui.say("Thanks"))[0]["content"] == "What is the capital of france"


def test_speech_that_ends_during_an_answer_is_not_lost(visit, service):
    ui = visit(service.url, key=KEY, says=QUESTION).open_chat(2000)
    ui.button("Hold to talk").dispatch_event("click")  # as a screen reader does
    ui.speak_for(QUESTION)
    ui.say("Write a very long story about a lighthouse keeper.")
    expect(ui.answers).not_to_be_empty()
    ui.button("Hold to talk").dispatch_event("click")
    expect(ui.questions).to_contain_text(["lighthouse", "capital of france"])


def test_holding_the_space_bar_does_too_and_hears_a_name_from_the_conversation(visit, service):
    ui = visit(service.url, key=KEY, says=NAME).open_chat()
    ui.field("System prompt").fill("The rota says that Doctor Okafor arrives on Tuesday.")
    ui.button("Hold to talk").focus()
    ui.page.keyboard.down("Space")
    ui.speak_for(NAME)
    ui.page.keyboard.up("Space")
    expect(ui.questions).to_contain_text("Okafor")
    expect(ui.button("Hold to talk")).to_have_attribute("aria-pressed", "false")


def test_on_a_phone_one_tap_starts_and_another_sends(visit, service):
    ui = visit(service.url, key=KEY, says=QUESTION, **PHONE).open_chat()
    ui.button("Hold to talk").tap()
    ui.speak_for(QUESTION)
    expect(ui.page.get_by_text("Tap again to send.")).to_be_visible()
    ui.button("Hold to talk").tap()
    assert "Paris" in ui.answer()
    expect(ui.button("Hold to talk")).to_have_attribute("aria-pressed", "false")


def test_an_image_reaches_a_model_that_sees(ui):
    ui.open_chat(8).drop("red.png", RED, "image/png")
    expect(ui.alert).to_contain_text("The model assistant takes no images")
    ui.field("Chat model").select_option("eyes")
    ui.drop("red.png", RED, "image/png")
    ui.button("Remove red.png").click()
    picture = encoded(drawing("blue", "triangle", (512, 128)))
    ui.choose("Attach an image", {"name": "a.png", "mimeType": "image/png", "buffer": picture})
    expect(ui.page.get_by_alt_text("a.png")).to_have_js_property("naturalWidth", 512)
    ui.say("What color is it?")
    assert "blue" in ui.answer().lower()
    expect(ui.page.locator(".question img")).to_have_count(1)


def test_a_refused_message_can_be_taken_back_and_mended(ui):
    ui.open_chat().field("Chat model").select_option("eyes")
    ui.drop("broken.png", b"not a picture", "image/png")
    expect(ui.button("Remove broken.png")).to_be_visible()
    ui.say("What is this?")
    expect(ui.alert).to_contain_text("image")
    assert "essages[" not in ui.alert.text_content()
    ui.button("Edit").click()
    expect(ui.field("Message")).to_have_value("What is this?")
    expect(ui.questions).to_have_count(0)
    ui.button("Remove broken.png").click()
    assert ui.sent(ui.button("Send").click) == [{"role": "user", "content": "What is this?"}]


def test_an_answer_that_breaks_off_says_so(visit, gateway):
    with ScriptedWorker(gateway, "frail", "chat", stalls_after_a_word):
        ui = visit(gateway.url).open_chat()
        ui.say("Hi")
        expect(ui.answers).to_have_text("Well")
    assert ui.answer() == "Well"
    expect(ui.page.locator(".answer .hint")).to_have_text("Cut off")
    expect(ui.alert).to_contain_text("The model stopped in the middle")


def test_a_gateway_that_dies_in_mid_answer_is_not_taken_for_its_end(visit, gateway):
    worker = ScriptedWorker(gateway, "frail", "chat", stalls_after_a_word)
    try:
        ui = visit(gateway.url).open_chat()
        ui.say("Hi")
        expect(ui.answers).to_have_text("Well")
        gateway.process.kill()
        expect(ui.alert).to_contain_text(["cannot be reached", "connection to the service broke"])
        expect(ui.page.locator("#health")).to_have_text("Unreachable")
    finally:
        worker.leave()
