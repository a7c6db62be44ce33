"""`antiphon lm build` against KenLM's lmplz: a pruned word 4-gram, from text to ARPA file.

    python -m benchmarks.lm_building [--text FILE]

Every hundredth line is held out, and KenLM's `query` gives both models' perplexity on those.
Times are those of the whole command, start-up included.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks import books_lms


class Result(NamedTuple):
    ngrams: int
    perplexity: float
    cpu_seconds: float
    gigabytes: float


def _split(text: Path, train: Path, held_out: Path) -> None:
    with (
        books_lms.open_text(text) as lines,
        train.open("w", encoding="utf-8") as most,
        held_out.open("w", encoding="utf-8") as rest,
    ):
        for number, line in enumerate(lines):
            (most if number % 100 else rest).write(line.lower())  # as `lm build` spells it


def _measure(command: Sequence[str | Path], arpa: Path, held_out: Path) -> Result:
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(command, stdout=log, stderr=log)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        if process.returncode:
            log.seek(0)
            raise SystemExit(f"{command[0]} failed:\n{log.read().decode()[-2000:]}")
    with arpa.open("rb") as file:
        ngrams = sum(map(int, re.findall(rb"ngram \d+=(\d+)", file.read(1000))))
    query = [books_lms.peer("query"), "-v", "summary", arpa]
    summary = subprocess.run(query, input=held_out.read_bytes(), capture_output=True, check=True)
    perplexity = float(re.findall(rb"including OOVs:\s*(\S+)", summary.stdout)[0])
    return Result(ngrams, perplexity, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9)


def main() -> None:
    parser = argparse.ArgumentParser(description="Time the building of a word 4-gram.")
    parser.add_argument("--text", help="by default, books.txt.xz under ANTIPHON_TEST_DATA")
    text = books_lms.text_path(parser.parse_args().text)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        train, held_out, arpa = folder / "train.txt", folder / "held-out.txt", folder / "lm.arpa"
        _split(text, train, held_out)
        lmplz = books_lms.lmplz_command(books_lms.WORD_OPTIONS, folder)
        theirs = _measure([*lmplz, "--text", train, "--arpa", arpa], arpa, held_out)
        build = [sys.executable, "-m", "antiphon", "lm", "build", "--order", "4", "--unit", "word"]
        ours = _measure([*build, "--prune", "0,0,1", train, "-o", arpa], arpa, held_out)

    print("| Builder | N-grams | Perplexity | CPU s | Peak memory, GB |\n|---|---|---|---|---|")
    for name, row in (("lmplz", theirs), ("Antiphon", ours)):
        figures = f"{row.perplexity:.3f} | {row.cpu_seconds:.1f} | {row.gigabytes:.2f}"
        print(f"| {name} | {row.ngrams:,} | {figures} |")
    print("| Ratio |", " | ".join(f"{a / b:.3f}" for a, b in zip(ours, theirs, strict=True)), "|")


if __name__ == "__main__":
    main()
