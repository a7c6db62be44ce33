"""One gateway's part in a shared folder of LMs: it leases what it may use, and removes the rest.

A gateway leases every version that it knows of, before any request gets it, and until it has seen
it go and its requests have ended. So a request writes nothing, and the last gateway to let go of
a file removes it.
"""

import logging
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from antiphon.stored_lms.leases import Lease, LeaseFolder, Leases, holder_of, merged, names_in
from antiphon.stored_lms.store import LmRecord, LmStore

log = logging.getLogger(__name__)

# For what no lease has listed. A backup may be on its way back, with its records still to come.
_UNCLAIMED_SECONDS = 3600


class Snapshot(NamedTuple):
    owner: str
    records: dict[str, LmRecord]
    leased: Lease  # by the other gateways


class _Survey(NamedTuple):
    snapshot: Snapshot
    leases: Leases
    wanted: Lease
    garbage: list[Path]


class LmSweeper:
    """Its methods block. Only one `sweep` may run at a time."""

    def __init__(self, store: LmStore) -> None:
        self._store = store
        self._leases = LeaseFolder(store.folder / "leases")
        self._had = frozenset[str]()  # what it leased last, even if that could not be written
        self._names = frozenset[str]()  # of the records that it saw last
        self._failure: str | None = None

    def sweep(self, in_use: Lease) -> Snapshot:
        """Lease these and all that is stored. The lock is taken only if there is work to do."""
        survey = self._survey(in_use)
        has_work = survey.garbage or survey.leases.dead or survey.leases.own != survey.wanted
        if has_work and self._store.folder.is_dir():
            try:
                with self._store.locked():
                    survey = self._survey(in_use)
                    self._carry_out(survey)
                self._failure = None
            except OSError as error:  # a folder that is read-only or full still serves its LMs
                if self._failure != error.strerror:
                    log.info("no LM in %s can be leased: %s", self._store.folder, error.strerror)
                self._failure = error.strerror
        self._had, self._names = survey.wanted.uploads, frozenset(survey.snapshot.records)
        return survey.snapshot

    def new_workspace(self) -> Path:
        """Where one upload can be kept, on the store's file system. It does not block."""
        return self._store.folder / "incoming" / f"{self._leases.id}.{secrets.token_hex(6)}"

    def make_workspace(self, folder: Path) -> None:
        """Others leave it alone for as long as this gateway lives."""
        with self._store.locked():
            self._leases.take()
            folder.mkdir(parents=True)

    def close(self) -> None:
        self._leases.release()

    def _survey(self, in_use: Lease) -> _Survey:
        records, leases = self._store.records(), self._leases.read()
        stored = frozenset(f"{name}.{record.sha256}" for name, record in records.items())
        wanted, leased = merged([in_use, Lease(stored)]), merged(leases.live.values())
        garbage = [
            *self._unused_files(wanted.uploads | leased.uploads, records, leases),
            *self._unused_workspaces(leases),
        ]
        return _Survey(Snapshot(self._store.owner(), records, leased), leases, wanted, garbage)

    def _unused_files(
        self, needed: frozenset[str], records: dict[str, LmRecord], leases: Leases
    ) -> Iterator[Path]:
        folder, let_go = self._store.folder / "files", merged(leases.dead.values()).uploads
        for file in set(names_in(folder)) - needed:
            name = file.rpartition(".")[0]
            if name not in records and (self._store.folder / f"{name}.json").exists():
                continue  # a record that we cannot read may still name it
            is_superseded = name in records and name not in self._names  # as after a damaged one
            if file in self._had or file in let_go or is_superseded or _is_old(folder / file):
                yield folder / file

    def _unused_workspaces(self, leases: Leases) -> Iterator[Path]:
        folder = self._store.folder / "incoming"
        for name in names_in(folder):
            holder, living = holder_of(name), (self._leases.id, *leases.live)
            if holder not in living if holder else _is_old(folder / name):
                yield folder / name

    def _carry_out(self, survey: _Survey) -> None:
        """Leases go last, so that a crash on the way leaves them to say what is to be removed."""
        for path in survey.garbage:
            with suppress(OSError):
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        for dead in survey.leases.dead:
            with suppress(OSError):
                self._leases.remove(dead)
        self._store.fix_owner()
        if survey.leases.own != survey.wanted:
            self._leases.write(survey.wanted)


def _is_old(path: Path) -> bool:
    """By the time of its last change here, which a copy does not bring along."""
    with suppress(OSError):
        newest = max(item.stat().st_ctime for item in (path, *path.glob("*")))
        return time.time() - newest > _UNCLAIMED_SECONDS
    return False
