"""Stored keyword lists: their routes, and what a worker is then told."""

import json

import pytest

from antiphon.speech import messages as m
from antiphon_client import AccessDenied, ApiError, Client, NotFound
from tests.client.twins import BlockingTwin
from tests.service.gateway.media import sndfile, tone
from tests.service.scripted import ScriptedWorker, start_gateway

AUDIO = sndfile(tone(1))


async def silent(job, inputs):
    async for _ in inputs:
        pass
    yield m.FileSummary()


def weights_sent(client, worker, **options):
    client.transcribe(AUDIO, model=worker.info.name, **options)
    return worker.jobs[-1].options.keyword_weights


@pytest.fixture(params=[Client, BlockingTwin])
def client(gateway, request):
    with request.param(gateway.url) as client:
        yield client


def test_a_list_keeps_its_spelling_and_weights_until_it_is_deleted(client):
    terms = {"TeamViewer": 1, "東京": 2.5, "<b>x</b>": -1}
    assert client.put_keyword_list("names", terms).keyword_weights == terms
    assert list(client.keyword_list("names").keyword_weights.items()) == list(terms.items())
    assert "names" in client.keyword_lists()
    with pytest.raises(NotFound, match="Did you mean `names`"):
        client.keyword_list("name")
    client.delete_keyword_list("names")
    assert "names" not in client.keyword_lists()
    with pytest.raises(NotFound):
        client.delete_keyword_list("names")


def test_it_is_added_to_a_requests_own_and_a_change_reaches_the_next(gateway, client):
    with ScriptedWorker(gateway, "listed", "speech", silent) as worker:
        client.put_keyword_list("full", [f"term{n}" for n in range(49)] + ["APAC"])
        sent = weights_sent(
            client, worker, keyword_list="full", keyword_weights={"APAC": 3, "own": 1}
        )
        assert (len(sent), sent["APAC"]) == (51, 3)
        for term in ("aaa", "bbb", "ccc"):
            client.put_keyword_list("full", [term])
            assert weights_sent(client, worker, keyword_list="full") == {term: 1}
        assert weights_sent(client, worker) == {}
        with pytest.raises(NotFound) as caught:
            weights_sent(client, worker, keyword_list="absent")
        assert caught.value.param == "keyword_list"


def test_a_models_default_list_is_used_unless_refused_and_cannot_be_deleted(gateway, client):
    client.put_keyword_list("house", ["Risdon"])
    with ScriptedWorker(gateway, "usual", "speech", silent, default_keyword_list="house") as worker:
        assert weights_sent(client, worker) == {"Risdon": 1}
        assert weights_sent(client, worker, keyword_list="none") == {}
        with pytest.raises(ApiError, match="default keyword list of the model 'usual'"):
            client.delete_keyword_list("house")
        client.put_keyword_list("house", [])
        assert weights_sent(client, worker) == {}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_spreadsheets_export_can_be_uploaded_as_it_is(gateway, encoding):
    content = "Keyword;Weight\r\nMüller;2\r\n\r\nAPAC;\r\n".encode(encoding)
    stored = gateway.http.put("/v1/keywords/sheet", content=content).json()
    assert stored["keyword_weights"] == {"Müller": 2, "APAC": 1}


@pytest.mark.parametrize(
    ("name", "body", "cause"),
    [
        ("kept", {"json": {"keywords": [f"t{n}" for n in range(51)]}}, "limits.keywords"),
        ("kept", {"json": {"keywords": ["x" * 21]}}, "limits.keyword_length"),
        ("kept", {"json": {"keyword_weights": {"a": "much"}}}, "keyword_weights.a"),
        ("kept", {"json": {"terms": ["a"]}}, "terms"),
        ("kept", {"content": b""}, "lists no keywords"),
        ("kept", {"content": b"PK\x03\x04\0\0"}, "not text"),
        ("kept", {"files": {"file": b"a"}}, "curl -T"),
        ("none", {"content": b"a"}, "name"),
        (".hidden", {"content": b"a"}, "name"),
    ],
)
def test_a_bad_upload_names_its_cause_and_leaves_the_old_list(gateway, name, body, cause):
    gateway.http.put("/v1/keywords/kept", content=b"old").raise_for_status()
    response = gateway.http.put(f"/v1/keywords/{name}", **body)
    assert response.status_code == 400
    assert cause in response.json()["error"]["message"]
    assert gateway.http.get("/v1/keywords/kept").json()["keyword_weights"] == {"old": 1}


def test_a_list_outlasts_its_gateway_and_only_the_admin_changes_it(tmp_path):
    (folder := tmp_path / "data" / "keywords").mkdir(parents=True)
    (folder / "old.json").write_text('{"version": 1, "keywords": {"Okafor": 2}}')
    (folder / "later.json").write_text('{"version": 2, "terms": []}')
    with start_gateway('api_key = "user"\nadmin_key = "boss"', folder=tmp_path) as server:
        with Client(server.url, api_key="user") as user:
            assert user.keyword_list("old").keyword_weights == {"Okafor": 2}
            with pytest.raises(ApiError, match="version 2"):
                user.keyword_list("later")
            with pytest.raises(AccessDenied, match="keyword lists needs the admin key"):
                user.delete_keyword_list("old")
        with Client(server.url, api_key="user", admin_key="boss") as admin:
            admin.put_keyword_list("new", "Risdon")
    assert json.loads((folder / "new.json").read_text()) == {
        "version": 1,
        "keywords": {"Risdon": 1},
    }
