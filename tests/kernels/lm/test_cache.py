import pytest

from antiphon_kernels import NGramLM, Vocabulary
from antiphon_kernels.disk_cache import FOLDER_BYTES
from antiphon_kernels.lm.formats import detection
from tests.kernels.lm.plain import ARPA, as_arpa, random_model, walk


@pytest.fixture
def parses(own_cache, monkeypatch):
    calls, read_arpa = [], detection.read_arpa
    monkeypatch.setattr(detection, "read_arpa", lambda file: calls.append(file) or read_arpa(file))
    return calls


@pytest.mark.parametrize("padding", [0, 1 << 20])
def test_a_file_is_parsed_once_until_it_changes(write, own_cache, parses, padding):
    path = write(ARPA + "\n" * padding)
    first, again = (walk(NGramLM.load(path), ["the"])[0] for _ in range(2))
    assert (len(parses), again) == (1, first)
    path.write_text(ARPA.replace("-0.3", "-0.6") + "\n" * padding)
    assert walk(NGramLM.load(path), ["the"])[0] == pytest.approx(2 * first)
    assert len(list(own_cache.iterdir())) == 1


def test_each_vocabulary_has_its_own_entry(write, parses):
    path = write(as_arpa(random_model(0, 2, list("ab|")), 2))
    for tokens in ("_ab|", "_|ba", "_ab|"):
        assert NGramLM.load(path, Vocabulary(tokens)).words == tuple(tokens)
    assert len(parses) == 2


def test_a_damaged_entry_is_made_again(write, own_cache, parses):
    path = write(ARPA)
    NGramLM.load(path)
    [entry] = own_cache.iterdir()
    entry.write_bytes(entry.read_bytes()[:-1] + b"!")
    assert [NGramLM.load(path).order for _ in range(2)] == [3, 3]
    assert len(parses) == 2


def test_entries_of_deleted_files_are_removed(write, own_cache):
    old = write(ARPA)
    NGramLM.load(old)
    old.unlink()
    NGramLM.load(write(ARPA))
    assert len(list(own_cache.iterdir())) == 1


def test_a_cache_that_cannot_be_written_only_warns(write, monkeypatch, caplog):
    monkeypatch.setenv("ANTIPHON_CACHE_DIR", str(write("a file, not a folder")))
    assert NGramLM.load(write(ARPA)).order == 3
    assert "could not be cached" in caplog.text


def test_an_lm_that_is_deleted_while_it_compiles_leaves_no_entry(write, own_cache, monkeypatch):
    path, read_arpa = write(ARPA), detection.read_arpa
    monkeypatch.setattr(detection, "read_arpa", lambda file: (read_arpa(file), path.unlink())[0])
    assert NGramLM.load(path).order == 3
    assert not list(own_cache.iterdir())


def test_the_cache_is_bounded_in_bytes(write, own_cache, monkeypatch):
    NGramLM.load(write(ARPA))
    [entry] = own_cache.iterdir()
    monkeypatch.setitem(FOLDER_BYTES, "compiled-lms", 2 * entry.stat().st_size)
    for _ in range(3):
        NGramLM.load(write(ARPA))
    assert len(list(own_cache.iterdir())) == 2
