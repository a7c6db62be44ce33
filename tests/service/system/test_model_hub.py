import os

import pytest
from huggingface_hub import constants

from antiphon.system.model_hub import use_cache_if_offline
from tests.service.web import web_server


def no_http(request):
    return 200, {"Content-Length": "no number"}, b""


@pytest.mark.parametrize(
    ("model", "answer", "offline"),
    [
        ("some/model", no_http, True),
        ("some/model", lambda _: (404, {}, b""), False),
        ("not/downloaded", no_http, False),
        ("/a/model/folder", no_http, False),
    ],
)
def test_only_a_silent_hub_and_a_cached_model_mean_offline(
    monkeypatch, tmp_path, model, answer, offline
):
    cached = tmp_path / "models--some--model"
    for name in ("refs/main", "snapshots/abc/config.json"):
        (cached / name).parent.mkdir(parents=True)
        (cached / name).write_text("abc")
    monkeypatch.setenv("HF_HUB_OFFLINE", "0")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    with web_server(answer) as hub:
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", hub.url + "/{filename}")
        use_cache_if_offline(model)
    assert len(hub.requests) == (model == "some/model")
    assert (constants.HF_HUB_OFFLINE, os.environ["HF_HUB_OFFLINE"]) == (offline, str(int(offline)))
