"""Follows the JSON object of one call, a character at a time."""

import json

_ARGUMENT_KEYS = ("arguments", "parameters")
_OTHER_KEYS = ("name", "type", "id")


class ToolCallScanner:
    """Knows the name as soon as it is whole, and the arguments' text as far as it has come."""

    def __init__(self) -> None:
        self.text = ""
        self.name: str | None = None
        self.arguments = ""
        self.ended = False
        self.foreign = False  # it has something that a call would not
        self._depth = 0
        self._in_string = False
        self._escaped = False
        self._key: str | None = None  # None while the next key is awaited
        self._item = ""  # the outer object's present key or value

    def feed(self, character: str) -> bool:
        """False if the character belongs to what follows: a marker can break the object off."""
        if character == "<" and not self._in_string:
            self.ended = True
            return False
        self.text += character
        if self._in_string:
            self._continue_string(character)
        elif character in "{[":
            self._depth += 1
            if self._depth > 1:
                self._add(character)
        elif character in "}]":
            self._close(character)
        elif self._depth == 1 and (character in ":," or character.isspace()):
            self._end_item()
        else:
            self._in_string = character == '"'
            self._add(character)
        return True

    def _continue_string(self, character: str) -> None:
        self._add(character)
        self._in_string = self._escaped or character != '"'
        self._escaped = character == "\\" and not self._escaped
        if not self._in_string and self._depth == 1:
            self._end_item()

    def _close(self, bracket: str) -> None:
        self._depth -= 1
        if self._depth:
            self._add(bracket)
        if self._depth <= 1:
            self._end_item()
        self.ended = not self._depth

    def _add(self, character: str) -> None:
        self._item += character
        if self._key is None:
            self.foreign |= self._item[0] != '"'
        elif self._key in _ARGUMENT_KEYS and self._item[0] == "{":
            self.arguments += character

    def _end_item(self) -> None:
        item, self._item = self._item, ""
        if not item:
            return
        if self._key is None:
            key = _string(item) or ""
            self.foreign |= key not in _ARGUMENT_KEYS + _OTHER_KEYS
            self._key = "" if key in _ARGUMENT_KEYS and self.arguments else key
            return
        if self._key == "name":
            self.name = self.name or _string(item)
        elif self._key in _ARGUMENT_KEYS and not self.arguments:
            self.arguments = _string(item) or ""  # JSON inside a string, as on the wire
        self._key = None


def _string(item: str) -> str | None:
    if not item.startswith('"'):
        return None
    try:
        text: str = json.loads(item, strict=False)
    except ValueError:
        return None
    return text.encode(errors="replace").decode()  # an escape can spell a lone surrogate
