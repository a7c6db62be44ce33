import json
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from huggingface_hub import constants

from antiphon.config import load_settings
from antiphon.errors import StartupError
from antiphon.stored_lms.registry import LmRegistry
from antiphon.system.lm_sources import find_lm_file, is_local_lm, is_repository
from tests.kernels.lm.kenlm_files import binary
from tests.service.web import web_server

COMMIT = "a" * 40
LM = binary("probing").read_bytes()
FILES = {"language_model/4gram.bin": LM, "language_model/attrs.json": b"{}", "model.bin": b"large"}


@pytest.fixture(autouse=True)
def folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))


@contextmanager
def hub_with(monkeypatch, files):
    """It has the repository some/model."""

    def answer(request):
        if "/some/model" not in request.path:
            return 404, {}, b""
        if "/tree/" in request.path:
            entries = [
                {"type": "file", "path": name, "size": len(data), "oid": f"{len(data):040x}"}
                for name, data in files.items()
            ]
            return 200, {}, json.dumps(entries).encode()
        if request.path.startswith("/api/"):
            names = [{"rfilename": name} for name in files]
            return (
                200,
                {},
                json.dumps({"id": "some/model", "sha": COMMIT, "siblings": names}).encode(),
            )
        data = files[request.path.split("/", 5)[-1]]
        return 200, {"X-Repo-Commit": COMMIT, "ETag": f"{len(data):040x}"}, data

    with web_server(answer) as hub:
        template = hub.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", hub.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        yield hub


def configured(path):
    Path("etc").mkdir(exist_ok=True)
    Path("etc/antiphon.toml").write_text(f'data_dir = "data"\n[lms.theirs]\npath = "{path}"\n')
    return LmRegistry(load_settings(Path("etc/antiphon.toml"))).get("theirs")


def test_only_a_repositorys_lm_folder_is_downloaded_and_only_once(monkeypatch):
    with hub_with(monkeypatch, FILES) as hub:
        assert configured("some/model").path.read_bytes() == LM
        asked = [request.path for request in hub.requests]
        assert find_lm_file(Path("some/model")).read_bytes() == LM
    assert len(hub.requests) == len(asked)
    assert not any(path.endswith("/model.bin") for path in asked)


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("some/model", "the hub repository some/model has no language_model/ folder"),
        ("other/model", "other/model is neither a file nor a folder, and cannot be fetched"),
        (".", "a folder with no language_model/"),
    ],
)
def test_a_source_without_an_lm_is_named(monkeypatch, path, message):
    with (
        hub_with(monkeypatch, {"model.bin": b"large"}),
        pytest.raises(StartupError, match=f"cannot find the LM 'theirs': .*{message}"),
    ):
        configured(path)


def test_a_folder_beside_the_configuration_comes_before_a_repository():
    Path("etc/some/model/language_model").mkdir(parents=True)
    copy = shutil.copy(binary("trie"), "etc/some/model/language_model")
    assert configured("some/model").path == Path(copy).absolute()


def test_a_mistyped_path_is_no_repository_and_a_plain_folder_is_no_lm():
    Path("lms").mkdir()
    assert is_repository("owner/wav2vec2-base.v2")
    for source in ("lms/absent", "absent/4gram.arpa.gz", "a/b/c", "/a/b", "../a", "clinic"):
        assert not is_repository(source), source
    assert not any(map(is_local_lm, ("lms", "x" * 5000, "a\0")))
