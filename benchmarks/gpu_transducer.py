"""A transducer's searches on a GPU by each path and on the CPU, and what fusion adds to a batch.

    python -m benchmarks.gpu_transducer [MANIFEST] [--model MODEL]

Times are wall-clock times for one batch, from the encoder's output on the device to results on the
host. The last column is the fastest path's time over the plain beam's, as a share of the encoder
and the plain beam together.
"""

import argparse
import os
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from antiphon.evaluation.manifest import read_manifest
from antiphon.speech.transducer.encoder import load_encoder
from antiphon.speech.types import SpeechSpec
from antiphon_kernels import TransducerDecoder
from antiphon_kernels.gpu.decoder_paths import FIRST_PATH_VARIABLE
from antiphon_kernels.lm import load_builtin
from antiphon_kernels.transducer.defaults import DEFAULT_BEAM_SIZE
from antiphon_kernels.transducer.gpu.backend import PATHS, choose_path
from benchmarks.encodings import DEFAULT_MODEL, SAMPLE_RATE, load_transducer
from benchmarks.gpu import table_line, time_calls
from benchmarks.manifests import manifest_path

_DEVICE = torch.device("cuda", 0)
_BATCHES = 3
_SIZES = (1, 32)

Batch = tuple[torch.Tensor, list[int]]


def _time_paths(
    decoder: TransducerDecoder, batches: Sequence[Batch], phrases: Sequence[str]
) -> tuple[dict[str, float], str]:
    """The milliseconds of each path that works, and how many rows get the CPU's tokens on all."""
    decode = partial(decoder.decode, keywords=decoder.compile_keywords(phrases))
    times: dict[str, float] = {}
    tokens: list[list[Any]] = []
    for path in PATHS:
        os.environ[FIRST_PATH_VARIABLE] = path
        if choose_path(decoder.fusion, decoder.network, _DEVICE).path == path:
            times[path], results = time_calls([partial(decode, *batch) for batch in batches])
            tokens.append([result.tokens for batch in results for result in batch])
    del os.environ[FIRST_PATH_VARIABLE]
    same = [len(set(row)) == 1 for row in zip(*tokens, strict=True)]
    return times, f"{sum(same)}/{len(same)}"


def main() -> None:
    parser = argparse.ArgumentParser(description="Time a transducer's searches on a GPU.")
    parser.add_argument("manifest", nargs="?", default="librispeech")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        raise SystemExit("this benchmark needs a CUDA device")
    clips, rng = read_manifest(manifest_path(arguments.manifest)), np.random.default_rng(0)
    words = sorted({word for clip in clips for word in clip.text.split() if len(word) > 6})
    decoder = partial(TransducerDecoder, *load_transducer(arguments.model))
    encoder = load_encoder(SpeechSpec(arguments.model), str(_DEVICE))
    searches = {
        "greedy": (decoder(), ()),
        "beam": (decoder(beam_size=DEFAULT_BEAM_SIZE), ()),
        f"beam, {len(words)} keywords": (decoder(), words),
        "beam, keywords, en-us": (decoder(load_builtin()), words),
    }
    print(f"{torch.cuda.get_device_name(_DEVICE)}, torch {torch.__version__}, {encoder.paths}")
    print(table_line("Decoding, ms", [*PATHS, "same tokens", "fusion adds"]))
    for size in _SIZES:
        picks = [np.resize(rng.permutation(len(clips)), size) for _ in range(_BATCHES)]
        audio = [[clips[index].samples(SAMPLE_RATE) for index in pick] for pick in picks]
        encoding, batches = time_calls([partial(encoder.encode_on_device, each) for each in audio])
        print(f"Batches of {size}: the encoder takes {encoding:.2f} ms")
        fastest: dict[str, float] = {}
        for name, (search, phrases) in searches.items():
            times, same = _time_paths(search, batches, phrases)
            fastest[name] = next(iter(times.values()))
            cells = [*(f"{times[path]:.2f}" if path in times else "failed" for path in PATHS), same]
            if phrases:
                plain = fastest["beam"]
                cells.append(f"{(fastest[name] - plain) / (encoding + plain):.1%}")
            print(table_line(f"  {name}", cells), flush=True)


if __name__ == "__main__":
    main()
