"""A transducer on each of our CPU runtimes, beside transformers and a plain int8 ONNX export.

    python -m benchmarks.encoder [MANIFEST] [--systems transformers onnxruntime auto] [--every 2]

All go from samples to text with a greedy search, one clip at a time, on `OMP_NUM_THREADS` threads.
Each has a process of its own, and they take turns, so that a change in the machine's load falls on
all of them. Ratios and costs are against the first. WER is after Whisper's English normaliser.
"""

import argparse
import gc
import multiprocessing
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from typing import cast, get_args

import numpy as np
import psutil

from antiphon.evaluation.manifest import read_manifest
from antiphon.evaluation.wer import count_errors
from antiphon.speech.arrays import Samples
from antiphon.speech.types import RuntimeName, SpeechSpec
from benchmarks.manifests import manifest_path

PEERS = ["transformers", "onnxruntime"]
RATE = 16_000
CLIPS_PER_TURN = 5

_transcribe: Callable[[Samples], str]  # in a system's own process


def ours(model: str, runtime: RuntimeName) -> tuple[Callable[[Samples], str], str]:
    """A function from audio to text, and the name of the path that it runs on."""
    from antiphon.speech.transducer.encoder import load_encoder
    from antiphon_kernels import TransducerDecoder
    from benchmarks.encodings import load_transducer

    encoder = load_encoder(SpeechSpec(model, runtime=runtime), "cpu")
    decoder = TransducerDecoder(*load_transducer(model), beam_size=1)
    path = encoder.paths["acoustic"]
    return lambda samples: decoder.decode(encoder.encode([samples])[0][None])[0].text, path


def export(model: str) -> None:
    from benchmarks.encoder_peers import exported

    exported(model)


def start(system: str, model: str, samples: Samples) -> tuple[str, float]:
    """Its name, and the seconds from before its imports to the end of a first clip."""
    global _transcribe
    started = time.perf_counter()
    from benchmarks import encoder_peers

    if system in PEERS:
        _transcribe, name = encoder_peers.PEERS[system](model), system
    else:
        _transcribe, name = ours(model, cast(RuntimeName, system))
    _transcribe(samples)
    gc.collect()
    return name, time.perf_counter() - started


def take_turn(clips: list[Samples]) -> tuple[list[str], tuple[float, float]]:
    """Texts, and seconds of wall clock and of CPU."""
    started, cpu_before = time.perf_counter(), time.process_time()
    texts = [_transcribe(clip) for clip in clips]
    return texts, (time.perf_counter() - started, time.process_time() - cpu_before)


def memory() -> tuple[int, int]:
    """Resident MiB, at the peak and now."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak >> 10, psutil.Process().memory_info().rss >> 20


def new_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("manifest", nargs="?", default="librispeech")
    parser.add_argument("--model", default="nvidia/parakeet-tdt-0.6b-v3")
    choices = [*PEERS, *get_args(RuntimeName)]
    parser.add_argument("--systems", nargs="+", choices=choices, default=[*PEERS, "auto"])
    parser.add_argument("--every", type=int, default=1, help="take each Nth clip, from the first")
    arguments = parser.parse_args()

    from whisper_normalizer.english import EnglishTextNormalizer

    clips = read_manifest(manifest_path(arguments.manifest))[:: arguments.every]
    samples, model = [clip.samples(RATE) for clip in clips], arguments.model
    if "onnxruntime" in arguments.systems:
        with new_process() as process:
            process.submit(export, model).result()
    with ExitStack() as stack:
        processes = [stack.enter_context(new_process()) for _ in arguments.systems]
        starts = [
            process.submit(start, system, model, samples[0][: 2 * RATE]).result()
            for process, system in zip(processes, arguments.systems, strict=True)
        ]
        texts: list[list[str]] = [[] for _ in processes]
        seconds = np.zeros((len(processes), 2))
        for first in range(0, len(samples), CLIPS_PER_TURN):
            turn = samples[first : first + CLIPS_PER_TURN]
            for index, process in enumerate(processes):
                found, spent = process.submit(take_turn, turn).result()
                texts[index] += found
                seconds[index] += spent
        memories = [process.submit(memory).result() for process in processes]

    normalize, audio_seconds = EnglishTextNormalizer(), sum(map(len, samples)) / RATE
    references = [normalize(clip.text) for clip in clips]
    wers = [count_errors(references, map(normalize, each)).wer for each in texts]
    print(f"{len(clips)} clips, {audio_seconds:.0f} s. Speeds are times real time.")
    print(f"{'system':18}{'by the clock':>16}{'by CPU time':>16}{'WER':>7}{'cost':>7}", end="")
    print(f"{'start, s':>10}{'peak MiB':>10}{'steady MiB':>12}")
    for (name, start_seconds), spent, wer, (peak, steady) in zip(
        starts, seconds, wers, memories, strict=True
    ):
        speeds = "".join(
            f"{audio_seconds / own:8.1f} ({base / own:.2f}x)"
            for own, base in zip(spent, seconds[0], strict=True)
        )
        print(f"{name:18}{speeds}{wer:7.2f}{wer - wers[0]:+7.2f}", end="")
        print(f"{start_seconds:10.1f}{peak:10}{steady:12}")


if __name__ == "__main__":
    main()
