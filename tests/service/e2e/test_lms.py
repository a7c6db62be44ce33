"""LMs that are uploaded while the service runs."""

import gzip
import secrets
from pathlib import Path

import pytest

from antiphon.clips import JARGON
from antiphon_client import ApiError
from antiphon_kernels.files import cache_dir
from tests.kernels.lm.kenlm_files import binary
from tests.service.running import wait_for

NOTES = (
    "The pharmacist prescribed metoprolol. We scheduled an echocardiogram for her irregular "
    "heartbeat.\nMetoprolol was prescribed, and an echocardiogram is scheduled on Wednesday.\n"
)
ARPA = (
    "\\data\\\nngram 1=5\n\n\\1-grams:\n"
    "-1\t<unk>\n-99\t<s>\n-1\t</s>\n-1\tmetoprolol\n-1\tpharmacist\n\n\\end\\\n"
)


def test_an_lm_built_from_a_few_sentences_teaches_their_words(client):
    assert "heart beat" in client.transcribe(JARGON.path, lm="none").text
    stored = client.put_lm("clinic", NOTES.encode())
    assert (stored.source, stored.unit) == ("upload", "word")
    assert "heartbeat" in client.transcribe(JARGON.path, lm="clinic").text


def test_a_failed_upload_names_the_line_and_leaves_the_old_model(client):
    old = client.put_lm("kept", gzip.compress(ARPA.encode()), weight=0.3)
    assert (old.order, old.ngrams, old.weight) == (1, 5, 0.3)
    with pytest.raises(ApiError, match="kept, line 8") as failure:
        client.put_lm("kept", ARPA.replace("-1\tmetoprolol", "often\tmetoprolol").encode())
    assert failure.value.status == 400
    assert old in client.lms()
    assert client.transcribe(JARGON.path, lm="kept").text


def test_both_forms_of_a_kenlm_binary_are_uploaded_and_give_one_transcript(client):
    for form in ("probing", "trie"):
        stored = client.put_lm(form, binary(form))
        assert (stored.unit, stored.order) == ("word", 4)
    probing, trie, none = (
        client.transcribe(JARGON.path, lm=lm, lm_weight=3).text
        for lm in ("probing", "trie", "none")
    )
    assert probing == trie != none
    with pytest.raises(ApiError, match=r"probing binary.*cannot be a base"):
        client.put_lm("mixed", NOTES.encode(), base="probing")
    with pytest.raises(ApiError, match="cut: the KenLM binary is damaged") as failure:
        client.put_lm("cut", binary("probing").read_bytes()[:2000])
    assert failure.value.status == 400


def test_a_deleted_lm_is_gone_from_disk_and_from_the_workers_memory(service, client):
    word = f"zorblax{secrets.token_hex(4).translate(str.maketrans('0123456789', 'ghijklmnop'))}"
    (worker,) = [replica["ranks"][0]["pid"] for replica in service.replicas("english")]

    def copies():
        cached = [*cache_dir().glob("fetched/*"), *cache_dir().glob("compiled-lms/*")]
        small = (path for path in (*cached, *service.folder.rglob("*")) if is_small_file(path))
        return {str(path) for path in small if word.encode() in path.read_bytes().lower()}

    client.put_lm("private", ARPA.replace("pharmacist", word).encode())
    client.transcribe(JARGON.path, lm="private", keywords=["metoprolol"])
    files, maps = copies(), Path(f"/proc/{worker}/maps")
    assert {Path(file).parent.name for file in files} == {"files", "fetched", "compiled-lms"}
    assert any(file in maps.read_text() for file in files)
    client.delete_lm("private")
    assert not copies()
    wait_for(lambda: not any(file in maps.read_text() for file in files), 10)


def is_small_file(path):
    return path.is_file() and path.stat().st_size < 100_000
