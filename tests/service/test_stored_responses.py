import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from antiphon import stored_responses
from antiphon.errors import TooLarge, Unavailable
from antiphon.stored_responses import ResponseStore

BLOCK = b"x" * 4096
ROOM = 20 * len(BLOCK)


def name(number):
    return f"resp_{number:032x}"


def store_in(folder):
    return ResponseStore(folder, ROOM, seconds=1000)


def files(folder, owner="*"):
    return sorted(folder.glob(f"responses/v1/{owner}/*"))


def age(path, seconds):
    os.utime(path, (time.time() - seconds,) * 2)


def test_a_full_store_drops_the_oldest_of_whoever_holds_most(tmp_path):
    store = store_in(tmp_path)
    for number in range(50):
        owner = "ann" if number < 5 else "bob"
        assert store.put(owner, name(number), BLOCK) <= ROOM
        age(files(tmp_path, owner)[-1], 100 - number)
    kept = [int(path.stem[5:], 16) for path in files(tmp_path)]
    assert kept == [*range(5), *range(kept[5], 50)]
    assert 18 <= len(kept) <= 20
    with pytest.raises(TooLarge, match="stored_response_bytes"):
        store.put("ann", name(99), BLOCK * 6)


def test_a_response_expires_and_a_later_write_removes_it(tmp_path):
    store = store_in(tmp_path)
    store.put("ann", name(1), b"old")
    assert (store.get("ann", name(1)), store.get("bob", name(1))) == (b"old", None)
    age(files(tmp_path)[0], 1001)
    assert (store.get("ann", name(1)), store.delete("ann", name(1))) == (None, False)
    ResponseStore(tmp_path, ROOM, seconds=1e-6).put("bob", name(2), b"new")
    assert [path.stem for path in files(tmp_path)] == [name(2)]


def test_racing_writers_keep_the_bound_and_readers_see_whole_files(tmp_path):
    def work(number):
        store = store_in(tmp_path)
        store.put(f"key{number % 3}", name(number), BLOCK)
        return store.get(f"key{(number - 9) % 3}", name(number - 9))

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(work, range(60))) == {BLOCK, None}
    assert 18 <= len(files(tmp_path)) <= 20


def test_what_a_dying_writer_leaves_is_counted_and_then_cleared(tmp_path, monkeypatch):
    store, write = store_in(tmp_path), stored_responses.atomic_write

    def dies_at_a_response(path):
        if path.name != "usage.json":
            path.with_name(f".{path.name}.0123456789ab.partial").write_bytes(BLOCK[:100])
            raise OSError(28, "No space left on device")
        return write(path)

    with monkeypatch.context() as patch:
        patch.setattr(stored_responses, "atomic_write", dies_at_a_response)
        for number in range(20):
            with pytest.raises(Unavailable, match="No space left"):
                store.put("ann", name(number), BLOCK)
    assert store.get("ann", name(0)) is None
    assert store.put("ann", name(20), BLOCK) == len(BLOCK)
    assert [path.stem for path in files(tmp_path)] == [name(20)]
    (tmp_path / "responses/v1/usage.json").write_text("{")
    assert store.put("ann", name(21), BLOCK) == 2 * len(BLOCK)
