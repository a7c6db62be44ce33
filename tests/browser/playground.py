"""The page as a user finds their way about it: by roles and labels."""

import base64
import json
import re
from pathlib import Path

import pytest
import soundfile
from playwright.sync_api import expect

KEY = "k3y/in+base64=="  # no subprotocol's name can hold it as it is
ADMIN_KEY = "for-changes"
PHONE = {"viewport": {"width": 390, "height": 844}, "is_mobile": True, "has_touch": True}

_FINISHED = re.compile(r"^\d+ words?")
_REFUSAL = re.compile("Failed to load resource|WebSocket connection|Firefox can.t establish")


def _in_base64(clip):
    return base64.b64encode(clip.path.read_bytes()).decode()


class Playground:
    def __init__(self, context, url, key, says):
        self.page = page = context.new_page()
        self.urls, self.faults, self.dialogs = [], [], []
        self.agrees = True
        self.is_firefox = context.browser.browser_type.name == "firefox"
        self._root = url.partition("#")[0].removesuffix("docs")
        context.on("request", lambda request: self.urls.append(request.url))
        page.on("websocket", lambda socket: self.urls.append(socket.url.replace("ws", "http", 1)))
        page.on("pageerror", lambda error: self._note(str(error)))
        page.on("console", lambda line: self._note(line.text) if line.type == "error" else None)
        page.on("dialog", self._confirm)
        if key:
            store = f"sessionStorage.setItem('antiphon.key', {json.dumps(key)})"
            page.add_init_script(f"if (location.host) {store}")
        page.add_init_script(path=Path(__file__).with_name("microphone.js"))
        if says:  # each time that the microphone is opened
            page.add_init_script(f"window.firstWords = '{_in_base64(says)}'")
        page.goto(url)

        self.state = page.locator("#speech-state")
        self.steered = page.locator(".steered .word")
        self.plain = page.locator(".plain .word")
        self.questions = page.locator(".question > .text")
        self.answers = page.locator(".answer > .text")
        self.alert = page.get_by_role("alert").filter(has_text=re.compile(r"\S"))

    def _note(self, message):
        """The console also has a line for each refusal of the service's, which tests provoke."""
        if not _REFUSAL.match(message):
            self.faults.append(message)

    def _confirm(self, dialog):
        self.dialogs.append(dialog.type)
        dialog.accept() if self.agrees else dialog.dismiss()

    def check_conduct(self):
        assert self.urls
        assert [
            url for url in self.urls if not url.startswith((self._root, "blob:", "data:"))
        ] == []
        assert self.faults == [], self.faults

    def ready(self):
        expect(self.page.locator("#health")).to_have_text("Ready")
        return self

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def field(self, label):
        return self.page.get_by_label(label, exact=True)

    def tab(self, name):
        self.page.get_by_role("tab", name=name).click()
        return self

    def recent(self):
        """The open panel's earlier work, newest first."""
        return self.page.locator(".recent .opener :first-child").filter(visible=True)

    def reload(self):
        """Once nothing is waiting to be stored, which the page tells by no longer objecting."""
        objects = "!dispatchEvent(new Event('beforeunload', { cancelable: true }))"
        self.wait(lambda: not self.page.evaluate(objects), "the work to be stored")
        self.page.reload()
        return self

    def open_chat(self, most_tokens=24):
        self.ready().tab("Chat")
        expect(self.page.locator("#composer")).to_have_js_property("inert", False)
        self.field("Temperature").fill("0")
        self.field("Token limit").fill(str(most_tokens))
        return self

    def sent(self, act):
        """The messages of the chat request that `act` causes."""
        # Firefox does not tell a test the body of a request.
        self.page.evaluate("""() => {
            const send = fetch;
            window.chatBody = null;
            window.fetch = (path, options) => {
                if (path.endsWith("chat/completions")) chatBody = options.body;
                return send(path, options);
            };
        }""")
        act()
        body = self.wait(lambda: self.page.evaluate("chatBody"), "a chat request")
        return json.loads(body)["messages"]

    def watch_sockets(self):
        """Gives a function that lists the events of one type that the page has sent since."""
        self.page.evaluate("""() => {
            const send = WebSocket.prototype.send;
            window.sentEvents = [];
            WebSocket.prototype.send = function (frame) {
                sentEvents.push(JSON.parse(frame));
                send.call(this, frame);
            };
        }""")
        return lambda kind: self.page.evaluate("t => sentEvents.filter(e => e.type === t)", kind)

    def microphone_says(self, clip):
        self.page.evaluate("audio => say(audio)", _in_base64(clip))

    def speak_for(self, clip):
        """The fake microphone plays in real time, after half a second of silence."""
        expect(self.button("Hold to talk")).to_have_attribute("aria-pressed", "true")
        self.page.wait_for_timeout(1000 * soundfile.info(clip.path).duration + 1500)

    def choose(self, button, file):
        with self.page.expect_file_chooser() as chooser:
            self.button(button).click()
        chooser.value.set_files(file)

    def drop(self, name, data, media_type=""):
        transfer = self.page.evaluate_handle(
            """([name, data, type]) => {
                const transfer = new DataTransfer();
                const bytes = Uint8Array.from(atob(data), (letter) => letter.charCodeAt(0));
                transfer.items.add(new File([bytes], name, { type }));
                return transfer;
            }""",
            [name, base64.b64encode(data).decode(), media_type],
        )
        for event in ("dragover", "drop"):
            self.page.dispatch_event("main", event, {"dataTransfer": transfer})

    def transcript(self):
        """The words, once they are all there."""
        expect(self.state).to_have_text(_FINISHED)
        return " ".join(self.steered.all_text_contents())

    def changed(self, side):
        return self.page.locator(f".{side} .changed").all_text_contents()

    def download(self, kind):
        if self.is_firefox:
            pytest.skip("Firefox does not tell a test of a download")
        with self.page.expect_download() as download:
            self.button(f"Download {kind}").click()
        data = Path(download.value.path()).read_bytes()
        return download.value.suggested_filename, data if kind == "Audio" else data.decode()

    def say(self, text):
        self.field("Message").click()  # which waits until it is no longer inert
        self.field("Message").fill(text)
        self.field("Message").press("Enter")

    def answer(self, number=0):
        """An answer's text, once it has ended."""
        expect(self.page.locator(".answer").nth(number)).to_have_attribute("aria-busy", "false")
        return self.answers.nth(number).text_content()

    def wait(self, condition, what):
        """Like `wait_for`, but the browser's events go on arriving."""
        for _ in range(1200):
            if value := condition():
                return value
            self.page.wait_for_timeout(50)
        raise AssertionError(f"waited a minute for {what}")
