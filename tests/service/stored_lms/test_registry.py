"""Registries that share a data folder, as those of several gateways do."""

import asyncio
import errno
import hashlib
import shutil
from contextlib import suppress

import pytest

from antiphon.config import LmSpec, Settings
from antiphon.errors import InvalidRequest
from antiphon.stored_lms.registry import LmRegistry
from antiphon.stored_lms.store import LmRecord
from antiphon.worker.lm_copies import fetched_dir


@pytest.fixture
def start(tmp_path, monkeypatch):
    monkeypatch.setenv("ANTIPHON_CACHE_DIR", str(tmp_path / "cache"))
    return lambda **settings: LmRegistry(Settings(data_dir=tmp_path / "data", **settings))


def digest(content):
    return hashlib.sha256(content).hexdigest()


async def upload(lms, name, content):
    folder = lms.sweeper.new_workspace()
    lms.sweeper.make_workspace(folder)
    (folder / "upload").write_bytes(content)
    record = LmRecord(sha256=digest(content), unit="word", order=1, ngrams=1)
    return await lms.put(name, record, folder / "upload")


def test_anothers_deletion_is_announced_with_no_request_once_no_gateway_uses_it(start, monkeypatch):
    monkeypatch.setattr("antiphon.stored_lms.registry._REFRESH_SECONDS", 0.01)

    async def main():
        busy, deleting, idle = start(), start(), start()
        await upload(deleting, "going", b"secret")
        await idle.latest("going")
        announced = asyncio.Queue()
        idle.on_removal = announced.put_nowait
        watching = asyncio.create_task(idle.watch())
        with busy.holding(version := await busy.latest("going")):
            await deleting.delete("going")
            for lms in (busy, idle, start()):
                await lms.refresh()
                assert lms.kept().digests == {digest(b"secret")}
            assert (busy.read(digest(b"secret"), 0), announced.qsize()) == (b"secret", 0)
        await busy.removal_ended()
        assert await asyncio.wait_for(announced.get(), 30) == busy.kept()
        assert not busy.kept().digests
        assert not version.path.exists()
        watching.cancel()

    asyncio.run(main())


def test_a_gateway_that_starts_leaves_the_copies_of_anothers_configured_lm(start, tmp_path):
    async def main():
        await upload(start(), "any", b"lm")
        (tmp_path / "fixed").write_bytes(b"fixed")
        running = start(lms={"fixed": LmSpec(tmp_path / "fixed")})
        fetched_dir().mkdir(parents=True)
        (copy := fetched_dir() / digest(b"fixed")).write_bytes(b"fixed")
        await start().remove_copies()
        assert copy.exists()
        running.sweeper.close()
        await start().remove_copies()
        assert not copy.exists()

    asyncio.run(main())


def test_the_owner_is_that_of_earlier_releases_wherever_the_folder_is_mounted(start, tmp_path):
    asyncio.run(upload(start(), "any", b"lm"))
    elsewhere = shutil.copytree(tmp_path / "data", tmp_path / "elsewhere")
    owners = {lms.kept().owner for lms in (start(), LmRegistry(Settings(data_dir=elsewhere)))}
    assert owners == {digest(bytes(tmp_path.resolve() / "data/lms"))[:16]}


def test_a_name_may_not_differ_only_in_case_from_anothers_upload(start):
    one, two = start(), start()
    asyncio.run(upload(one, "Clinic", b"first"))
    with pytest.raises(InvalidRequest, match="only in case"):
        asyncio.run(upload(two, "clinic", b"second"))


def test_a_death_between_the_file_and_its_record_leaves_the_old_version(start, monkeypatch):
    async def main():
        dying, other = start(), start()
        old = await upload(dying, "lm", b"old")
        monkeypatch.setattr(dying.store, "_write", lambda *_: 1 / 0)
        with suppress(ZeroDivisionError):
            await upload(dying, "lm", b"new")
        (other.store.folder / ".lm.json.0123456789ab.partial").write_text('{"vers')
        dying.sweeper.close()
        assert await other.latest("lm") == old
        folder = other.store.folder
        assert [*folder.glob("*.partial"), *folder.glob("[fi]*/*")] == [old.path]

    asyncio.run(main())


def test_a_folder_that_cannot_be_written_still_serves_its_lms(start, monkeypatch):
    def refuse(folder):
        raise OSError(errno.EROFS, "Read-only file system")

    stored = asyncio.run(upload(start(), "lm", b"words"))
    monkeypatch.setattr("antiphon.stored_lms.store.locked_folder", refuse)
    lms = start()
    assert asyncio.run(lms.latest("lm")) == stored
    assert lms.read(stored.ref.digest, 0) == b"words"


def test_an_upload_replaces_a_damaged_record_but_not_one_of_a_later_release(start, tmp_path):
    (folder := tmp_path / "data/lms").mkdir(parents=True)
    (folder / "later.json").write_text('{"version": 3}')
    (folder / "damaged.json").write_text("{}")

    async def main():
        lms = start()
        await upload(lms, "damaged", b"new")
        with pytest.raises(InvalidRequest, match=r"'later' cannot be replaced.*version 3"):
            await upload(lms, "later", b"new")
        assert "upload it again" not in lms.store.unreadable["later"]

    asyncio.run(main())
    assert (folder / "later.json").read_text() == '{"version": 3}'
    assert [path.stem for path in (folder / "files").iterdir()] == ["damaged"]
