"""The files of a model or an adapter, in a local folder or on the Hugging Face hub."""

import json
from pathlib import Path
from typing import Any

from antiphon.errors import StartupError


class ModelRepo:
    """Fetches a file only when it is asked for, so a rank downloads only the shards it reads."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._folder = Path(name).expanduser()
        self._revision: str | None = None  # of the first file: the rest must match it

    def find(self, filename: str) -> Path | None:
        if self._folder.is_dir():
            path = self._folder / filename
            return path if path.is_file() else None
        if self._folder.exists() or self.name.startswith((".", "/", "~")):
            raise StartupError(f"{self.name} is not a folder")
        return self._fetch(filename)

    def require(self, filename: str) -> Path:
        if path := self.find(filename):
            return path
        raise StartupError(f"{self.name} has no {filename}")

    def read_json(self, filename: str) -> dict[str, Any]:
        return read_json_object(self.require(filename))

    def _fetch(self, filename: str) -> Path | None:
        from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

        try:
            cached = try_to_load_from_cache(self.name, filename, revision=self._revision)
            if cached is not None and not isinstance(cached, str):
                return None  # known not to exist
            path = Path(cached or hf_hub_download(self.name, filename, revision=self._revision))
        except Exception as error:
            if isinstance(error, errors.EntryNotFoundError) and (
                self._revision or not isinstance(error, errors.LocalEntryNotFoundError)
            ):
                return None
            cause = str(error).strip().splitlines()[0]
            raise StartupError(
                f"{self.name} is not a folder, and cannot be fetched from the hub: {cause}"
            ) from error
        self._revision = path.parents[filename.count("/")].name
        return path


def read_json_object(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise StartupError(f"{path} cannot be read: {error}") from error
    if not isinstance(content, dict):
        raise StartupError(f"{path} is not a JSON object")
    return content
