"""What holds for the whole page: keys, status, markup, keyboards, phones, themes and proxies."""

import re

import pytest
from playwright.sync_api import expect

from antiphon.chat.messages import Generated
from antiphon.chat.types import ChatDelta
from antiphon.clips import WALK
from antiphon.errors import InvalidRequest
from antiphon.speech import messages as m
from antiphon.speech.types import Segment, Word
from tests.browser.playground import KEY, PHONE
from tests.browser.proxy import Proxy
from tests.service.gateway.chat_scripts import DONE
from tests.service.gateway.media import sndfile, tone
from tests.service.running import Server
from tests.service.scripted import ScriptedWorker

pytestmark = pytest.mark.browser

MARKUP = '<img class="planted" src="planted"><b class="planted">&amp;</b> **bold** [link](planted)'


def give_key(ui, key):
    ui.page.get_by_role("dialog").get_by_label("API key").fill(key)
    ui.page.keyboard.press("Enter")


def test_it_asks_for_a_key_until_it_has_the_right_one_and_can_forget_it(visit, service):
    ui = visit(service.url)
    give_key(ui, "wrong")
    expect(ui.page.get_by_role("dialog").get_by_role("alert")).to_contain_text(
        "The service did not accept that key."
    )
    give_key(ui, f" {KEY} ")
    ui.ready().page.reload()
    ui.ready()
    assert not any("k3y" in url for url in ui.urls)
    ui.button("API key").click()
    ui.button("Forget the key").click()
    expect(ui.page.locator("#health")).to_have_text("Needs a key")


def test_a_wrong_key_does_not_replace_a_good_one(ui):
    ui.button("API key").click()
    give_key(ui, "wrong")
    expect(ui.page.get_by_role("dialog")).to_contain_text("did not accept that key")
    ui.button("Cancel").click()
    ui.button("An unusual name").click()
    assert "Okafor" in ui.transcript()


def test_work_that_needs_the_key_asks_again_and_then_goes_on(visit, service):
    ui = visit(service.url)
    ui.button("Cancel").click()
    expect(ui.alert).to_contain_text("needs a valid API key")
    ui.button("An unusual name").click()
    give_key(ui, KEY)
    assert "Okafor" in ui.transcript()
    expect(ui.alert).to_have_count(0)


def test_status_shows_each_ranks_shard_and_the_load_as_it_changes(ui, service):
    def facts(within):
        terms, values = (within.locator(tag).all_text_contents() for tag in ("dt", "dd"))
        return dict(zip(terms, values, strict=True))

    ui.tab("Status")
    tiles = ui.page.get_by_role("article", name="sharded").locator(".rank")
    expect(tiles).to_have_count(2)
    ranks = service.replicas("sharded")[0]["ranks"]
    shown = [(facts(tile)["Layers"], int(facts(tile)["Process"])) for tile in tiles.all()]
    assert shown == [(rank["shard"]["layers"], rank["pid"]) for rank in ranks]

    load = ui.page.get_by_role("article", name="english").locator(".load")
    ui.wait(lambda: facts(load)["Live streams"] == "0", "an idle model")
    ui.tab("Transcribe").button("Speak").click()
    ui.tab("Status")
    ui.wait(lambda: facts(load)["Live streams"] == "2", "the stream and its plain twin")


def test_a_model_loads_when_it_is_picked_and_one_that_fails_says_why(visit):
    config = '[speech.absent]\nmodel = "./absent"\nload = "on_demand"\n'
    with Server(config + '[speech.spare]\nload = "on_demand"') as server:
        ui = visit(server.url).ready()
        ui.choose("Choose a file", WALK.path)
        expect(ui.alert).to_contain_text("no such folder")
        models = ui.field("Speech model")
        labels = ["Automatic", "absent (failed)", "spare (not loaded)"]
        expect(models.locator("option")).to_have_text(labels)
        models.select_option("spare")
        expect(ui.page.locator("#loading")).to_contain_text("Loading spare")
        assert "river" in ui.transcript()
        expect(ui.page.locator("#loading")).to_have_text("")
        ui.tab("Status")
        expect(ui.page.get_by_role("article", name="absent")).to_contain_text("no such folder")
        expect(ui.page.get_by_role("article", name="spare")).to_contain_text("Memory: ")


