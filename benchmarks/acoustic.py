"""Throughput over HTTP, with the default LM and beam, against the transformers ASR pipeline.

    python -m benchmarks.acoustic [MANIFEST] [--runtimes auto onnx] [--timed 40] [--scored 200]

The pipeline has no LM, and is handed decoded samples. It and the server take turns on the same
clips, so that a change in the machine's load falls on both. A runtime's cost is its WER less that
of transformers' own fp32 log-probabilities under the same decoder.
"""

import argparse
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from antiphon.audio import read_audio
from antiphon.evaluation.wer import count_errors
from antiphon.speech.arrays import Samples
from antiphon.speech.types import BUILTIN_LM, SpeechSpec
from antiphon_kernels import CtcDecoder, Vocabulary
from antiphon_kernels.lm import load_builtin
from benchmarks.logits import load_clips
from benchmarks.served import (
    Recording,
    acoustic_path,
    cpu_seconds,
    read_recordings,
    speech_server,
    transcribe,
)
from tests.service.running import Server

CLIPS_PER_TURN = 20
CONCURRENCY = 4


def spread(size: int, count: int) -> list[int]:
    """Up to `count` indices, evenly over `size`."""
    return sorted({(2 * index + 1) * size // (2 * count) for index in range(count)})


def fp32_texts(manifest: str, model: str, indices: Sequence[int]) -> list[str]:
    clips = load_clips(manifest, model)
    lm = load_builtin() if SpeechSpec(model).default_lm == BUILTIN_LM else None
    decoder = CtcDecoder(Vocabulary(clips.tokens, clips.blank), lm)
    return [decoder.decode(clips.log_probs[index][None])[0].text for index in indices]


def send(server: Server, recordings: Sequence[Recording], at_once: int) -> list[str]:
    with ThreadPoolExecutor(at_once) as pool:
        return list(pool.map(partial(transcribe, server), [each.path for each in recordings]))


def cost_of(work: Callable[[], object], cpu_clock: Callable[[], float]) -> tuple[float, float]:
    """Seconds of wall clock and of CPU."""
    started, cpu_before = time.perf_counter(), cpu_clock()
    work()
    return time.perf_counter() - started, cpu_clock() - cpu_before


def race(
    server: Server, pipeline: Any, recordings: Sequence[Recording], samples: Sequence[Samples]
) -> tuple[list[float], list[float]]:
    """Wall and CPU seconds of the pipeline, of the server with one client, and with several."""
    pipeline(samples[0])
    totals, server_clock = np.zeros((3, 2)), partial(cpu_seconds, server)
    for start in range(0, len(recordings), CLIPS_PER_TURN):
        turn = slice(start, start + CLIPS_PER_TURN)
        totals += [
            cost_of(partial(pipeline, samples[turn]), time.process_time),
            cost_of(partial(send, server, recordings[turn], 1), server_clock),
            cost_of(partial(send, server, recordings[turn], CONCURRENCY), server_clock),
        ]
    return totals[:, 0].tolist(), totals[:, 1].tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("manifest", nargs="?", default="librispeech")
    parser.add_argument("--model", default=SpeechSpec.model)
    parser.add_argument("--runtimes", nargs="+", default=["auto"])
    parser.add_argument("--timed", type=int, default=40, help="clips for the speeds")
    parser.add_argument("--scored", type=int, default=200, help="clips for the WERs")
    arguments = parser.parse_args()

    import transformers

    recordings = read_recordings(arguments.manifest)
    timed = [recordings[index] for index in spread(len(recordings), arguments.timed)]
    indices = spread(len(recordings), arguments.scored)
    scored = [recordings[index] for index in indices]
    references = [recording.text for recording in scored]
    fp32 = count_errors(references, fp32_texts(arguments.manifest, arguments.model, indices)).wer

    transformers.logging.set_verbosity_error()
    pipeline = transformers.pipeline("automatic-speech-recognition", arguments.model, device="cpu")
    rate = pipeline.feature_extractor.sampling_rate
    samples = [read_audio(recording.path, rate) for recording in timed]
    audio_seconds = sum(map(len, samples)) / rate

    print(f"Times real time on {len(timed)} clips ({audio_seconds:.0f} s); WER on {len(scored)}.")
    print(f"{'runtime':12}{'pipeline':>9}{'1 client':>16}{f'{CONCURRENCY} clients':>16}", end="")
    print(f"{'by CPU time':>13}{'WER':>7}{'cost':>7}")
    for runtime in arguments.runtimes:
        with speech_server(arguments.model, runtime) as server:
            wer = count_errors(references, send(server, scored, CONCURRENCY)).wer
            (theirs, *ours), cpu = race(server, pipeline, timed, samples)
            speeds = "".join(f"{audio_seconds / each:8.1f} ({theirs / each:.2f}x)" for each in ours)
            print(
                f"{acoustic_path(server):12}{audio_seconds / theirs:9.1f}{speeds}"
                f"{cpu[0] / cpu[2]:12.2f}x{wer:7.2f}{wer - fp32:+7.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
