"""The compose files and the images agree with the service's settings."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from antiphon.chat.plugins.search import KEY_VARIABLE
from antiphon.config import Settings, load_settings
from antiphon.parallel.watchdog import _TIMEOUT_VARIABLE
from antiphon.supervisor.assignments import joining_worker
from antiphon_kernels.gpu.decoder_paths import FIRST_PATH_VARIABLE

DOCKER = Path(__file__).parents[2] / "docker"
DOCKERFILE = (DOCKER / "Dockerfile").read_text()
TEXTS = {path.name: path.read_text() for path in DOCKER.glob("compose*.yaml")}
TEXTS.pop("compose.override.yaml", None)  # the operator's own
FILES = {name: yaml.safe_load(text)["services"] for name, text in TEXTS.items()}
SECRET = r"[A-Z_]*(?:_KEY|SECRET|PASSWORD|TOKEN)\b"
# Those that no key of the configuration file can stand in for.
WORKERS_VARIABLES = (FIRST_PATH_VARIABLE, _TIMEOUT_VARIABLE, KEY_VARIABLE)


@pytest.mark.parametrize("file", ["compose.yaml", "compose.gpu.yaml"])
def test_each_configured_model_has_a_worker_that_finds_its_table(file, monkeypatch):
    monkeypatch.setenv("ANTIPHON_WORKERS_SECRET", "secret")
    services = [FILES[file][name] for name in ("gateway", "speech", "chat")]
    (config,) = {service["environment"]["ANTIPHON_CONFIG"] for service in services}
    settings = load_settings(DOCKER / "config" / Path(config).relative_to("/etc/antiphon"))
    workers = {
        service["command"][1]: "profiles" in service
        for service in FILES["compose.yaml"].values()
        if service.get("command", [""])[0] == "worker"
    }
    for _, name, spec in settings.models():
        assert workers.pop(name) == (spec.load == "on_demand")
        assert joining_worker(settings, name, ()).spec == spec
    assert all(workers.values())


def test_every_variable_is_one_that_the_service_reads():
    known = {"ANTIPHON_CONFIG", "ANTIPHON_CACHE_DIR", "ANTIPHON_ENGINE"}  # not keys of the file
    known |= {"ANTIPHON_TP", "ANTIPHON_PP", *WORKERS_VARIABLES}
    for key, field in Settings.model_fields.items():
        keys = [f"{key}_{inner}" for inner in getattr(field.annotation, "model_fields", ())]
        known.update(f"ANTIPHON_{name.upper()}" for name in keys or [key])
    assert set(re.findall(r"ANTIPHON_[A-Z_]+", DOCKERFILE + "".join(TEXTS.values()))) <= known


@pytest.mark.parametrize("worker", ["speech", "chat"])
def test_workers_get_the_settings_that_only_a_variable_can_give(worker):
    passed = FILES["compose.yaml"][worker]["environment"]
    assert [name for name in WORKERS_VARIABLES if passed.get(name, "absent") is not None] == []


def test_only_the_gateway_publishes_a_port():
    published = [
        (n, s["ports"]) for file in FILES.values() for n, s in file.items() if "ports" in s
    ]
    assert published == [("gateway", ["${PUBLISH_AT:-127.0.0.1:8000}:8000"])]


def test_no_secret_has_a_default():
    assert not re.search(SECRET, DOCKERFILE)
    assert not re.search(rf"\$\{{{SECRET}:?[-=]", "".join(TEXTS.values()))
    for service in (service for file in FILES.values() for service in file.values()):
        for name, value in service.get("environment", {}).items():
            if re.fullmatch(SECRET, name):
                assert value is None or value.startswith(f"${{{name}:?"), name


def test_make_env_writes_the_missing_secrets_and_keeps_the_rest(tmp_path):
    script, env = shutil.copy(DOCKER / "make-env", tmp_path), tmp_path / ".env"
    subprocess.run([script], check=True)
    first = dict(line.split("=") for line in env.read_text().splitlines())
    assert first.keys() == set(re.findall(rf"\$\{{({SECRET})", TEXTS["compose.yaml"]))
    assert len(set(first.values())) == len(first)
    assert env.stat().st_mode & 0o077 == 0

    edited = b"\xef\xbb\xbfANTIPHON_API_KEY=mine\r\n# GRAFANA_PASSWORD=old\r\nPUBLISH_AT=80"
    env.write_bytes(edited)
    subprocess.run([script], check=True)
    added = env.read_bytes().removeprefix(edited + b"\n").decode().splitlines()
    assert {line.split("=")[0] for line in added} == first.keys() - {"ANTIPHON_API_KEY"}


@pytest.mark.parametrize("name", ["prometheus", "grafana"])
def test_monitoring_does_not_start_without_its_secret(name):
    command = [part.replace("$$", "$") for part in FILES["compose.yaml"][name]["entrypoint"]]
    result = subprocess.run(command, env={"PATH": os.defpath}, capture_output=True, text=True)
    assert result.returncode and "set it in .env" in result.stderr
