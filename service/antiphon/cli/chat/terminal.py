"""The conversation of `antiphon chat`. Only answers go to standard output."""

import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import WordCompleter
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent

from antiphon.chat.library.conversation import Chat
from antiphon.chat.types import GENERATION_RANGES, Generation
from antiphon.cli.chat.screen import Screen
from antiphon.errors import AntiphonError, InvalidRequest
from antiphon_client import ClientError
from antiphon_kernels.files import decode_text

HELP = """\
Enter sends. For another line, press Alt+Enter or end the line with \\.
Ctrl-C stops an answer. The up arrow brings back what you typed.
  /reset            forget the conversation
  /history          show it
  /retry            answer the last message again
  /image PATH|URL   talk about this image; /image alone takes it away
  /set NAME VALUE   such as /set top_p 0.9; /set NAME restores the default
  /exit             leave, as Ctrl-D does
Start with // to send a message that looks like a command."""

_SETTINGS = {n: kind for n, (kind, _, _) in GENERATION_RANGES.items() if n not in ("n", "logprobs")}
_COMMAND = re.compile(r"/[a-z]+|/set(?: +\S+){1,2}|/image +.+", re.IGNORECASE)
_XTUNER_COMMANDS = {"RESET": "/reset", "EXIT": "/exit"}


