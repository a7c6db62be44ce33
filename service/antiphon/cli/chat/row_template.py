"""`--row-template`: a prompt that is filled in from each row's columns."""

import json
import re
from collections.abc import Iterable
from typing import Any

from antiphon.errors import StartupError, suggestion

_FIELD = re.compile(r"\\\{|\{\{([^{}\n]+)\}\}|\{([^{}\n]+)\}")
_PLAIN_NAME = re.compile(r"\w[\w .-]*")


def column_key(name: str) -> str:
    """Names that differ only in case or spacing are one column's."""
    return " ".join(name.lower().replace("_", " ").split())


class RowTemplate:
    r"""`{column}` and `{{column}}` are filled in. `\{` is a brace, as are those of JSON."""

    def __init__(self, text: str) -> None:
        self._text = text
        names = (match[1] or match[2] for match in _FIELD.finditer(text))
        self.columns = list(dict.fromkeys(column_key(name) for name in names if name))

    def check(self, known: Iterable[str]) -> None:
        """Settle which braces name a column, given all that the file has."""
        by_key = {column_key(name): name for name in known}
        listed = f"The file has: {', '.join(by_key.values())}."
        for name in self.columns:
            if name not in by_key and _PLAIN_NAME.fullmatch(name):
                raise StartupError(
                    f"--row-template has {{{name}}}, which is no column. {listed}"
                    f"{suggestion(name, by_key.values())} For a plain brace, write \\{{."
                )
        self.columns = [name for name in self.columns if name in by_key]
        if not self.columns:
            raise StartupError(f"--row-template is no file, and has no {{column}}. {listed}")

    def fill(self, row: dict[str, Any]) -> str:
        """In one pass, so that braces in a cell stay text. Raises `ValueError`."""
        cells = {column_key(name): as_text(value) for name, value in row.items()}
        if missing := [name for name in self.columns if name not in cells]:
            raise ValueError(f'the row has no "{missing[0]}"')
        if not any(cells[name].strip() for name in self.columns):
            raise ValueError(f"the row has nothing in {' or '.join(self.columns)}")

        def filled(match: re.Match[str]) -> str:
            name = column_key(match[1] or match[2] or "")
            return cells[name] if name in self.columns else match[0].removeprefix("\\")

        return _FIELD.sub(filled, self._text)


def as_text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)
