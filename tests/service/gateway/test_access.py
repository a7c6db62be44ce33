"""Keys, origins and rates, and what the logs and metrics show of it all."""

import json
import re

import pytest
from prometheus_client.parser import text_string_to_metric_families
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from antiphon.config import Settings
from antiphon.errors import Overloaded, StartupError
from antiphon.gateway.http.access import RateLimit
from antiphon.gateway.server import GatewayServer
from antiphon_client import ApiError, Client
from tests.service.gateway.chat_scripts import QUESTION, says
from tests.service.running import wait_for
from tests.service.scripted import ScriptedWorker, start_gateway

CONFIG = """
api_key = ["key-for-status", "key-of-ann", "key-of-ben", "key-of-cy", "key-in/base64=="]
admin_key = "key-of-admin"
log_format = "json"

[http]
allowed_origins = ["https://App.example/"]

[limits]
requests_per_minute = 5
"""


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


@pytest.fixture(scope="module")
def guarded():
    with start_gateway(CONFIG) as server:
        server.http.headers.update(bearer("key-for-status"))
        with ScriptedWorker(server, "greeter", "chat", says("a private answer")):
            yield server
        assert "key-" not in server.log
        assert "private" not in server.log


def test_every_route_but_the_probes_needs_a_key(guarded):
    paths = guarded.http.get("/openapi.json").json()["paths"]
    assert len(paths) >= 10
    for path, methods in paths.items():
        for method in methods:
            response = guarded.http.request(method, path, headers=bearer("key-of-an"))
            assert response.status_code == (200 if path in ("/health", "/ready") else 401), path


@pytest.mark.parametrize("path", ["/v1/chat/ws", "/v1/realtime"])
def test_a_socket_needs_a_key(guarded, path):
    with pytest.raises(InvalidStatus, match="401"):
        connect(guarded.socket_url + path, subprotocols=["openai-insecure-api-key.x"], proxy=None)


def test_the_pages_need_no_key_and_open_nothing_else(guarded):
    def status(path):
        return guarded.http.get(path, headers=bearer("key-of-an")).status_code

    assert {status(path) for path in ("/", "/docs", "/assets/scripts/main.js")} == {200}
    assert (status("/assets/%2e%2e/v1/models"), status("/docs/more")) == (404, 401)


@pytest.mark.parametrize("key", ["key-of-ann", "key-in%2Fbase64%3D%3D"])
def test_a_browser_offers_its_key_as_a_subprotocol(guarded, key):
    offered = [f"openai-insecure-api-key.{key}", "realtime"]
    with connect(f"{guarded.socket_url}/v1/chat/ws", subprotocols=offered, proxy=None) as socket:
        assert socket.subprotocol == "realtime"


def test_only_the_admin_key_changes_lms(guarded):
    with pytest.raises(ApiError, match="admin key") as refusal:
        Client(guarded.url, api_key="key-of-ann").delete_lm("absent")
    assert refusal.value.status == 403
    with pytest.raises(ApiError, match="no LM named"):
        Client(guarded.url, admin_key="key-of-admin").delete_lm("absent")


def test_each_key_has_a_rate_of_its_own_on_routes_and_sockets(guarded):
    def ask(key):
        return guarded.http.post("/v1/chat/completions", json=QUESTION, headers=bearer(key))

    assert [ask("key-of-ben").status_code for _ in range(6)] == [200] * 5 + [429]
    assert 1 <= int(ask("key-of-ben").headers["retry-after"]) <= 12
    assert ask("key-of-cy").status_code == 200
    url = f"{guarded.socket_url}/v1/chat/ws"
    with connect(url, additional_headers=bearer("key-of-cy"), proxy=None) as socket:
        for name in "abcd":
            socket.send(json.dumps({"type": "request", "id": name, "body": QUESTION}))
        events = (json.loads(socket.recv(30)) for _ in range(100))
        refused = next(event for event in events if event["type"] == "error")
    assert (refused["id"], refused["error"]["code"]) == ("d", "rate_limit_exceeded")


