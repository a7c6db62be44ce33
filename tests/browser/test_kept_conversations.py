"""Each way in which a question or a conversation could be lost."""

import asyncio
import threading

import pytest
from playwright.sync_api import expect

from antiphon.chat.messages import Generated
from antiphon.chat.types import ChatDelta
from antiphon.clips import QUESTION
from tests.browser.playground import KEY
from tests.service.gateway.chat_scripts import DONE, never_answers, says, stalls_after_a_word
from tests.service.pictures import RED
from tests.service.scripted import ScriptedWorker

pytestmark = pytest.mark.browser


def test_a_reload_keeps_the_conversation_the_draft_and_the_settings(visit, gateway):
    with ScriptedWorker(gateway, "slow", "chat", stalls_after_a_word, images=True):
        ui = visit(gateway.url).open_chat()
        ui.field("System prompt").fill("Be brief.")
        ui.say("Hi")
        expect(ui.answers).to_have_text("Well")
        ui.field("Message").fill("Half a thou")
        ui.drop("red.png", RED, "image/png")
        expect(ui.button("Remove red.png")).to_be_visible()
        assert ui.reload().answer() == "Well"
        expect(ui.page.locator(".answer .hint")).to_have_text("Cut off")
        expect(ui.button("Remove red.png")).to_be_visible()
        *earlier, last = (message["content"] for message in ui.sent(ui.button("Send").click))
        assert (earlier, last[1]["text"]) == (["Be brief.", "Hi", "Well"], "Half a thou")


def test_a_double_click_sends_once_and_a_new_conversation_keeps_the_question(visit, gateway):
    with ScriptedWorker(gateway, "mute", "chat", never_answers) as worker:
        ui = visit(gateway.url).open_chat()
        ui.field("Message").fill("A long question")
        ui.button("Send").dblclick()
        ui.wait(lambda: worker.running == 1, "the request")
        expect(ui.button("Stop")).to_be_visible()
        ui.button("New conversation").click()
        expect(ui.questions).to_have_count(0)
        ui.wait(lambda: worker.running == 0, "its end")
        ui.reload().recent().click()
        expect(ui.questions).to_have_text(["A long question"])
        assert ui.sent(ui.button("Ask again").click)[0]["content"] == "A long question"


def test_two_tabs_that_add_to_one_conversation_both_keep_their_turns(visit, gateway):
    with ScriptedWorker(gateway, "brief", "chat", says("Yes")):
        ui = visit(gateway.url).open_chat()
        ui.say("One")
        ui.answer()
        first = ui.reload().page
        other = first.context.new_page()
        other.goto(f"{gateway.url}/#chat")
        other.locator(".opener", has_text="One").click()
        expect(other.locator(".question > .text")).to_have_text("One")
        other.get_by_label("Message", exact=True).fill("Two")
        other.keyboard.press("Enter")
        expect(other.locator(".answer > .text")).to_have_text(["Yes", "Yes"])
        ui.say("Three")
        ui.answer(1)
        expect(ui.reload().questions).to_have_text(["One", "Two", "Three"])


def test_a_spoken_question_whose_answer_fails_can_be_asked_again(visit, service):
    ui = visit(service.url, key=KEY, says=QUESTION).open_chat()
    ui.page.route("**/chat/completions", lambda route: route.abort(), times=1)
    ui.button("Hold to talk").dispatch_event("click")
    ui.speak_for(QUESTION)
    ui.button("Hold to talk").dispatch_event("click")
    expect(ui.alert).to_contain_text("cannot be reached")
    expect(ui.reload().ready().field("What you said")).to_be_visible()
    ui.button("Ask again").click()
    expect(ui.answers).to_contain_text("Paris")


def test_silence_and_a_huge_token_limit_are_told_in_the_pages_words(visit, service):
    ui = visit(service.url, key=KEY, says=None).open_chat()
    ui.button("Hold to talk").dispatch_event("click")
    ui.speak_for(QUESTION)
    ui.button("Hold to talk").dispatch_event("click")
    expect(ui.alert).to_have_text("No words were heard. Check the microphone, and say it again.")
    ui.button("Discard").click()
    ui.field("Token limit").fill("9" * 15)
    ui.say("Hello")
    expect(ui.alert).to_contain_text("The service does not take that token limit. Lower it")
    ui.field("Token limit").fill("4")
    ui.button("Ask again").click()
    assert ui.answer()
    expect(ui.alert).to_have_count(0)


def test_a_full_conversation_can_go_on_without_its_oldest_turns(ui):
    ui.open_chat(12).say("word " * 1100)
    expect(ui.alert).to_contain_text("This message is more than the model can read")
    ui.button("New conversation").click()
    expect(ui.questions).to_have_count(0)
    ui.say("It is a fine day. " * 150 + "What is the capital of Italy?")
    assert ui.answer()
    ui.say("It is a fine day. " * 20 + "What is the capital of France?")
    expect(ui.alert).to_contain_text("This conversation is full")
    ui.button("Go on without the oldest turns").click()
    expect(ui.answers.last).not_to_be_empty()
    expect(ui.questions).to_have_count(2)


def test_the_log_follows_an_answer_after_a_visit_to_status(visit, gateway):
    lines = Generated(ChatDelta(content="line\n" * 60))
    steps = threading.Semaphore(1)

    async def in_steps(job, inputs):
        for _ in range(4):
            while not steps.acquire(blocking=False):  # noqa: ASYNC110
                await asyncio.sleep(0.02)
            yield lines
        yield DONE

    def step(number):
        ui.wait(lambda: ui.answers.text_content().count("line") == 60 * number, "more lines")

    def distance_to_end():
        return log.evaluate("log => log.scrollHeight - log.scrollTop - log.clientHeight")

    with ScriptedWorker(gateway, "long", "chat", in_steps):
        ui = visit(gateway.url).open_chat()
        log = ui.page.get_by_role("log")
        ui.say("Hi")
        step(1)
        ui.tab("Status")
        steps.release()
        step(2)
        ui.tab("Chat")
        steps.release()
        step(3)
        ui.wait(lambda: distance_to_end() < 2, "the log to follow")
        log.evaluate("log => new Promise(done => { log.onscrollend = done; log.scrollTop = 0 })")
        steps.release()
        step(4)
        assert log.evaluate("log => log.scrollTop") == 0
