"""A browser, a service with real models and a key, and a keyless gateway for edge cases."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from antiphon.clips import JARGON
from tests.browser.playground import ADMIN_KEY, KEY, Playground
from tests.service.chat.models import save_random_lora, save_tiny_llama
from tests.service.running import Server
from tests.service.scripted import start_gateway
from tests.service.speech.speaker_models import save_band_model

CONFIG = """
api_key = "{key}"
admin_key = "{admin_key}"

[speech.english]

[speech.whisper]
model = "openai/whisper-base"
load = "on_demand"

[chat.assistant]
context_length = 1024

[chat.eyes]
model = "HuggingFaceTB/SmolVLM-256M-Instruct"
load = "on_demand"

[chat.sharded]
model = "{tiny}"
pp = 2
devices = ["cpu"]
threads = 1

[chat.tuned]
model = "{tiny}"
adapter_dir = "{adapters}"
load = "on_demand"

[voice.linda]

[speakers.bands]
model = "{bands}"
"""

expect.set_options(timeout=60_000)


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    tiny = save_tiny_llama(tmp_path_factory.mktemp("tiny-llama"))
    adapters = tmp_path_factory.mktemp("adapters")
    (adapters / "example").mkdir()
    save_random_lora(adapters / "example", tiny, seed=1)
    bands = save_band_model(tmp_path_factory.mktemp("speakers") / "bands.onnx")
    config = CONFIG.format(key=KEY, admin_key=ADMIN_KEY, tiny=tiny, adapters=adapters, bands=bands)
    with Server(config) as server:
        server.http.headers["Authorization"] = f"Bearer {ADMIN_KEY}"
        yield server
        assert "Traceback" not in server.log


@pytest.fixture
def gateway():
    with start_gateway("[limits]\nlive_streams = 1") as server:
        yield server
        assert "Traceback" not in server.log


@pytest.fixture(scope="session")
def browser():
    """Chromium, or Firefox if ANTIPHON_TEST_FIREFOX gives its path."""
    with sync_playwright() as playwright:
        firefox = os.environ.get("ANTIPHON_TEST_FIREFOX")
        with _firefox(playwright, firefox) if firefox else _chromium(playwright) as launched:
            yield launched


def _chromium(playwright):
    program = os.environ.get("ANTIPHON_TEST_CHROMIUM") or next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    if not program:
        pytest.fail("Install Chromium, or set ANTIPHON_TEST_CHROMIUM to its path.", pytrace=False)
    flags = [
        "--use-fake-device-for-media-stream",
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",  # no internet
    ]
    return playwright.chromium.launch(executable_path=program, args=flags)


def _firefox(playwright, program):
    preferences = {
        "media.navigator.streams.fake": True,
        "media.navigator.permission.disabled": True,
        "media.autoplay.default": 0,
        "network.proxy.type": 0,
        "network.dns.forceResolve": "127.0.0.1",  # no internet
    }
    return playwright.firefox.launch(
        channel="moz-firefox", executable_path=program, firefox_user_prefs=preferences
    )


def _for_firefox(options):
    """A released Firefox is driven over WebDriver BiDi, which emulates less."""
    if not options.pop("permissions") or options.keys() & {"color_scheme", "is_mobile"}:
        pytest.skip("Firefox cannot emulate a phone, a colour scheme or a refused microphone")
    return options


@pytest.fixture
def visit(browser):
    """Opens the playground, and afterwards checks that it kept to its server and its policy."""
    opened = []

    def open_page(url, *, key=None, says=JARGON, **options):
        options = {
            "permissions": ["microphone"],
            "viewport": {"width": 1280, "height": 800},
        } | options
        if browser.browser_type.name == "firefox":
            options = _for_firefox(options)
        opened.append(Playground(browser.new_context(**options), url, key, says))
        return opened[-1]

    yield open_page
    for playground in opened:
        playground.page.context.close()
    for playground in opened:
        playground.check_conduct()


@pytest.fixture
def ui(visit, service):
    return visit(service.url, key=KEY).ready()
