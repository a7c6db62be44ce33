import asyncio
import base64
import json
import time
from urllib.parse import parse_qs, urlsplit

import pytest

from antiphon.chat.plugins.loading import load_plugins
from antiphon.chat.plugins.plugin import run_call
from antiphon.chat.types import ChatSpec, ToolCall
from antiphon.errors import StartupError
from tests.service.web import web_server


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("SERPER_API_KEY", "a key for tests")


def search(api, reply, status=200, path="", seconds=10, user="", query="Zürich & lake"):
    body = json.dumps(reply).encode() if isinstance(reply, dict | list) else reply
    with web_server(lambda _: (status, {}, body)) as server:
        spec = ChatSpec(
            plugins=("search",),
            search_api=api,
            search_url=f"http://{user}{server.host}{path}",
            plugin_seconds=seconds,
        )
        call = ToolCall("id", "search", json.dumps({"query": query}))
        step = asyncio.run(run_call(call, load_plugins(spec).plugins, seconds))
    return step.result, server.requests[0]


@pytest.mark.parametrize("path", ["?language=de", "/?language=de", "/search?language=de"])
def test_searxng_gives_answers_a_box_and_the_top_results(path):
    results = [{"title": f"T{n}", "content": "Two\nlines", "url": f"u{n}"} for n in range(20)]
    box = {"infobox": "Zürich", "content": "A city."}
    reply = {"results": results, "answers": ["Old", {"answer": "New"}], "infoboxes": [box]}
    text, request = search("searxng", reply, path=path)
    assert text == (
        "<1> Old\n<2> New\n<3> Zürich: A city.\n<4> T0: Two lines (u0)\n<5> T1: Two lines (u1)"
    )
    url = urlsplit(request.path)
    query = {"language": ["de"], "q": ["Zürich & lake"], "format": ["json"]}
    assert (request.command, url.path, parse_qs(url.query)) == ("GET", "/search", query)
    assert "X-API-KEY" not in request.headers


def test_serper_gives_its_answer_box_its_graph_and_the_top_results():
    reply = {
        "answerBox": {"title": "Depth", "answer": "136 m"},
        "knowledgeGraph": {"title": "Lake", "attributes": {"Area": "88 km²"}},
        "organic": [{"title": "T", "snippet": "S", "link": "u", "position": 1}, {"title": "Bare"}],
    }
    text, request = search("serper", reply)
    assert text == "<1> Depth: 136 m\n<2> Lake: Area 88 km²\n<3> T: S (u)\n<4> Bare"
    assert (request.command, json.loads(request.body)) == ("POST", {"q": "Zürich & lake"})
    assert request.headers["X-API-KEY"] == "a key for tests"


@pytest.mark.parametrize(
    ("api", "status", "reply", "cause"),
    [
        ("searxng", 200, {"results": []}, "No results."),
        ("searxng", 200, {"results": [], "unresponsive_engines": [["a", "timeout"]]}, "a: timeout"),
        ("searxng", 403, b"<html>", "add json to search.formats"),
        ("searxng", 400, {"error": "No query"}, "400: No query"),
        ("searxng", 200, b"<html>", "not JSON"),
        ("searxng", 200, [1], "unknown form"),
        ("searxng", 200, [bytes(1 << 20).hex()] * 3, "too long"),
        ("serper", 200, {"organic": []}, "No results."),
        ("serper", 403, {"message": "Unauthorized.", "statusCode": 403}, "check SERPER_API_KEY"),
        ("serper", 400, {"message": "Not enough credits"}, "400: Not enough credits"),
        ("serper", 502, b"", "502: Bad Gateway"),
    ],
)
def test_a_failure_is_a_result_that_names_the_cause(api, status, reply, cause):
    assert cause in search(api, reply, status)[0]


@pytest.mark.parametrize("api", ["searxng", "serper"])
def test_a_password_in_the_url_is_sent_and_never_shown(api):
    text, request = search(api, b"", 401, path="/a b/é", user="me:s3cr%2Ft@x@")
    assert base64.b64decode(request.headers["Authorization"].split()[1]) == b"me:s3cr/t@x"
    assert request.path.startswith("/a%20b/%C3%A9/search")
    assert "401" in text and "s3cr" not in text


@pytest.mark.parametrize("password", ["s3cr/t", "s3cr#t", "s3cr?t", "123/s3cr", "[s3cr"])
def test_a_url_that_its_password_breaks_stops_the_start_without_showing_it(password):
    spec = ChatSpec(plugins=("search",), search_url=f"http://me:{password}@127.0.0.1:1")
    with pytest.raises(StartupError, match="%2F") as refusal:
        load_plugins(spec)
    assert "s3cr" not in str(refusal.value)


def test_searxng_is_given_no_commands():
    _, request = search("searxng", {"results": []}, query="<3 years\t:fr !wp !!g !! a:b yes!")
    assert parse_qs(urlsplit(request.path).query)["q"] == ["< 3 years : fr ! wp ! ! g ! ! a:b yes!"]


def test_a_reply_that_never_ends_is_given_up():
    def drip():
        while True:
            yield b" "
            time.sleep(0.05)

    assert search("searxng", drip(), seconds=0.5)[0].startswith("Error: ")


def test_missing_settings_stop_the_start(monkeypatch):
    monkeypatch.delenv("SERPER_API_KEY")
    for api, advice in (("searxng", "--search-url"), ("serper", "SERPER_API_KEY")):
        with pytest.raises(StartupError, match=advice):
            load_plugins(ChatSpec(plugins=("search",), search_api=api))
