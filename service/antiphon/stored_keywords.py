"""Keyword lists in the data folder, each as `keywords/NAME.json`.

A list is replaced in one rename, and every use reads its file. So a change reaches the next
request, whichever process made it.
"""

import hashlib
import threading
from collections.abc import Mapping
from pathlib import Path

import msgspec
from cachetools import LRUCache

from antiphon.errors import InvalidRequest, NotFound, Unavailable, suggestion
from antiphon.speech.types import STORED_NAME
from antiphon.system.folder_lock import locked_folder
from antiphon.system.stored_formats import LaterFormat, parse_versioned, refuse_later_format
from antiphon_kernels.errors import TextError
from antiphon_kernels.files import atomic_write

FORMAT_VERSION = 1
NO_LIST = "none"

_CACHED_BYTES = 64 << 20
BYTES_PER_KEYWORD = 150  # besides its characters

Weights = Mapping[str, float]  # by keyword, as it is to be written


class KeywordStore:
    """Its methods block. The folder is made for the first list."""

    def __init__(self, data_dir: Path) -> None:
        self._folder = data_dir / "keywords"
        self._cache = LRUCache[bytes, Weights](_CACHED_BYTES, _size)
        self._lock = threading.Lock()

    def names(self) -> list[str]:
        return sorted(p.stem for p in self._folder.glob("*.json") if STORED_NAME.fullmatch(p.stem))

    def get(self, name: str, param: str = "name") -> Weights:
        path = self._path(name, param)
        try:
            raw = path.read_bytes()
            # A new file can get the inode of the one before last, and within one tick its time too.
            key = hashlib.sha256(raw).digest()
            with self._lock:
                if key in self._cache:
                    return self._cache[key]
            content = parse_versioned(raw, Path(name), FORMAT_VERSION)
            weights = msgspec.convert(content.get("keywords"), dict[str, float])
        except FileNotFoundError:
            raise self._missing(name, param) from None
        except (OSError, ValueError, TextError) as error:
            remedy = "" if isinstance(error, LaterFormat) else "; store it again"
            message = f"the keyword list {name!r} cannot be read: {error}{remedy}"
            raise InvalidRequest(message, param=param, code="invalid_keyword_list") from error
        if _size(weights) <= _CACHED_BYTES:
            with self._lock:
                self._cache[key] = weights
        return weights

    def put(self, name: str, weights: Weights) -> None:
        path, content = self._path(name), {"version": FORMAT_VERSION, "keywords": weights}
        try:
            with locked_folder(self._folder):
                refusal = f"the keyword list {name!r} cannot be replaced"
                refuse_later_format(path, FORMAT_VERSION, refusal)
                with atomic_write(path) as file:
                    file.write(msgspec.json.format(msgspec.json.encode(content)) + b"\n")
        except OSError as error:
            raise Unavailable(f"the keyword list could not be stored: {error.strerror}") from error

    def delete(self, name: str) -> None:
        path = self._path(name)
        refuse_later_format(path, FORMAT_VERSION, f"the keyword list {name!r} cannot be deleted")
        try:
            path.unlink()
        except FileNotFoundError:
            raise self._missing(name, "name") from None
        except OSError as error:
            raise Unavailable(f"the keyword list could not be deleted: {error.strerror}") from error

    def _path(self, name: str, param: str = "name") -> Path:
        if not STORED_NAME.fullmatch(name) or name == NO_LIST:
            raise InvalidRequest(
                "a keyword list's name is 1 to 64 letters, digits, dots, dashes and underscores, "
                f"starts with a letter or a digit, and is not `{NO_LIST}`",
                param=param,
            )
        return self._folder / f"{name}.json"

    def _missing(self, name: str, param: str) -> NotFound:
        message = f"there is no keyword list {name!r}; store it with PUT /v1/keywords/{name}."
        hint = suggestion(name, self.names())
        return NotFound(message + hint, param=param, code="keyword_list_not_found")


def _size(weights: Weights) -> int:
    return BYTES_PER_KEYWORD * (len(weights) + 1) + sum(map(len, weights))
