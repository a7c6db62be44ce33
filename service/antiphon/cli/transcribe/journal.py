"""What each result in a folder was made from, so that `--resume` can pass over those that are done.

The journal is a hidden file of JSON Lines beside the results. A line is written before its result
is, and names the file that the result will replace. So whenever the command is killed, the
journal and the folder together tell whether that result arrived.
"""

import hashlib
import json
import os
from codecs import BOM_UTF8
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal
from urllib.parse import quote

import msgspec

from antiphon.stored_keywords import NO_LIST
from antiphon.system.digests import file_digest
from antiphon_client import Client, NotFound

JOURNAL_NAME = ".antiphon-journal"


class _Entry(msgspec.Struct, frozen=True):
    version: Literal[1]
    result: str  # its name in the folder, percent-encoded
    made_from: str
    replaces: str | None  # the SHA-256 of what was there before, if that was different


class Journal:
    def __init__(self, settings: str) -> None:
        """`settings` is from `describe_settings`."""
        self._settings = settings
        self._entries: dict[Path, dict[str, _Entry]] = {}  # by folder

    def origin(self, source: Path) -> str | None:
        """What a result made now would be made from. None if the audio can be read only once."""
        if not source.is_file():
            return None
        return hashlib.sha256(f"{file_digest(source)} {self._settings}".encode()).hexdigest()

    def is_done(self, target: Path, origin: str | None) -> bool:
        """A result that someone has corrected since is done too."""
        entry = self._folder(target.parent).get(_key(target))
        if entry is None or entry.made_from != origin or not target.is_file():
            return False
        return entry.replaces is None or file_digest(target) != entry.replaces

    def record(self, target: Path, origin: str | None, body: bytes) -> None:
        """Call this just before the result is written."""
        old = file_digest(target) if target.is_file() else None
        replaces = None if old == hashlib.sha256(body).hexdigest() else old
        line = msgspec.json.encode(_Entry(1, _key(target), origin or "", replaces))
        with (target.parent / JOURNAL_NAME).open("ab") as file:
            file.write(b"\n" + line)  # which also ends a line that was cut off
            file.flush()
            os.fsync(file.fileno())

    def _folder(self, folder: Path) -> dict[str, _Entry]:
        if folder not in self._entries:
            entries, path = {}, folder / JOURNAL_NAME
            for line in path.read_bytes().splitlines() if path.is_file() else ():
                with suppress(msgspec.DecodeError):
                    entry = msgspec.json.decode(line.removeprefix(BOM_UTF8), type=_Entry)
                    entries[entry.result] = entry
            self._entries[folder] = entries
        return self._entries[folder]


def describe_settings(client: Client, options: Mapping[str, object], form: str) -> str:
    """The options, with what the service now holds under the names among them."""
    asked = options.get("model") or "default"
    models = [model for model in client.models() if model.kind == "speech"]
    models = [model for model in models if model.id == asked] or models
    lm_names = {options["lm"]} if options.get("lm") else {model.default_lm for model in models}
    listed = options.get("keyword_list")
    list_names = {str(listed)} if listed else {model.default_keyword_list for model in models}
    lists = {}
    for name in sorted(filter(None, list_names - {NO_LIST})):
        with suppress(NotFound):
            lists[name] = client.keyword_list(name).keyword_weights
    weighing = {"sha256", "weight", "word_bonus", "model_weights"}
    lms = [lm.model_dump(include=weighing) for lm in client.lms() if lm.name in lm_names]
    given = {name: value for name, value in options.items() if value is not None}
    described = [given | {"model": asked}, form, [model.id for model in models[:1]], lms, lists]
    return json.dumps(
        described, sort_keys=True, default=lambda clip: hashlib.sha256(clip).hexdigest()
    )


def _key(target: Path) -> str:
    return quote(os.fsencode(target.name))
