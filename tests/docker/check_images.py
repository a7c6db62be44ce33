"""Builds the gateway and CPU worker images without Docker, and runs compose.yaml's services.

    sudo .venv/bin/python -m tests.docker.check_images FOLDER

It needs Debian's buildah and mmdebstrap, and 25 GB in FOLDER. A second run reuses the layers there;
delete the folder when you are done. The services listen on the loopback address only.
"""

import argparse
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

import yaml

from antiphon.clips import JARGON, QUESTION
from antiphon_client import Client
from tests.docker.buildah import PROJECT, Buildah, Container

COMPOSE = yaml.safe_load((PROJECT / "docker/compose.yaml").read_text())
BASE = "debian-python"
CA_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
TRUST = f"{CA_BUNDLE}:{CA_BUNDLE}:ro"  # for a network that signs its own certificates
USER = 10001


def build_images(buildah, folder, torch_wheel):
    if not buildah.has(BASE):
        archive = folder / "base.tar"
        if not archive.exists():
            packages = "--include=python3,python3-venv,ca-certificates"
            subprocess.run(
                ["mmdebstrap", "--variant=minbase", packages, "bookworm", archive], check=True
            )
        buildah.import_image(BASE, archive)
    (folder / "pip.conf").write_text(f"[global]\ncert = {CA_BUNDLE}\n")
    arguments = {"BASE": f"localhost/{BASE}"}
    mounts = [TRUST, f"{folder / 'pip.conf'}:/etc/pip.conf:ro"]
    buildah.build("gateway", arguments, mounts)
    if torch_wheel:
        page = folder / "index/torch"
        page.mkdir(parents=True, exist_ok=True)
        shutil.copy(torch_wheel, page)
        (page / "index.html").write_text(f'<!DOCTYPE html><a href="{torch_wheel.name}">torch</a>')
        arguments["TORCH_INDEX"] = "file:///index"
        mounts.append(f"{page.parent}:/index:ro")
    buildah.build("cpu", arguments, mounts)


def create_container(buildah, name, variables, volumes):
    """A service of compose.yaml, with folders for its volumes and `variables` for its .env."""
    service = COMPOSE["services"][name]
    environment = {
        key: variables.get(key, value)
        for key, value in service["environment"].items()
        if key in variables or (value is not None and "$" not in str(value))
    }
    environment |= {key: value for key, value in os.environ.items() if key.startswith("HF_HUB_")}
    environment["SSL_CERT_FILE"] = CA_BUNDLE
    if name == "gateway":
        environment |= variables
    mounts = [TRUST]
    for source, place in (mount.split(":", 1) for mount in service["volumes"] if ":" in mount):
        folder = volumes / source if source in COMPOSE["volumes"] else PROJECT / "docker" / source
        if not folder.exists():
            folder.mkdir()
            os.chown(folder, USER, USER)
        mounts.append(f"{folder}:{place}")
    return Container(buildah, f"antiphon-{service['build']['target']}", environment, mounts)


def loopback_variables():
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        http, workers = a.getsockname()[1], b.getsockname()[1]
    return {
        "ANTIPHON_API_KEY": secrets.token_hex(),
        "ANTIPHON_ADMIN_KEY": secrets.token_hex(),
        "ANTIPHON_WORKERS_SECRET": secrets.token_hex(),
        "ANTIPHON_HTTP_HOST": "127.0.0.1",
        "ANTIPHON_HTTP_PORT": http,
        "ANTIPHON_WORKERS_LISTEN": f"tcp://127.0.0.1:{workers}",
        "ANTIPHON_WORKERS_GATEWAY": f"tcp://127.0.0.1:{workers}",
    }


def start(containers):
    for name, container in containers.items():
        assert not container.is_healthy(), f"{name} is healthy before it has started"
        container.start(COMPOSE["services"][name]["command"])
    deadline = time.monotonic() + 1200
    for name, container in containers.items():
        while not container.is_healthy():
            assert all(each.is_running() for each in containers.values()), "a service has exited"
            assert time.monotonic() < deadline, f"{name} did not become healthy"
            time.sleep(5)
        assert container.service_process().uids().effective == USER
        passed(f"{name} is healthy, as user {USER}")


def check_contents(containers):
    for name in ("gateway", "speech"):
        packages = containers[name].output("pip", "--no-cache-dir", "freeze").split()
        heavy = [line for line in packages if line.startswith(("torch", "triton", "nvidia"))]
        assert not heavy if name == "gateway" else len(heavy) == 1, heavy
        size = containers[name].output("du", "-sm", "/opt/venv").split()[0]
        passed(f"{name} has {size} MiB of packages, with {', '.join(heavy) or 'no torch'}")


def check_requests(client, admin):
    question = client.transcribe(QUESTION.path).text
    assert "capital of france" in question.lower(), question
    passed(f"transcribed: {question}")

    chunks = client.chat_stream(QUESTION.text, temperature=0, max_tokens=30)
    pieces = [text for chunk in chunks for c in chunk.choices if (text := c.delta.content)]
    assert len(pieces) > 1 and "Paris" in "".join(pieces), pieces
    passed(f"streamed in {len(pieces)} pieces: {''.join(pieces)}")

    admin.put_lm("clinic", JARGON.text.encode(), base="en-us")
    jargon = client.transcribe(JARGON.path, lm="clinic").text
    assert "pharmacist" in jargon.lower(), jargon
    passed(f"transcribed with an LM that the gateway built: {jargon}")


def passed(what):
    print(f"ok: {what}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="for buildah's storage")
    parser.add_argument("--torch-wheel", type=Path, help="a CPU build, in place of PyTorch's index")
    options = parser.parse_args()
    if os.geteuid() or not (shutil.which("buildah") and shutil.which("mmdebstrap")):
        parser.error("run this as root, with buildah and mmdebstrap installed")
    folder = options.folder.resolve()
    buildah = Buildah(folder)
    build_images(buildah, folder, options.torch_wheel)

    variables = loopback_variables()
    url = f"http://127.0.0.1:{variables['ANTIPHON_HTTP_PORT']}"
    with ExitStack() as stack:
        volumes = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=folder)))
        containers = {
            name: stack.enter_context(closing(create_container(buildah, name, variables, volumes)))
            for name in ("gateway", "speech", "chat")
        }
        check_contents(containers)
        start(containers)
        with (
            Client(url, api_key=variables["ANTIPHON_API_KEY"], timeout=600) as client,
            Client(url, api_key=variables["ANTIPHON_ADMIN_KEY"], timeout=600) as admin,
        ):
            check_requests(client, admin)
        for name, container in containers.items():
            assert container.stop() == 0, f"{name} did not stop cleanly"
        passed("each stopped on SIGTERM with status 0")


if __name__ == "__main__":
    main()
