"""What the benchmarks of a running speech server share."""

import json
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.logits import manifest_path
from tests.service.running import Server

MODEL_NAME = "measured"


class Recording(NamedTuple):
    path: Path
    text: str
    spans: list[tuple[float, float]]  # of the clips that it was joined from, if the manifest says


def read_recordings(manifest: str) -> list[Recording]:
    """The recordings of a manifest, or of a set under ANTIPHON_TEST_DATA."""
    path = manifest_path(manifest)
    lines = path.read_text(encoding="utf-8-sig").split("\n")
    return [
        Recording(
            path.parent / row["audio_filepath"],
            row["text"],
            [(segment["start"], segment["end"]) for segment in row.get("segments", ())],
        )
        for row in (json.loads(line) for line in lines if line.strip())
    ]


def speech_server(model: str, runtime: str = "auto") -> Server:
    """`antiphon serve` with one speech model, and otherwise its defaults."""
    return Server(f'[speech.{MODEL_NAME}]\nmodel = {json.dumps(model)}\nruntime = "{runtime}"\n')


def acoustic_path(server: Server) -> str:
    return str(server.replicas(MODEL_NAME)[0]["ranks"][0]["paths"]["acoustic"])


def transcribe(server: Server, audio: bytes | Path) -> str:
    file = ("audio", audio.read_bytes() if isinstance(audio, Path) else audio)
    response = server.http.post(
        "/v1/audio/transcriptions", files={"file": file}, data={"model": MODEL_NAME}, timeout=None
    )
    return str(response.raise_for_status().json()["text"])


def processes(server: Server) -> list[psutil.Process]:
    """The gateway and its worker."""
    gateway = psutil.Process(server.process.pid)
    return [gateway, *gateway.children(recursive=True)]


def cpu_seconds(server: Server) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes(server))