def test_a_spent_rate_comes_back_evenly():
    rate = RateLimit(2)
    rate.spend("a", now=0), rate.spend("a", now=0)
    with pytest.raises(Overloaded) as refusal:
        rate.spend("a", now=10)
    assert refusal.value.retry_after == 20
    rate.spend("a", now=30)


def test_a_configured_origin_passes_its_preflight_and_others_do_not(guarded):
    def preflight(origin):
        headers = {"Origin": origin, "Access-Control-Request-Method": "POST", "Authorization": ""}
        return guarded.http.options("/v1/chat/completions", headers=headers)

    assert preflight("https://app.example").headers["access-control-allow-origin"]
    assert preflight("https://other.example").status_code == 400
    assert guarded.http.get("/v1/models", headers={"Origin": "https://app.example"}).is_success


def test_with_no_key_foreign_pages_are_still_refused(gateway):
    def status(**headers):
        return gateway.http.post("/v1/audio/transcriptions", headers=headers).status_code

    assert status(origin=gateway.url) == status() == 400
    assert status(origin="https://other.example") == status(origin="null") == 403
    assert status(origin="http://rebound.example", host="rebound.example") == 403
    with pytest.raises(InvalidStatus, match="403"):
        connect(f"{gateway.socket_url}/v1/chat/ws", origin="https://other.example", proxy=None)


def test_serving_beyond_loopback_needs_a_key_or_a_flag(tmp_path):
    with pytest.raises(StartupError, match="--allow-unauthenticated"):
        GatewayServer(
            Settings(http={"host": "0.0.0.0", "port": 0}, data_dir=tmp_path), supervise=False
        )


def test_a_request_is_logged_as_json_under_its_id_and_counted(guarded):
    body = {"messages": [{"role": "user", "content": "a private question"}]}
    headers = bearer("key-of-admin") | {"X-Request-ID": "trace-7"}
    response = guarded.http.post("/v1/chat/completions?private", json=body, headers=headers)
    assert response.headers["x-request-id"] == "trace-7"
    wait_for(lambda: "trace-7" in guarded.log)
    lines = [json.loads(line) for line in guarded.log.splitlines()]
    (line,) = [line for line in lines if line.get("request_id") == "trace-7"]
    assert (line["route"], line["status"]) == ("/v1/chat/completions", 200)
    odd = guarded.http.get("/health", headers={"X-Request-ID": 'a" b'})
    assert odd.headers["x-request-id"].isalnum()

    families = text_string_to_metric_families(guarded.http.get("/metrics").text)
    samples = {
        s.name: s.value for f in families for s in f.samples if s.labels == {"model": "greeter"}
    }
    assert samples["antiphon_replicas"] == 1
    # Before any failure, so that a rate shows the first.
    text = guarded.http.get("/metrics").text
    assert 'antiphon_errors_total{status="500"} 0' in text
    assert 'antiphon_requests_total{route="/v1/audio/transcriptions",status="500"} 0' in text
    assert 'antiphon_model_loads_total{model="greeter",outcome="failed"} 0' in text
    assert samples["antiphon_generated_tokens_total"] >= 1
    assert samples["antiphon_time_to_first_token_seconds_count"] >= 1


def test_the_log_says_what_was_refused_why_and_from_where_but_quotes_no_caller(guarded):
    def logged(name, method, path, key, **body):
        guarded.http.request(method, path, headers=bearer(key) | {"X-Request-ID": name}, **body)
        wait_for(lambda: name in guarded.log)
        (line,) = [json.loads(line) for line in guarded.log.splitlines() if name in line]
        return re.sub(r" in [\d.]+ s", "", line["message"])

    assert logged("stranger-1", "GET", "/v1/models", "key-of-nobody").startswith(
        "GET /v1/models 401 from 127.0.0.1: this service needs a valid API key"
    )
    assert logged("deletion-1", "DELETE", "/v1/lms/en-us", "key-of-admin").startswith(
        "DELETE /v1/lms/en-us 400 from 127.0.0.1: the name '…' belongs to Antiphon"
    )
    body = QUESTION | {"model": "a private name"}
    line = logged("mistake-1", "POST", "/v1/chat/completions", "key-of-admin", json=body)
    assert "404 from 127.0.0.1: there is no chat model named '…';" in line
