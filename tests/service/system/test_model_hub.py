import os
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from huggingface_hub import constants

from antiphon.chat.model_files.repository import ModelRepo
from antiphon.chat.sampling import ModelDefaults
from antiphon.errors import StartupError
from antiphon.system.model_hub import use_cache_if_offline
from tests.service.web import web_server


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path):
    """It holds the config.json of some/model."""
    for name, text in (("refs/main", "abc"), ("snapshots/abc/config.json", "{}")):
        path = tmp_path / "models--some--model" / name
        path.parent.mkdir(parents=True)
        path.write_text(text)
    monkeypatch.setenv("HF_HUB_OFFLINE", "0")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))


@contextmanager
def hub_that_answers(monkeypatch, status, headers=()):
    monkeypatch.setattr("huggingface_hub.utils._http.time", SimpleNamespace(sleep=lambda _: None))
    with web_server(lambda _: (status, dict(headers), b"")) as hub:
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", hub.url + "/{filename}")
        yield


def no_http(request):
    return 200, {"Content-Length": "no number"}, b""


@pytest.mark.parametrize(
    ("model", "answer", "offline"),
    [
        ("some/model", no_http, True),
        ("some/model", lambda _: (404, {}, b""), False),
        ("some/model", lambda _: (503, {}, b""), True),
        ("not/downloaded", no_http, False),
        ("/a/model/folder", no_http, False),
    ],
)
def test_only_a_hub_that_is_down_and_a_cached_model_mean_offline(
    monkeypatch, model, answer, offline
):
    with web_server(answer) as hub:
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", hub.url + "/{filename}")
        use_cache_if_offline(model)
    assert len(hub.requests) == (model == "some/model")
    assert (constants.HF_HUB_OFFLINE, os.environ["HF_HUB_OFFLINE"]) == (offline, str(int(offline)))


@pytest.mark.parametrize("status", [429, 500, 503])
def test_an_outage_is_not_taken_for_a_missing_file(monkeypatch, status):
    with (
        hub_that_answers(monkeypatch, status),
        pytest.raises(StartupError, match=f"generation_config.json .* cannot be fetched.*{status}"),
    ):
        ModelDefaults.load("some/model")


@pytest.mark.parametrize("headers", [{"X-Error-Code": "EntryNotFound"}, {}], ids=["hub", "mirror"])
def test_a_file_that_the_hub_lacks_is_missing(monkeypatch, caplog, headers):
    with hub_that_answers(monkeypatch, 404, headers):
        assert ModelDefaults.load("some/model") == ModelDefaults()
        with pytest.raises(StartupError, match="some/model has no vocab"):
            ModelRepo("some/model").require("vocab.json")
    assert "not in the cache" not in caplog.text


@pytest.mark.parametrize("offline", [True, False], ids=["offline", "gated"])
def test_with_only_the_cache_a_file_that_it_lacks_is_named_as_such(monkeypatch, caplog, offline):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", offline)
    with hub_that_answers(monkeypatch, 401, {"X-Error-Code": "GatedRepo"}):
        assert ModelDefaults.load("some/model") == ModelDefaults()
        with pytest.raises(StartupError, match="of some/model is not in the cache"):
            ModelRepo("some/model").require("model.safetensors")
    assert "generation_config.json of some/model is not in the cache" in caplog.text
