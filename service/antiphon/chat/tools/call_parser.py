"""Takes the calls out of an answer as it is written."""

from collections.abc import Container

from antiphon.chat.parsing.output_parser import ParsedText, new_call_id
from antiphon.chat.parsing.stop_strings import split_at_marker
from antiphon.chat.tools.call_scanner import ToolCallScanner
from antiphon.chat.tools.formats import ToolFormat
from antiphon.chat.types import ToolCallDelta

_PUNCTUATION = " \t\r\n[],;"  # what may stand between calls


class ToolCallParser:
    """An object is a call if a marker announces it. At the start of an answer or after a call,
    it is also one if it has a name among `unmarked`. Anything else is content, but for markers.
    """

    def __init__(
        self, tool_format: ToolFormat, unmarked: Container[str], *, parallel: bool = True
    ) -> None:
        self._format = tool_format
        self._unmarked = unmarked
        self._parallel = parallel
        self.done = False
        self._held = ""
        self._gap: str | None = ""  # punctuation before a possible call; None within prose
        self._marked = False
        self._scanner: ToolCallScanner | None = None
        self._sent: int | None = None  # of the present call's arguments; None until it is named
        self._calls = 0
        # What the next `ParsedText` will carry.
        self._content = ""
        self._deltas: list[ToolCallDelta] = []

    def feed(self, piece: str) -> ParsedText:
        self._held += piece
        while self._held and not self.done and self._advance():
            pass
        return self._read()

    def flush(self, *, truncated: bool) -> ParsedText:
        if not (truncated or self.done):
            if self._scanner:
                self._end_call(self._scanner)
            if not (self._calls or self._marked):
                self._content += self._gap or ""
            if self._held.strip() or not self._calls:
                self._content += self._held
        return self._read()

    def _advance(self) -> bool:
        """False if more text is needed."""
        if self._scanner:
            self._scan(self._scanner)
            return True
        return self._read_prose() if self._gap is None else self._read_gap(self._gap)

    def _read_prose(self) -> bool:
        prose, marker, self._held = split_at_marker(self._held, self._format.markers)
        self._content += prose
        if marker:
            self._gap, self._marked = "", marker in self._format.openers
        return bool(marker)

    def _read_gap(self, gap: str) -> bool:
        held, markers = self._held, self._format.markers
        if held[0] in _PUNCTUATION:
            self._gap = "" if held[0] == "]" and self._calls else gap + held[0]
            self._held = held[1:]
        elif held[0] == "{":
            self._scanner, self._sent = ToolCallScanner(), None
        elif held.startswith(markers):
            self._gap = None
        elif any(marker.startswith(held) for marker in markers):
            return False
        else:
            self._resume_prose()
        return True

    def _scan(self, scanner: ToolCallScanner) -> None:
        while self._held and not scanner.ended:
            self._held = self._held[scanner.feed(self._held[0]) :]
            if self._sent is not None:
                continue
            if scanner.name and (self._marked or scanner.name in self._unmarked):
                self._deltas.append(ToolCallDelta(self._calls, "", new_call_id(), scanner.name))
                self._sent = 0
            elif not self._marked and (scanner.name or scanner.foreign):
                self._end_call(scanner)
                return
        if scanner.ended:
            self._end_call(scanner)
        else:
            self._send(scanner.arguments)

    def _end_call(self, scanner: ToolCallScanner) -> None:
        self._scanner = None
        if self._sent is None:
            self._held = scanner.text + self._held
            self._resume_prose()
            return
        self._send(scanner.arguments or "{}")
        self._calls += 1
        self._gap = ""
        self.done = not self._parallel

    def _resume_prose(self) -> None:
        self._held = (self._gap or "") + self._held
        self._gap, self._marked = None, False

    def _send(self, arguments: str) -> None:
        if self._sent is not None and len(arguments) > self._sent:
            self._deltas.append(ToolCallDelta(self._calls, arguments[self._sent :]))
            self._sent = len(arguments)

    def _read(self) -> ParsedText:
        read = ParsedText(self._content, calls=tuple(self._deltas))
        self._content, self._deltas = "", []
        return read
