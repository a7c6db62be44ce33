"""What the benchmarks of a running speech server share."""

import json
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import httpx
import psutil

from antiphon.evaluation.manifest import ManifestClip
from antiphon.kinds import KINDS
from benchmarks.decoding import Timed
from benchmarks.manifests import manifest_path, read_rows
from tests.service.running import Server

DEFAULT_MODEL = KINDS["speech"].defaults[0].model
MODEL_NAME = "measured"

System = Callable[[ManifestClip], str]  # gives a clip's transcript


class Recording(NamedTuple):
    path: Path
    text: str
    spans: list[tuple[float, float]]  # of the clips that it was joined from, if the manifest says


def read_recordings(manifest: str) -> list[Recording]:
    """The recordings of a manifest, or of a set under ANTIPHON_TEST_DATA."""
    path = manifest_path(manifest)
    return [
        Recording(
            path.parent / row["audio_filepath"],
            row["text"],
            [(segment["start"], segment["end"]) for segment in row.get("segments", ())],
        )
        for row in read_rows(path)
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


def take_turns(
    systems: Mapping[str, System], clips: Sequence[ManifestClip], clips_per_turn: int
) -> dict[str, Timed]:
    """Each one's texts and wall-clock time. A change in the machine's load falls on all."""
    texts: dict[str, list[str]] = {name: [] for name in systems}
    seconds = dict.fromkeys(systems, 0.0)
    for first in range(0, len(clips), clips_per_turn):
        for name, system in systems.items():
            started = time.perf_counter()
            texts[name] += map(system, clips[first : first + clips_per_turn])
            seconds[name] += time.perf_counter() - started
    return {name: Timed(texts[name], seconds[name]) for name in systems}


def request_bytes(request: httpx.Request) -> bytes:
    """To send over a bare socket, which the server closes after its response."""
    request.headers["Connection"] = "close"
    head = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
    return f"{request.method} {request.url.path} HTTP/1.1\r\n{head}\r\n".encode() + request.read()
