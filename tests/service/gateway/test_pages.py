"""How the playground's files are served. tests/browser has what they do."""

import re
from urllib.parse import urljoin

import pytest

from antiphon.clips import MEDICINES
from tests.service.scripted import ScriptedWorker

# A page's links to its files, a module's imports, and the audio worklet.
REFERENCE = re.compile(r'(?:src="|href="|^import .* from "|new URL\(")([^"#]+\.\w+)"', re.MULTILINE)


def test_every_file_that_the_pages_name_is_served_under_a_relative_url(gateway):
    waiting, seen = ["/", "/docs"], {"/openapi.json"}  # which is a route, not a file
    while waiting:
        seen.add(path := waiting.pop())
        response = gateway.http.get(path)
        assert response.status_code == 200, path
        assert response.headers["content-security-policy"].startswith("default-src 'none';")
        assert "unsafe" not in response.headers["content-security-policy"]
        if path.endswith(".js"):
            assert response.headers["content-type"].startswith("text/javascript")
        names = [] if "/swagger/" in path else REFERENCE.findall(response.text)
        assert [name for name in names if name.startswith("/") or ":" in name] == []
        waiting += {urljoin(path, name) for name in names} - seen
    assert {"/assets/scripts/audio/capture.js", "/assets/swagger/swagger-ui-bundle.js"} < seen


def test_the_samples_are_the_bundled_clips(gateway):
    first, *others = gateway.http.get("/assets/samples.json").json()
    assert gateway.http.get(first["url"]).content == MEDICINES.path.read_bytes()
    assert "apixaban" in first["keywords"]
    assert [gateway.http.head(sample["url"]).status_code for sample in others] == [200, 200]


def test_an_example_that_cannot_work_as_it_stands_says_what_it_needs(gateway):
    paths = gateway.http.get("/openapi.json").json()["paths"]
    for action in ("load", "unload"):
        operation = paths[f"/v1/{action}_lora_adapter"]["post"]
        assert "The example needs" in operation["description"]


def test_a_file_that_has_not_changed_is_not_sent_again(gateway):
    first = gateway.http.get("/assets/scripts/main.js")
    assert first.headers["cache-control"] == "no-cache"
    again = gateway.http.get(first.url, headers={"If-None-Match": first.headers["etag"]})
    assert (again.status_code, again.content) == (304, b"")


@pytest.mark.parametrize("name", ["clips/__init__.py", "%2e%2e/errors.py", "scripts", "index.html"])
def test_nothing_else_in_the_package_is_served(gateway, name):
    response = gateway.http.get(f"/assets/{name}")
    assert response.status_code == 404
    assert "there is no route" in response.json()["error"]["message"]


def test_a_model_says_what_the_playground_can_offer_with_it(gateway):
    with (
        ScriptedWorker(gateway, "sighted", "chat", None, images=True),
        ScriptedWorker(gateway, "listener", "speech", None, default_lm="en-us"),
    ):
        models = [gateway.http.get(f"/v1/models/{name}").json() for name in ("sighted", "listener")]
    assert [(m["images"], m["default_lm"]) for m in models] == [(True, None), (False, "en-us")]