def test_nothing_from_a_model_a_file_or_an_error_becomes_markup(visit, gateway):
    async def hears(job, inputs):
        yield m.FinalSegments((Segment((Word(MARKUP, 0, 1, 0.5),)),), 1)
        yield m.FileSummary(warnings=(MARKUP,))

    async def answers(job, inputs):
        if len(talker.jobs) > 1:
            raise InvalidRequest(MARKUP)
        yield Generated(ChatDelta(reasoning=MARKUP))
        for piece in (MARKUP[:9], MARKUP[9:]):
            yield Generated(ChatDelta(content=piece))
        yield DONE

    with (
        ScriptedWorker(gateway, "<i class=planted>", "speech", hears),
        ScriptedWorker(gateway, "<u class=planted>", "chat", answers) as talker,
    ):
        ui = visit(gateway.url).ready()
        ui.drop(MARKUP, sndfile(tone(1)))
        assert ui.transcript() == MARKUP
        ui.steered.hover()
        for place in ("#source-name", "#speech-cautions", "#word-facts"):
            expect(ui.page.locator(place)).to_contain_text(MARKUP)
        ui.tab("Chat").say(MARKUP)
        assert ui.answer() == ui.questions.text_content() == MARKUP
        expect(ui.page.locator(".answer details")).to_contain_text(MARKUP)
        ui.say("Again")
        expect(ui.alert).to_contain_text(MARKUP)
        expect(ui.tab("Status").page.get_by_role("heading", name="<u class=")).to_be_visible()
    expect(ui.page.locator(".planted, [href=planted], strong")).to_have_count(0)

    # The browser would also refuse a future mistake.
    refusal = re.compile("TrustedHTML|Sink type mismatch|require-trusted-types-for")
    with pytest.raises(Exception, match=refusal):
        ui.page.evaluate("document.body.innerHTML = '<b>bold</b>'")
    ui.wait(lambda: ui.faults, "the console's report of it")
    ui.faults[:] = [fault for fault in ui.faults if not refusal.search(fault)]


def test_the_keyboard_alone_transcribes_plays_downloads_and_chats(ui):
    page, focused = ui.page, ui.page.locator(":focus")

    def tab_to(target, key="Tab"):
        for _ in range(25):
            page.keyboard.press(key)
            if target.and_(focused).count():
                return
        pytest.fail(f"{key} never reached {target}")

    tab_to(ui.button("Everyday words"))
    page.keyboard.press("Enter")
    ui.transcript()
    tab_to(ui.steered.first)
    page.keyboard.press("ArrowRight")
    expect(focused).to_have_text("morning")
    assert focused.evaluate("word => getComputedStyle(word).outlineStyle") == "solid"
    page.keyboard.press("Enter")
    ui.wait(lambda: page.locator("audio").evaluate("a => a.played.length"), "the word")
    page.keyboard.press("Tab")
    expect(ui.button("Download SRT")).to_be_focused()
    if not ui.is_firefox:
        with page.expect_download():
            page.keyboard.press("Enter")

    tab_to(page.get_by_role("tab", name="Transcribe"), "Shift+Tab")
    page.keyboard.press("ArrowRight")
    tab_to(ui.field("Message"))
    page.keyboard.type("Hello")
    page.keyboard.press("Shift+Enter")
    page.keyboard.type("there")
    page.keyboard.press("Enter")
    assert ui.questions.text_content() == "Hello\nthere"
    expect(ui.answers).not_to_be_empty()


@pytest.mark.parametrize("width", [320, 390])
def test_on_a_phone_nothing_is_wider_than_the_screen(visit, service, width):
    ui = visit(
        service.url, key=KEY, **PHONE | {"viewport": {"width": width, "height": 700}}
    ).ready()
    ui.drop("a_long_name" * 12, WALK.path.read_bytes())
    ui.transcript()
    expect(ui.steered.first).to_be_in_viewport()
    ui.tab("Chat").say("unbroken" * 20)
    for name in ("Transcribe", "Chat", "Status"):
        assert ui.tab(name).page.evaluate("document.documentElement.scrollWidth") == width, name


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_theme_is_the_systems_until_the_button_changes_it(visit, service, scheme):
    def is_dark():
        colour = ui.page.evaluate("getComputedStyle(document.body).backgroundColor")
        return max(map(int, colour.strip("rgb()").split(","))) < 64

    ui = visit(service.url, key=KEY, color_scheme=scheme).ready()
    assert is_dark() == (scheme == "dark")
    ui.button("Dark theme").click()
    ui.page.reload()
    assert is_dark() == (scheme == "light")


def test_both_pages_work_under_a_proxys_prefix(visit, service):
    with Proxy(service.url, "/team/speech") as proxy:
        ui = visit(proxy.url, key=KEY, says=WALK).ready()
        ui.button("An unusual name").click()
        assert "Okafor" in ui.transcript()
        ui.button("Speak").click()
        expect(ui.steered.get_by_text("morning")).to_be_visible()

        with ui.page.context.expect_page() as opened:
            ui.page.get_by_role("link", name="API").click()
        expect(ui.button("Finish")).to_be_visible()
        page = ui.page = opened.value
        expect(page.get_by_text("OAS 3.1")).to_be_visible()
        ui.button("Authorize").click()
        page.locator(".modal-ux input").fill(KEY)
        ui.button("Apply credentials").click()
        page.locator(".modal-ux .btn-done").click()
        page.locator('[data-path="/v1/status"]').click()
        ui.button("Try it out").click()
        ui.button("Execute").click()
        expect(page.locator(".live-responses-table")).to_contain_text("wav2vec2")
