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
from antiphon.kinds import KINDS, model_flag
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
MODEL_VARIABLES = {f"ANTIPHON_{model_flag(kind).upper()}" for kind in KINDS}
GPU_VARIABLES = {"ANTIPHON_ENGINE", "ANTIPHON_TP", "ANTIPHON_PP"}  # the other two files take them
# Addresses and folders, which the images and the volumes settle; and keys are always required.
FIXED = {
    "ANTIPHON_ALLOW_UNAUTHENTICATED", "ANTIPHON_CACHE_DIR", "ANTIPHON_CONFIG", "ANTIPHON_DATA_DIR",
    "ANTIPHON_HTTP_HOST", "ANTIPHON_HTTP_PORT", "ANTIPHON_WORKERS_GATEWAY",
    "ANTIPHON_WORKERS_HEALTH_FILE", "ANTIPHON_WORKERS_LISTEN",
}  # fmt: skip


def settings_variables():
    """The variable of each key of the configuration file, but for the tables that have names."""
    variables = set()
    for key, field in Settings.model_fields.items():
        if key not in (*KINDS, "lms"):
            keys = [f"{key}_{inner}" for inner in getattr(field.annotation, "model_fields", ())]
            variables.update(f"ANTIPHON_{name.upper()}" for name in keys or [key])
    return variables


def passed_on(service):
    variables = FILES["compose.yaml"][service]["environment"]
    return {name for name, value in variables.items() if value is None or f"${{{name}:" in value}


@pytest.mark.parametrize("file", ["compose.yaml", "compose.gpu.yaml"])
def test_each_configured_model_has_a_worker_that_finds_its_table(file, monkeypatch):
    monkeypatch.setenv("ANTIPHON_WORKERS_SECRET", "secret")
    services = [FILES[file][name] for name in ("gateway", "speech", "chat")]
    (config,) = {service["environment"]["ANTIPHON_CONFIG"] for service in services}
    settings = load_settings(DOCKER / "config" / Path(config).relative_to("/etc/antiphon"))
    assert FILES[file]["gateway-2"]["environment"] == FILES[file]["gateway"]["environment"]
    workers = {
        service["command"][1]: "profiles" in service
        for service in FILES["compose.yaml"].values()
        if service.get("command", [""])[0] == "worker"
    }
    for _, name, spec in settings.models():
        assert workers.pop(name) == (spec.load == "on_demand")
        assert joining_worker(settings, name, ()).spec == spec
    assert all(workers.values())


def test_every_default_model_has_a_table_and_only_the_voice_has_the_image_with_piper():
    settings = load_settings(DOCKER / "config/cpu.toml")
    for kind, entry in KINDS.items():
        defaults = entry.defaults[:1] if entry.comes_with else entry.defaults
        assert [spec.model for spec in getattr(settings, kind).values()] == [
            spec.model for spec in defaults
        ]
    built = [service for service in FILES["compose.yaml"].values() if "build" in service]
    voices = [service["command"][1] for service in built if service["build"]["target"] == "voice"]
    assert voices == list(settings.voice)


def test_every_variable_is_one_that_the_service_reads():
    known = {*settings_variables(), *FIXED, *MODEL_VARIABLES, *GPU_VARIABLES, *WORKERS_VARIABLES}
    templates = [path.read_text() for path in (DOCKER / "chart/templates").iterdir()]
    text = "".join([DOCKERFILE, *TEXTS.values(), *templates])
    assert set(re.findall(r"ANTIPHON_[A-Z_]+", text)) <= known


def test_the_gateways_get_every_setting():
    assert settings_variables() - FIXED - passed_on("gateway") == set()


@pytest.mark.parametrize("worker", ["speech", "chat", "voice", "speakers"])
def test_workers_get_their_settings_and_no_key(worker):
    shared = ("LOG_LEVEL", "LOG_FORMAT", "DRAIN_SECONDS", "WORKERS_SECRET", "WORKERS_ENCRYPT")
    wanted = {*(f"ANTIPHON_{name}" for name in shared), *MODEL_VARIABLES, *WORKERS_VARIABLES}
    assert wanted <= passed_on(worker)
    assert not {"ANTIPHON_API_KEY", "ANTIPHON_API_KEYS", "ANTIPHON_ADMIN_KEY"} & passed_on(worker)


def test_every_variable_that_the_manual_names_is_passed_on():
    manual = "".join(page.read_text() for page in (DOCKER.parent / "docs").rglob("*.md"))
    named = re.findall(r"\b(?:ANTIPHON(?!_TEST)|HF|NCCL|GLOO|VLLM|FORWARDED)_[A-Z_]+", manual)
    assert set(named) - FIXED - GPU_VARIABLES - passed_on("gateway") - passed_on("chat") == set()


def test_only_the_first_gateway_and_the_proxy_publish_a_port_and_on_loopback():
    published = {n: s["ports"] for file in FILES.values() for n, s in file.items() if "ports" in s}
    assert published == {
        "gateway": ["${PUBLISH_AT:-127.0.0.1:8000}:8000"],
        "proxy": ["${PROXY_AT:-127.0.0.1:8080}:8080"],
    }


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
