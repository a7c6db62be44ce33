import json

import pytest

from antiphon_kernels.compat import BeamSearchDecoderCTC, build_ctcdecoder
from tests.kernels.compat.cases import LABELS, say
from tests.kernels.lm.kenlm_files import binary


def beams(decoder):
    return decoder.decode_beams_batch(None, [say("(c/h)at caf(é/e)")], beam_prune_logp=-99)


@pytest.fixture
def saved(arpa, tmp_path):
    decoder = build_ctcdecoder(LABELS, arpa, ["café", "hat"], 0.7, 0.25, -3.0, False)
    decoder.save_to_dir(tmp_path)
    return decoder


def test_a_saved_decoder_has_pyctcdecodes_files_and_loads_the_same(saved, tmp_path):
    folder = tmp_path / "language_model"
    assert {path.name for path in folder.iterdir()} == {"attrs.json", "unigrams.txt", "words.arpa"}
    parameters = {"alpha": 0.7, "beta": 0.25, "unk_score_offset": -3.0, "score_boundary": False}
    assert json.loads((folder / "attrs.json").read_text()) == parameters
    loaded = BeamSearchDecoderCTC.load_from_dir(tmp_path)
    loaded.save_to_dir(tmp_path)
    assert beams(loaded) == beams(BeamSearchDecoderCTC.load_from_dir(tmp_path)) == beams(saved)
    with pytest.raises(ValueError, match=r"words\.arpa, and may hold only one LM"):
        build_ctcdecoder(LABELS, binary("trie")).save_to_dir(tmp_path)


@pytest.mark.parametrize("lm", [None, binary("probing")])
def test_a_decoder_without_an_lm_or_without_unigrams_loads_the_same(lm, tmp_path):
    decoder = build_ctcdecoder(LABELS, lm)
    decoder.save_to_dir(tmp_path / "new")
    assert beams(BeamSearchDecoderCTC.load_from_dir(tmp_path / "new")) == beams(decoder)


@pytest.mark.parametrize(
    ("written", "named"), [("utf-16", None), ("utf-8-sig", "utf-8"), ("cp850", "cp850")]
)
def test_unigrams_in_another_encoding(saved, tmp_path, written, named):
    (tmp_path / "language_model/unigrams.txt").write_bytes("café\r\nhat\r\n".encode(written))
    assert beams(BeamSearchDecoderCTC.load_from_dir(tmp_path, named)) == beams(saved)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("alphabet.json", None),
        ("alphabet.json", b"[]"),
        ("language_model/attrs.json", b"{"),
        ("language_model/attrs.json", b'{"alpha": 1}'),
        ("language_model/unigrams.txt", None),
        ("language_model/unigrams.txt", b"caf\xe9"),
    ],
)
def test_a_missing_or_damaged_file_is_named(saved, tmp_path, name, content):
    (tmp_path / name).unlink() if content is None else (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=name):
        BeamSearchDecoderCTC.load_from_dir(tmp_path, "utf-8")


def test_a_hub_repository_loads_from_the_hubs_cache(saved, tmp_path):
    repository, commit = tmp_path / "hub" / "models--owner--name", "0" * 40
    saved.save_to_dir(repository / "snapshots" / commit)
    loaded = BeamSearchDecoderCTC.load_from_hf_hub(
        "owner/name", str(tmp_path / "hub"), revision=commit, local_files_only=True
    )
    assert beams(loaded) == beams(saved)
