"""The commands, flags, configuration keys and variables of every release. No model is loaded."""

import json
import shutil
import tomllib

import pytest

from tests.compat import commands, stored
from tests.compat.running import free_port, http_client, run, started, wait_until
from tests.compat.snapshots import CHAT_MODEL, SPEECH_MODEL, read

# It reads all the settings, finds no such table, and lists those that there are.
LIST_MODELS = ("worker", "no-such-table")
PLAIN_TABLES, NAMED_TABLES = ("http", "workers", "limits"), ("speech", "chat", "lms")
# Any text will do for these, so they are checked by their effect, here or in test_service.py.
FREE_TEXT = {
    *("API_KEY", "ADMIN_KEY", "DATA_DIR", "HTTP_HOST", "HTTP_ALLOWED_ORIGINS"),
    *("WORKERS_LISTEN", "WORKERS_GATEWAY", "WORKERS_SECRET", "WORKERS_HEALTH_FILE"),
}


def keys(release):
    """Each (table, key) of the release. The top level's table is the empty string."""
    content = tomllib.loads((release / "every-key.toml").read_text())
    found = {("", key) for key, value in content.items() if not isinstance(value, dict)}
    found |= {(table, key) for table in PLAIN_TABLES for key in content[table]}
    for kind in NAMED_TABLES:
        found |= {(f"{kind}.any", key) for table in content[kind].values() for key in table}
    return sorted(found - {("", "version")})


def test_every_command_takes_the_flags_that_it_did(release, tmp_path):
    now, lost = commands.all_commands(tmp_path), []
    for name, old in read(release, "commands.json").items():
        lost += commands.losses(old, now[name], name) if name in now else [f"{name} is gone"]
    assert lost == []
    assert "transcribe" in run(tmp_path, "-h").output


def test_a_file_with_every_key_opens(release, tmp_path):
    content = tomllib.loads((release / "every-key.toml").read_text())
    listed = run(tmp_path, *LIST_MODELS, "--config", release / "every-key.toml").output
    assert [name for name in (*content["speech"], *content["chat"]) if name not in listed] == []


def test_every_key_is_still_read(release, tmp_path):
    """A key that is accepted and then ignored would take a date as well."""
    ignored = []
    for table, key in keys(release):
        heading = f"[{table}]" if table else ""
        (tmp_path / "antiphon.toml").write_text(f"{heading}\n{key} = 2001-02-03\n")
        message = run(tmp_path, *LIST_MODELS).output.replace(str(tmp_path), "")
        if key not in message or "unknown key" in message or "name a model" in message:
            ignored.append((table, key, message))
    assert ignored == []


def test_every_key_is_still_read_from_its_variable(release, tmp_path):
    plain = [(table, key) for table, key in keys(release) if "." not in table]
    ignored = []
    for table, key in [*plain, ("", "engine"), ("", "tp"), ("", "pp")]:
        name = f"{table}_{key}".strip("_").upper()
        outcome = run(tmp_path, *LIST_MODELS, **{f"ANTIPHON_{name}": "not valid!"})
        if name not in FREE_TEXT and (key not in outcome.output.lower() or not outcome.failed):
            ignored.append((name, outcome.output))
    assert ignored == []


def test_variables_name_the_models_and_the_file(release, tmp_path):
    assert SPEECH_MODEL in run(tmp_path, *LIST_MODELS, ANTIPHON_SPEECH_MODEL=SPEECH_MODEL).output
    assert CHAT_MODEL in run(tmp_path, *LIST_MODELS, ANTIPHON_CHAT_MODEL=CHAT_MODEL).output
    listed = run(tmp_path, *LIST_MODELS, ANTIPHON_CONFIG=release / "antiphon.toml").output
    assert "english" in listed


@pytest.mark.parametrize("variable", ["ANTIPHON_DATA_DIR", "XDG_DATA_HOME"])
def test_variables_set_up_a_gateway_and_win_over_the_file(release, tmp_path, variable):
    data = shutil.copytree(release / "data", tmp_path / "share" / "antiphon")
    (tmp_path / "antiphon.toml").write_text('api_key = "from-the-file"\n')
    port = free_port()
    variables = {
        variable: data if variable == "ANTIPHON_DATA_DIR" else data.parent,
        "ANTIPHON_API_KEY": "one,two",
        "ANTIPHON_ADMIN_KEY": "boss",
        "ANTIPHON_LOG_FORMAT": "json",
        "ANTIPHON_HTTP_PORT": port,
        "ANTIPHON_HTTP_ALLOWED_ORIGINS": "https://a.example,https://b.example",
        "ANTIPHON_WORKERS_LISTEN": f"127.0.0.1:{free_port()}",
        "ANTIPHON_WORKERS_SECRET": "secret",
        "ANTIPHON_LIMITS_JSON_BYTES": "1KiB",
    }
    with started(tmp_path, "gateway", **variables) as gateway, http_client(port, "two") as http:
        wait_until(lambda: http.get("/health").is_success, tmp_path, gateway)

        def change(key):
            headers = {"Authorization": f"Bearer {key}"}
            return http.patch("/v1/lms/tides", json={"weight": 1}, headers=headers).status_code

        assert [change(key) for key in ("from-the-file", "one", "boss")] == [401, 403, 200]
        assert http.get("/v1/lms", headers={"Origin": "https://b.example"}).is_success
        assert http.post("/v1/subtitles", json={"phrases": "a" * 2000}).status_code == 413
    assert json.loads((tmp_path / "gateway.log").read_text().splitlines()[-1])


def test_the_host_comes_from_its_variable(tmp_path):
    """With no key it is refused. Were it ignored, the missing secret would end the gateway."""
    with started(tmp_path, "gateway", "--port", 0, ANTIPHON_HTTP_HOST="0.0.0.0") as gateway:
        assert gateway.wait(60) != 0
    assert "0.0.0.0" in (tmp_path / "gateway.log").read_text()


def test_predict_finds_the_releases_local_answers_complete(release, tmp_path):
    for name in ("prompts.txt", "local.answers.jsonl"):
        shutil.copy(release / name, tmp_path)
    outcome = run(tmp_path, *stored.PREDICT_LOCAL)
    assert not outcome.failed, outcome.output
    assert (tmp_path / name).read_bytes() == (release / name).read_bytes()
