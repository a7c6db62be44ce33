"""The files of a model or an adapter, in a local folder or on the Hugging Face hub."""

import json
import os
from pathlib import Path
from typing import Any

from antiphon.errors import StartupError
from antiphon.system.checkpoints import why_not_a_model
from antiphon.system.model_hub import NotCached, hub_file


class ModelRepo:
    """Fetches a file only when it is asked for, so a rank downloads only the shards it reads."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._folder = Path(name).expanduser()
        self._revision: str | None = None  # of the first file: the rest must match it
        self.uncached: NotCached | None = None  # if a file was not found only for want of the hub

    def find(self, filename: str) -> Path | None:
        if os.path.isdir(self._folder):  # noqa: PTH112 (Path's raises on a very long name)
            path = self._folder / filename
            return path if path.is_file() else None
        if os.path.lexists(self._folder) or self.name.startswith((".", "/", "~")):
            raise StartupError(f"{self.name} is not a folder: {why_not_a_model(self.name)}")
        return self._fetch(filename)

    def require(self, filename: str) -> Path:
        if path := self.find(filename):
            return path
        raise self.lacks(filename)

    def read_json(self, filename: str) -> dict[str, Any]:
        return read_json_object(self.require(filename))

    def lacks(self, what: str) -> StartupError:
        """The error for a file that `find` has not found."""
        return self.uncached or StartupError(f"{self.name} has no {what}")

    def _fetch(self, filename: str) -> Path | None:
        try:
            path = hub_file(self.name, filename, self._revision)
        except NotCached as error:
            self.uncached = self.uncached or error
            return None
        if path:
            self._revision, self.uncached = path.parents[filename.count("/")].name, None
        return path


def read_json_object(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise StartupError(f"{path} cannot be read: {error}") from error
    if not isinstance(content, dict):
        raise StartupError(f"{path} is not a JSON object")
    return content
