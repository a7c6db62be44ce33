"""Keyword lists and adapters, when another process changes their folder."""

import os
from tempfile import TemporaryFile

import pytest

from antiphon.errors import InvalidRequest, TooLarge
from antiphon.stored_adapters import AdapterStore
from antiphon.stored_keywords import KeywordStore
from antiphon.system.folder_lock import locked_folder


def test_a_list_is_read_anew_though_its_inode_time_and_size_are_the_same(tmp_path):
    store, file = KeywordStore(tmp_path), tmp_path / "keywords/terms.json"
    store.put("terms", {"old": 1.0})
    assert store.get("terms") == {"old": 1.0}
    before = file.stat()
    file.write_text(file.read_text().replace("old", "new"))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert store.get("terms") == {"new": 1.0}


@pytest.mark.parametrize(
    ("name", "error", "cause"),
    [("first", InvalidRequest, "loaded already"), ("second", TooLarge, "adapter_bytes")],
)
def test_an_adapter_cannot_take_the_name_or_room_that_went_while_it_was_checked(
    tmp_path, name, error, cause
):
    (tmp_path / "lora").mkdir()
    for member in ("adapter_config.json", "adapter_model.safetensors"):
        (tmp_path / "lora" / member).write_bytes(bytes(5000))
    one, two = AdapterStore(tmp_path, 15_000), AdapterStore(tmp_path, 15_000)
    with TemporaryFile() as quick, TemporaryFile() as slow:
        late = two.pack(name, "loser", tmp_path, "lora", slow)
        one.put(one.pack("first", "winner", tmp_path, "lora", quick), in_place=False)
        with pytest.raises(error, match=cause):
            two.put(late, in_place=False)
    assert two.models() == {"first": "winner"}


def test_an_unfinished_file_goes_only_once_its_writer_has(tmp_path):
    unfinished = tmp_path / "keywords/.other.json.0123456789ab.partial"
    with locked_folder(unfinished.parent):
        unfinished.write_text("{")
        with pytest.raises(OSError, match="has kept"), locked_folder(unfinished.parent, 0):
            pass
        assert unfinished.exists()
    KeywordStore(tmp_path).put("terms", {})
    assert not unfinished.exists()
