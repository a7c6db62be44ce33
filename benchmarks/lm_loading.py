"""Loading an ARPA file, against KenLM, and reopening its compiled form.

    python -m benchmarks.lm_loading [ARPA...]

Each load has a fresh process, and is timed after the imports. Ours includes starting numba and
reading its cache. The figures are the best of a few rounds, with the files in the page cache.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from antiphon_kernels import NGramLM, Vocabulary
from benchmarks import books_lms

_TIMED = """
import sys, time
{setup}
cpu, wall = time.process_time(), time.perf_counter()
model = {load}
print(time.process_time() - cpu, time.perf_counter() - wall)
"""
KENLM = _TIMED.format(setup="import kenlm", load="kenlm.Model(sys.argv[1])")
OURS = _TIMED.format(
    setup="from antiphon_kernels import NGramLM, Vocabulary",
    load="NGramLM.load(sys.argv[1], Vocabulary(sys.argv[2:]), cache=False)",
)


def load_seconds(python: str | Path, script: str, path: Path) -> tuple[float, float]:
    command = [python, "-c", script, path, *books_lms.WAV2VEC2_TOKENS]
    cpu, wall = subprocess.run(command, capture_output=True, check=True).stdout.split()
    return float(cpu), float(wall)


def _compare(arpa: Path, compiled: Path, rounds: int) -> str:
    lm = NGramLM.load(arpa, Vocabulary(books_lms.WAV2VEC2_TOKENS), cache=False)
    lm.save(compiled)
    times = [
        (
            load_seconds(books_lms.peer("python"), KENLM, arpa)[0],
            load_seconds(sys.executable, OURS, arpa)[0],
            *load_seconds(sys.executable, OURS, compiled),
        )
        for _ in range(rounds)
    ]
    kenlm, ours, reopen_cpu, reopen = map(min, zip(*times, strict=True))
    return (
        f"| {lm.unit} {lm.order}-gram | {lm.num_ngrams:,} | {kenlm:.2f} | {ours:.2f} "
        f"| {ours / kenlm:.2f} | {compiled.stat().st_size / 1e6:.0f} "
        f"| {1000 * reopen_cpu:.0f} | {1000 * reopen:.0f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Time the loading of LMs.")
    parser.add_argument("files", nargs="*", type=Path, help="by default, the two books LMs")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    files = arguments.files or [books_lms.word_lm(), books_lms.char_lm()]
    print("| LM | N-grams | KenLM, CPU s | Antiphon, CPU s | Ratio ", end="")
    print("| Compiled, MB | Reopening, CPU ms | Reopening, ms |", "|---" * 8 + "|", sep="\n")
    with tempfile.TemporaryDirectory() as folder:
        for arpa in files:
            print(_compare(arpa, Path(folder) / "compiled", arguments.rounds), flush=True)


if __name__ == "__main__":
    main()
