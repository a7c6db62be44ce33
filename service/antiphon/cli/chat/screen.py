"""Shows a conversation as it is written. Only messages go to standard output."""

import io
import re
import sys

from rich.cells import cell_len
from rich.console import Console

from antiphon.chat.types import PluginStep

# A model's text must not drive the terminal.
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_DIM, _RED, _CYAN, _PLAIN = "\x1b[2m", "\x1b[31m", "\x1b[36m", "\x1b[0m"


class WordWrapper:
    """Wraps text without holding any back: a word that runs over is rubbed out and moved down."""

    def __init__(self, column: int = 0) -> None:
        self._column = column
        self._word = ""

    def feed(self, text: str, width: int) -> str:
        return "".join(self._place(character, width) for character in text)

    def _place(self, character: str, width: int) -> str:
        if character == "\n":
            self._column, self._word = 0, ""
            return character
        cells = 8 - self._column % 8 if character == "\t" else cell_len(character)
        if character.isspace() or cells > 1:  # Chinese may break anywhere
            self._word = ""
        moved = ""
        # The last column stays empty, since terminals differ on where that leaves the cursor.
        if self._column + cells >= width:
            if character.isspace():
                return self._place("\n", width)
            if cell_len(self._word) > width // 2:
                self._word = ""
            self._column = cell_len(self._word)
            moved = "\b" * self._column + "\x1b[K\n" + self._word
        self._column += cells
        if not character.isspace() and cells <= 1:
            self._word += character
        return moved + character


class Screen:
    """Text is wrapped and styled for a terminal, and left as it is for a pipe."""

    def __init__(self) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="replace")
        self._out = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
        self._notes = Console(markup=False, emoji=False, highlight=False, stderr=True)
        self._wrapper = WordWrapper()
        self._thinking = False
        self._within_line = False

    def note(self, text: str, style: str = "dim") -> None:
        self._notes.print(text, style=style, soft_wrap=not self._notes.is_terminal)

    def begin_message(self, speaker: str) -> None:
        self._out.print(f"{speaker}> ", style="bold magenta", end="")
        self._wrapper = WordWrapper(cell_len(speaker) + 2)
        self._within_line = True

    def think(self, text: str) -> None:
        if text:
            self._thinking = True
            self._send(self._notes, text, _DIM)

    def write(self, text: str) -> None:
        if text and self._thinking:
            self._thinking = False
            self._send(self._notes, "\n\n")
        self._send(self._out, text)

    def show_step(self, step: PluginStep) -> None:
        """On lines of its own, between the thoughts before it and whatever follows."""
        gap = "\n" if self._within_line else ""
        self._thinking = False
        text = f"{gap}{step.name}({step.arguments}) => {step.result}\n"
        self._send(self._notes, text, _RED if step.failed else _CYAN)

    def end_message(self) -> None:
        self._thinking = False
        self._send(self._out, "\n")

    def _send(self, console: Console, text: str, style: str = "") -> None:
        """Not by `console.print`, which would turn tabs into spaces."""
        if text:
            self._within_line = not text.endswith("\n")
        if console.is_terminal:
            text = _CONTROL_CHARACTERS.sub("", text)
            if not console.is_dumb_terminal:
                text = self._wrapper.feed(text, console.width)
                text = f"{style}{text}{_PLAIN}" if style else text
        console.file.write(text)
        console.file.flush()
