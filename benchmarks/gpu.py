"""Decoding on a GPU by each path and on the CPU, and then the acoustic model with the decoder.

    python -m benchmarks.gpu [--manifest FILE] [--word-lm FILE] [--token-lm FILE] [--only PART]

It needs only torch, triton, numba and transformers. Without a manifest or ANTIPHON_TEST_DATA it
runs the synthetic cases alone. Times are wall-clock times for one batch, the host's work included.
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

import antiphon  # noqa: F401  (switches the libraries' telemetry off)
from antiphon_kernels import CtcDecoder, NGramLM, Vocabulary
from antiphon_kernels.ctc.gpu.backend import PATHS, choose_path
from antiphon_kernels.fusion.models import prepare_fusion
from antiphon_kernels.gpu.decoder_paths import FIRST_PATH_VARIABLE
from antiphon_kernels.lm import load_builtin
from benchmarks import synthetic
from benchmarks.books_lms import WAV2VEC2_TOKENS
from benchmarks.logits import load_clips, pad

_DEVICE = torch.device("cuda", 0)
_BATCHES = 3  # different ones, so that the LM is not simply in the cache
_SECONDS = 0.4  # spent timing each figure


class Case(NamedTuple):
    name: str
    vocab: Vocabulary
    lm: NGramLM | None
    beam_size: int
    batches: list[tuple[torch.Tensor, np.ndarray]]
    keywords: Sequence[str] = ()
    stepwise: bool = False  # whether to time the slow paths too


def time_calls(
    calls: Sequence[Callable[[], Any]], warm: bool = True, seconds: float = _SECONDS
) -> tuple[float, list[Any]]:
    """The mean time of the calls in their median round, and what they return."""
    for call in calls * warm:
        call()
    rounds: list[float] = []
    while sum(rounds) < seconds:
        started = time.perf_counter()
        outputs = [call() for call in calls]  # each waits for the device
        rounds.append(time.perf_counter() - started)
    return statistics.median(rounds) / len(calls) * 1e3, outputs


def _real_cases(manifest: str, word_lm: NGramLM, token_lm: str | None) -> Iterator[Case]:
    clips = load_clips(manifest)
    vocab = Vocabulary(clips.tokens, clips.blank)

    def batches(size: int) -> list[tuple[torch.Tensor, np.ndarray]]:
        rng = np.random.default_rng(0)
        picks = [np.resize(rng.permutation(len(clips.texts)), size) for _ in range(_BATCHES)]
        padded = [pad([clips.log_probs[index] for index in pick]) for pick in picks]
        return [(torch.tensor(scores, device=_DEVICE), lengths) for scores, lengths in padded]

    usual = batches(32)
    frames = [(lengths.mean(), lengths.max()) for _, lengths in usual]
    print("Real batches of 32 have {:.0f} frames a row, {:.0f} at most".format(*np.mean(frames, 0)))
    if token_lm:
        lm = NGramLM.load(token_lm, vocab, "token")
        print(f"Token LM: {lm}")
        yield Case("greedy, token LM", vocab, lm, 1, usual, stepwise=True)
        yield Case("beam 16, token LM", vocab, lm, 16, usual)
    words = sorted({word for text in clips.texts for word in text.split() if len(word) > 6})
    for beam_size in (16, 32, 64):
        yield Case(f"beam {beam_size}, word LM", vocab, word_lm, beam_size, usual)
    yield Case(f"beam 16, word LM, {len(words)} keywords", vocab, word_lm, 16, usual, words)
    for size in (1, 256):
        yield Case(f"beam 16, word LM, batch {size}", vocab, word_lm, 16, batches(size))


def _synthetic_cases() -> Iterator[Case]:
    vocab = synthetic.vocabulary()
    lm, arrays = synthetic.lm(vocab), [synthetic.batch(seed) for seed in range(_BATCHES)]
    batches = [(torch.tensor(scores, device=_DEVICE), lengths) for scores, lengths in arrays]
    yield Case("greedy, V = 1025, 6-gram", vocab, lm, 1, batches, stepwise=True)
    yield Case("beam 16, V = 1025, 6-gram", vocab, lm, 16, batches)


def _time_case(case: Case) -> str:
    def timed(warm: bool = True, **options: Any) -> tuple[float, list[tuple[int, ...]]]:
        decoder = CtcDecoder(case.vocab, case.lm, beam_size=case.beam_size, **options)
        decode = partial(decoder.decode, keywords=decoder.compile_keywords(case.keywords))
        calls = [partial(decode, *batch) for batch in case.batches]
        milliseconds, results = time_calls(calls, warm)
        return milliseconds, [result.tokens for batch in results for result in batch]

    one_thread, expected = timed(backend="cpu", threads=1)
    cells, same = [], len(expected)
    for path in PATHS[:-1]:
        os.environ[FIRST_PATH_VARIABLE] = path
        if path.startswith("steps") and not case.stepwise:
            cells.append("")
        elif choose_path(prepare_fusion(case.vocab, case.lm), _DEVICE).path != path:
            cells.append("failed")
        else:
            milliseconds, tokens = timed(warm=path != "steps")  # which has nothing to warm
            cells.append(f"{milliseconds:.2f}")
            same = min(same, sum(map(tuple.__eq__, tokens, expected)))
    del os.environ[FIRST_PATH_VARIABLE]
    cells += [f"{one_thread:.2f}", f"{timed(backend='cpu')[0]:.2f}", f"{same}/{len(expected)}"]
    return table_line(case.name, cells)


def _time_model(name: str, network: Any, vocab: Vocabulary, lm: NGramLM | None) -> None:
    """Ten-second clips to results, at the default beam."""
    from antiphon.speech.ctc.gpu_runtime import GpuRuntime
    from antiphon.speech.runtimes.cuda import GpuModel
    from benchmarks.gpu_models import noise

    runtime, decoder = GpuRuntime(network, vocab, str(_DEVICE)), CtcDecoder(vocab, lm)
    print(f"{name}: {runtime.paths}", *runtime.notes, sep="\n  ")
    eager = GpuModel(network, len(vocab), _DEVICE, "fp32", captured=False)

    def on_cpu(model: Any, clips: list[np.ndarray]) -> Any:
        return decoder.decode(*pad(model.run(clips)))

    def joined(clips: list[np.ndarray]) -> Any:
        weights = {"lm_weight": decoder.lm_weight, "word_bonus": decoder.word_bonus}
        per_row = {
            key: [value] * len(clips) for key, value in (*weights.items(), ("keywords", None))
        }
        return runtime.decode(clips, decoder, n_best=1, **per_row)

    batches = [[noise(10, seed) for seed in range(size)] for size in (1, 8, 32)]
    joined([noise(7, 0)] * 3)  # checks the LM
    started = time.perf_counter()
    joined([noise(5, 0)] * 3)
    print(f"  a new shape's first batch takes {time.perf_counter() - started:.2f} s", flush=True)
    fp32 = [time_calls([partial(on_cpu, eager, clips)])[0] for clips in batches]
    eager.set_precision("fp16")
    for clips, first in zip(batches, fp32, strict=True):
        ways = [partial(on_cpu, eager), partial(on_cpu, runtime), joined, runtime.run]
        times = [first, *(time_calls([partial(way, clips)])[0] for way in ways)]
        cells = [*(f"{each:.2f}" for each in times), f"{len(clips) * 1e4 / times[3]:,.0f}"]
        print(table_line(f"  batch {len(clips)}", cells), flush=True)


def table_line(name: str, cells: Sequence[str]) -> str:
    return f"{name:<34}" + "".join(f"{cell:>13}" for cell in cells)


def main() -> None:
    parser = argparse.ArgumentParser(
        description="Time the GPU paths against each other and the CPU."
    )
    default_manifest = "librispeech" if os.environ.get("ANTIPHON_TEST_DATA") else None
    parser.add_argument("--manifest", default=default_manifest)
    parser.add_argument("--word-lm", help="by default en-us, which needs the pocketsphinx package")
    parser.add_argument("--token-lm", help="an LM over the characters of wav2vec2")
    parser.add_argument("--only", choices=["decoders", "models"])
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        raise SystemExit("this benchmark needs a CUDA device")
    word_lm = NGramLM.load(arguments.word_lm, unit="word") if arguments.word_lm else None
    if arguments.manifest:
        word_lm = word_lm or load_builtin()
    print(
        f"{torch.cuda.get_device_name(_DEVICE)}, {os.cpu_count()} cores, torch {torch.__version__}"
    )
    print(f"Word LM: {word_lm}")

    if arguments.only != "models":
        cases = list(_synthetic_cases())
        if arguments.manifest and word_lm:
            cases[:0] = _real_cases(arguments.manifest, word_lm, arguments.token_lm)
        print(table_line("Decoding, ms", [*PATHS[:-1], "cpu, 1 core", "cpu, all", "same tokens"]))
        for case in cases:
            print(_time_case(case), flush=True)
    if arguments.only != "decoders":
        from benchmarks.gpu_models import parakeet, wav2vec2_base

        ways = ["fp32, cpu", "fp16, cpu", "graph, cpu", "one graph", "model alone", "x real time"]
        print(table_line("Model, decoder; ms", ways))
        letters, pieces = Vocabulary(WAV2VEC2_TOKENS), synthetic.vocabulary()
        _time_model("wav2vec2-base", wav2vec2_base(letters), letters, word_lm)
        _time_model("parakeet-ctc-0.6b", parakeet(pieces), pieces, synthetic.lm(pieces))


if __name__ == "__main__":
    main()
