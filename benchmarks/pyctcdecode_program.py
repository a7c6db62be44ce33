"""A program written for pyctcdecode. `benchmarks.from_pyctcdecode` runs it with both imports.

Reads a JSON file that names the clips and the LM, and prints each case's texts and CPU time.
"""

import json
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from pyctcdecode import build_ctcdecoder

_LEAST_SECONDS = 2.0  # a shorter pass is repeated, and the mean is taken


def main() -> None:
    job = json.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))
    with np.load(job["log_probs"]) as stored:
        clips = [stored[name] for name in stored.files]

    start = time.process_time()
    decoder = build_ctcdecoder(job["labels"], job["lm"])
    decoder.decode_beams(clips[0], hotwords=["A"])
    report = {"start_up": time.process_time() - start, "has_torch": bool(find_spec("torch"))}

    calls = {
        "decode": lambda n, beam: decoder.decode(clips[n], beam),
        "decode_beams": lambda n, beam: decoder.decode_beams(clips[n], beam)[0][0],
        "hotwords": lambda n, beam: decoder.decode(clips[n], beam, hotwords=job["hotwords"][n]),
    }
    cases = []
    for call, beam in job["cases"]:
        start, passes = time.process_time(), 0
        while (seconds := time.process_time() - start) < _LEAST_SECONDS:
            texts = [calls[call](n, beam) for n in range(len(clips))]
            passes += 1
        cases.append([texts, seconds / passes])
    print(json.dumps(report | {"cases": cases}))


if __name__ == "__main__":
    main()
