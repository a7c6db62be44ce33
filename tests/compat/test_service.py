"""Today's service on a release's configuration and data folder, used as that release was."""

import io
import json
import subprocess
import sys
import time
import wave
from pathlib import Path

import pytest

import antiphon_client
from tests.compat import running, schemas, stored, wire
from tests.compat.running import ADMIN_KEY, API_KEY
from tests.compat.snapshots import CHAT_MODEL, SPEECH_MODEL, read

KEYS = {"ANTIPHON_API_KEY": API_KEY, "ANTIPHON_ADMIN_KEY": ADMIN_KEY}


@pytest.fixture(scope="module")
def service(release, tmp_path_factory):
    with running.service(release, tmp_path_factory.mktemp("service")) as service:
        yield service


@pytest.fixture(scope="module")
def replies(service):
    return wire.exchanges(service)


def transcribe(service, audio=None, **fields):
    files = {"file": audio or wire.CLIP.read_bytes()}
    return service.http.post("/v1/audio/transcriptions", files=files, data=fields)


def silence(seconds):
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, 16000, 0, "NONE", ""))
        writer.writeframes(bytes(32000 * seconds))
    return file.getvalue()


def run_client_program(service, name, lm, **variables):
    """The path of the client that it imported."""
    program = Path(__file__).with_name("client_program.py")
    done = subprocess.run(
        [sys.executable, "-P", program, service.url, wire.CLIP, service.folder / lm, name],
        env=running.environment(**KEYS, **variables),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return Path(done.stdout.strip())


@pytest.mark.parametrize(("name", "lm"), [("Client", "harbour.txt"), ("AsyncClient", "words.arpa")])
def test_the_releases_own_client_works(release, service, name, lm):
    client = release / "client.zip"
    assert run_client_program(service, name, lm, PYTHONPATH=client).is_relative_to(client)


def test_the_same_program_works_with_todays_client(service):
    assert run_client_program(service, "Client", "words.alm") == Path(antiphon_client.__file__)


def test_every_route_takes_and_gives_what_it_did(release, service):
    now, lost = wire.routes(service), []
    for name, old in read(release, "routes.json").items():
        if name in now:
            lost += schemas.losses(old, now[name], f"{name}: ", is_input=" takes " in name)
        else:
            lost.append(f"{name} is gone")
    assert lost == []


def test_every_reply_and_event_holds_what_it_did(release, replies):
    recorded = read(release, "replies.json")
    lost = {name: sorted({*old} - {*replies[name]}) for name, old in recorded.items()}
    assert {name: facts for name, facts in lost.items() if facts} == {}


def test_every_metric_keeps_its_name_type_and_labels(release, service, replies):
    recorded, deadline = {*read(release, "metrics.json")["facts"]}, time.monotonic() + 10
    while (lost := recorded - {*wire.metrics(service)}) and time.monotonic() < deadline:
        time.sleep(0.2)  # some come with a worker's next report
    assert lost == set()


def test_the_data_folder_opens_whole(release, service):
    for name, old in read(release, "uploads.json").items():
        assert service.http.get(f"/v1/lms/{name}").json().items() >= old.items()
        assert "capital" in transcribe(service, lm=name, lm_weight=0.05).json()["text"].lower()


@pytest.mark.parametrize(("lm", "weight", "bonus"), [("tides", 0.75, -0.5), (None, 0.25, 0.5)])
def test_stored_and_configured_weights_steer_the_search(service, lm, weight, bonus):
    def score(**fields):
        return transcribe(service, n_best=2, **fields).json()["alternatives"][0]["score"]

    usual = score(**({"lm": lm} if lm else {}))
    named = score(lm=lm or "harbour", lm_weight=weight, word_bonus=bonus)
    assert usual == pytest.approx(named, abs=0.01)


def test_the_configuration_takes_effect(service):
    http = service.http
    models = {model["id"]: model for model in http.get("/v1/models").json()["data"]}
    sources = {model["name"]: model["source"] for model in http.get("/v1/status").json()["models"]}
    assert sources == {"english": SPEECH_MODEL, "assistant": CHAT_MODEL}
    assert (models["ears"]["parent"], models["helper"]["parent"]) == ("english", "assistant")
    assert models["english"]["default_lm"] == "harbour"
    assert models["assistant"]["context_length"] == 1000
    assert transcribe(service, silence(1), language="cy").is_success
    assert transcribe(service, silence(1), language="de").status_code == 400

    assert http.get("/v1/lms", headers={"Authorization": "Bearer first-key"}).is_success
    assert http.get("/v1/lms", headers={"Origin": "https://app.example"}).is_success
    assert http.get("/v1/lms", headers={"Origin": "https://other.example"}).status_code == 403
    assert (service.folder / "joined").exists()
    lines = (service.folder / "serve.log").read_text().splitlines()
    assert any(line.startswith("{") and json.loads(line) for line in lines)


def test_the_configured_limits_hold(service):
    nested = json.loads("[" * 30 + "]" * 30)
    refusals = {
        "audio_bytes": (413, transcribe(service, silence(40))),
        "audio_seconds": (413, transcribe(service, silence(10))),
        "keywords": (400, transcribe(service, **{"keywords[]": [*"abcdefgh"]})),
        "keyword_length": (400, transcribe(service, **{"keywords[]": "a" * 34})),
        "beam_size": (400, transcribe(service, beam_size=25)),
        "lm_order": (400, service.http.put("/v1/lms/deep?order=6", content="a b")),
        "json_depth": (400, service.http.post("/v1/subtitles", json={"phrases": nested})),
    }
    for key, (status, response) in refusals.items():
        assert (response.status_code, f"limits.{key}" in response.text) == (status, True), key


def test_predict_goes_on_from_the_releases_answers(service):
    output = service.folder / "remote.answers.jsonl"
    lines = output.read_text().splitlines(keepends=True)
    output.write_text("".join(lines[:2]) + lines[2][:30])

    outcome = running.run(service.folder, *stored.PREDICT_REMOTE, "--url", service.url, **KEYS)
    resumed = output.read_text().splitlines(keepends=True)
    assert not outcome.failed, outcome.output
    assert resumed[:2] == lines[:2]
    for old, new in zip(map(json.loads, lines), map(json.loads, resumed), strict=True):
        assert {*wire.facts(old, "answer")} <= {*wire.facts(new, "answer")}
        assert all(old[key] == new[key] for key in ("index", "repeat", "input"))


def test_transcribe_writes_each_format(service):
    beginnings = {"text": "w", "json": "{", "verbose_json": "{", "srt": "1\n", "vtt": "webvtt"}
    for name, beginning in beginnings.items():
        flags = ("--url", service.url, "-f", name, "-k", "France", "--lm", "none")
        outcome = running.run(service.folder, "transcribe", wire.CLIP, *flags, **KEYS)
        assert outcome.output.lower().startswith(beginning), outcome.output
        assert "France" in outcome.output
