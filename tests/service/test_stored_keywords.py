import pytest

from antiphon.errors import InvalidRequest
from antiphon.stored_keywords import KeywordStore


def test_a_damaged_list_can_be_changed_but_not_one_of_a_later_release(tmp_path):
    store, file = KeywordStore(tmp_path), tmp_path / "keywords/terms.json"
    file.parent.mkdir()
    file.write_text('{"version": 2}')
    for change in (lambda name: store.put(name, {"Okafor": 1}), store.delete):
        with pytest.raises(InvalidRequest, match=r"'terms' cannot be .*version 2"):
            change("terms")
    assert file.read_text() == '{"version": 2}'
    file.write_text('{"vers')
    store.put("terms", {"Okafor": 1})
    assert store.get("terms") == {"Okafor": 1}
