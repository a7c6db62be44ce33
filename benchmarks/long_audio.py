"""Long recordings over HTTP: accuracy against their clips, and time and memory against length.

    python -m benchmarks.long_audio [MANIFEST] [--times 10] [--seconds S]

The accuracy needs `segments`, each with `start` and `end`, in the manifest. For the rest, the
recordings are joined and sent once as they are and once repeated `--times` times.
"""

import argparse
import io
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np
import soundfile

from antiphon.audio import read_audio
from antiphon.speech.arrays import Samples
from benchmarks.served import (
    DEFAULT_MODEL,
    Recording,
    acoustic_path,
    cpu_seconds,
    processes,
    read_recordings,
    speech_server,
    transcribe,
)
from benchmarks.transcript_scores import word_error_rate
from tests.service.running import Server

RATE = 16_000


def compare_with_clips(server: Server, recordings: list[Recording], audios: list[Samples]) -> None:
    def clip_by_clip(recording: Recording, audio: Samples) -> str:
        texts = []
        for start, end in recording.spans:
            clip = io.BytesIO()
            soundfile.write(
                clip, audio[round(start * RATE) : round(end * RATE)], RATE, format="WAV"
            )
            texts.append(transcribe(server, clip.getvalue()))
        return " ".join(texts)

    references = [recording.text for recording in recordings]
    whole = word_error_rate(references, [transcribe(server, each.path) for each in recordings])
    clips = word_error_rate(references, list(map(clip_by_clip, recordings, audios)))
    print(f"WER: whole {whole:.2f}, clip by clip {clips:.2f}")


def measure(server: Server, audio: Samples, times: int) -> tuple[str, float, float, int]:
    """The text, the seconds of wall clock and of CPU, and the peak of resident bytes."""
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(1) as pool:
        path = Path(folder) / "long.flac"
        with soundfile.SoundFile(path, "w", RATE, 1) as file:
            for _ in range(times):
                file.write(audio)
        watched, peak = processes(server), 0
        started, cpu_before = time.perf_counter(), cpu_seconds(server)
        request = pool.submit(transcribe, server, path)
        while wait([request], timeout=0.05).not_done:
            peak = max(peak, sum(process.memory_info().rss for process in watched))
        seconds = time.perf_counter() - started
    return request.result(), seconds, cpu_seconds(server) - cpu_before, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("manifest", nargs="?", default="long")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--times", type=int, default=10)
    parser.add_argument("--seconds", type=float, help="join only this much, and skip the accuracy")
    arguments = parser.parse_args()
    recordings = read_recordings(arguments.manifest)
    audios = [read_audio(recording.path, RATE) for recording in recordings]
    joined = np.concatenate(audios)[: arguments.seconds and round(arguments.seconds * RATE)]
    reference = " ".join(recording.text for recording in recordings)

    with speech_server(arguments.model) as server:
        print(
            f"{acoustic_path(server)}; CPU time and memory are the gateway's and worker's together"
        )
        print(f"{'minutes':>8}{'wall s':>8}{'CPU s':>8}{'CPU s/min':>11}{'peak MiB':>10}{'WER':>7}")
        for times in sorted({1, arguments.times}):
            text, seconds, cpu, peak = measure(server, joined, times)
            minutes = times * len(joined) / RATE / 60
            wer = word_error_rate([" ".join([reference] * times)], [text])
            print(
                f"{minutes:8.1f}{seconds:8.1f}{cpu:8.1f}{cpu / minutes:11.2f}{peak / 2**20:10.0f}"
                f"{'-' if arguments.seconds else f'{wer:.2f}':>7}",
                flush=True,
            )
        if not arguments.seconds and all(recording.spans for recording in recordings):
            compare_with_clips(server, recordings, audios)


if __name__ == "__main__":
    main()