class Terminal:
    """Without a terminal on standard input, each line of it is a message."""

    def __init__(self, chat: Chat, settings: dict[str, Any], bot_name: str) -> None:
        self._chat = chat
        self._settings = dict(settings)
        self._bot_name = bot_name
        self._interactive = sys.stdin.isatty()
        self._screen = Screen()
        self._commands: dict[str, Callable[[], None]] = {
            "help": lambda: self._screen.note(HELP),
            "reset": self._reset,
            "history": self._show_history,
            "retry": self._retry,
        }

    def run(self) -> None:
        if self._interactive:
            self._screen.note("Type a message, /help for more, or Ctrl-D to leave.")
        for text in self._typed() if self._interactive else _piped():
            try:
                if text.strip() and not self._handle_line(text):
                    return
            except (AntiphonError, ClientError) as error:
                if not self._interactive:
                    raise
                self._screen.note(str(error), "red")
            except KeyboardInterrupt:  # while an image is being fetched, say
                if not self._interactive:
                    raise
                self._screen.note("Stopped.")

    def _handle_line(self, text: str) -> bool:
        """Answer a message or obey a command. False means that it is time to leave."""
        command = _COMMAND.fullmatch(_XTUNER_COMMANDS.get(text.strip(), text.strip()))
        if command is None:
            self._send(text[1:] if _COMMAND.fullmatch(text[1:]) and text[0] == "/" else text)
            return True
        name, *arguments = command[0][1:].lower().split()
        if name in ("exit", "quit", "bye"):
            return False
        if name == "set":
            self._set(*arguments)
        elif name == "image":
            self._set_image(command[0].partition(" ")[2].strip(" '\""))
        elif name in self._commands:
            self._commands[name]()
        else:
            raise InvalidRequest(f"There is no command /{name}. /help lists them.")
        return True

    def _send(self, text: str) -> None:
        """If the conversation has outgrown the context, forget its oldest turns to make room."""
        whole = list(self._chat.history)
        while True:
            try:
                self._show_answer(text, forgotten=(len(whole) - len(self._chat.history)) // 2)
                return
            except InvalidRequest as error:
                if error.code != "context_length_exceeded" or not self._chat.history:
                    self._chat.history = whole
                    raise
                del self._chat.history[: 2 * max(1, len(self._chat.history) // 4)]

    def _show_answer(self, text: str, forgotten: int) -> None:
        started, last = time.perf_counter(), None
        try:
            with closing(self._chat.stream(text, **self._settings)) as deltas:
                for delta in deltas:
                    if last is None:
                        self._begin_answer(forgotten)
                    self._screen.think(delta.reasoning)
                    self._screen.write(delta.content)
                    for step in delta.plugin_steps:
                        self._screen.show_step(step)
                    last = delta
        except KeyboardInterrupt:
            if not self._interactive:
                raise
        finally:
            if last is not None:
                self._screen.end_message()
        if last is None or last.usage is None:
            self._screen.note("Stopped.")
            return
        if last.finish_reason == "length":
            self._screen.note(
                "The answer was cut short by max_tokens or by the context's end.", "yellow"
            )
        if self._interactive:
            tokens = last.usage.completion_tokens
            self._screen.note(
                f"{tokens} tokens, {tokens / (time.perf_counter() - started):.0f} a second"
            )

    def _begin_answer(self, forgotten: int) -> None:
        if forgotten:
            self._screen.note(
                f"The context is full. Earliest turns forgotten: {forgotten}.", "yellow"
            )
        if self._interactive:
            self._screen.begin_message(self._bot_name)

    def _reset(self) -> None:
        self._chat.reset_history()
        self._screen.note("The conversation is forgotten.")

    def _set_image(self, source: str) -> None:
        self._chat.reset_image(source or None)
        self._screen.note("The next message will show it." if source else "There is no image now.")

    def _show_history(self) -> None:
        if not self._chat.history:
            self._screen.note("Nothing has been said yet.")
        for message in self._chat.history:
            speaker = "You" if message.role == "user" else self._bot_name
            self._screen.begin_message(speaker)
            self._screen.write(message.content)
            self._screen.end_message()

    def _retry(self) -> None:
        if not self._chat.history:
            raise InvalidRequest("There is nothing to answer again.")
        whole = self._chat.history
        self._chat.history = whole[:-2]
        try:
            self._show_answer(whole[-2].content, forgotten=0)
        finally:
            if len(self._chat.history) < len(whole):  # no new answer began
                self._chat.history = whole

    def _set(self, name: str = "", value: str | None = None) -> None:
        name = name.lstrip("-").replace("-", "_")
        if name and name not in _SETTINGS:
            raise InvalidRequest(f"/set takes one of {', '.join(_SETTINGS)}.")
        settings = {key: kept for key, kept in self._settings.items() if key != name}
        if value is not None:
            try:
                settings[name] = _SETTINGS[name](value)
            except ValueError:
                kind = "a whole number" if _SETTINGS[name] is int else "a number"
                raise InvalidRequest(f"{name} must be {kind}, not {value!r}.") from None
        Generation(**settings).check_ranges()
        self._settings = settings
        shown = ", ".join(f"{key} {setting}" for key, setting in settings.items())
        self._screen.note(shown or "Every setting is the model's own.")

    def _typed(self) -> Iterator[str]:
        commands = [f"/{name}" for name in (*self._commands, "image", "set", "exit")]
        session: PromptSession[str] = PromptSession(
            [("bold ansicyan", "You> ")],
            multiline=True,
            prompt_continuation="...  ",
            key_bindings=_keys(),
            completer=WordCompleter(commands, sentence=True),
            complete_while_typing=False,
            reserve_space_for_menu=0,
        )
        while True:
            try:
                self._screen.note("")
                yield session.prompt()
            except KeyboardInterrupt:
                self._screen.note("To leave, press Ctrl-D or type /exit.")
            except EOFError:
                return


def _piped() -> Iterator[str]:
    """A line that ends in a backslash goes on in the next."""
    message = ""
    for data in sys.stdin.buffer:
        line = decode_text(data, "standard input").rstrip("\n")
        if line.endswith("\\"):
            message += line[:-1] + "\n"
        else:
            yield message + line
            message = ""
    yield message.removesuffix("\n")


def _keys() -> KeyBindings:
    keys = KeyBindings()

    @keys.add("enter")
    def send(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        if buffer.document.text_before_cursor.endswith("\\"):
            buffer.delete_before_cursor()
            buffer.insert_text("\n")
        else:
            buffer.validate_and_handle()

    @keys.add("escape", "enter")
    def new_line(event: KeyPressEvent) -> None:
        event.current_buffer.insert_text("\n")

    return keys
