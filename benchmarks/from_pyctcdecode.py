"""One pyctcdecode program, before and after its import is changed: WER and CPU time.

    python -m benchmarks.from_pyctcdecode [MANIFEST...] [--text FILE | --lm FILE] [--peer PYTHON]

The changed program runs in a new environment that holds `kernels/` alone, with empty caches.
Hotwords come from `keywords.jsonl` or `terms.txt` beside a manifest.
"""

import argparse
import json
import os
import subprocess
import tempfile
import venv
from pathlib import Path
from typing import Any

import numpy as np

from antiphon.evaluation.wer import count_errors
from antiphon_kernels import Vocabulary
from antiphon_kernels.files import read_text
from benchmarks.books_lms import peer, word_lm
from benchmarks.logits import Clips, load_clips
from benchmarks.manifests import keywords_beside, manifest_path, rows_by_clip

_PROGRAM = Path(__file__).with_name("pyctcdecode_program.py")
_KERNELS = Path(__file__).resolve().parent.parent / "kernels"
_BEAMS = 100, 32


def _install_alone(folder: Path) -> list[Path]:
    """The command that runs the changed program."""
    venv.create(folder / "venv", with_pip=True)
    python, program = folder / "venv" / "bin" / "python", folder / "program.py"
    subprocess.run([python, "-m", "pip", "install", "--quiet", _KERNELS], check=True)
    source = read_text(_PROGRAM)
    program.write_text(source.replace("from pyctcdecode ", "from antiphon_kernels.compat "))
    return [python, program]


def _hotwords(path: Path | None, clips: Clips) -> list[list[str]]:
    if path is None:
        return []
    if path.suffix == ".jsonl":
        rows = rows_by_clip(path)
        return [rows[name]["biasing_list"] for name in clips.names]
    terms = Vocabulary(clips.tokens, clips.blank).fold(read_text(path)).splitlines()
    return [terms] * len(clips.names)


def _run(command: list[Path], job: Path) -> Any:
    settings = {"OMP_NUM_THREADS": "1", "ANTIPHON_CACHE_DIR": str(job.with_name("cache"))}
    run = subprocess.run([*command, job], env=os.environ | settings, capture_output=True, text=True)
    if run.returncode:
        raise SystemExit(f"{command[0]} failed:\n{run.stderr[-2000:]}")
    return json.loads(run.stdout)


def _compare(manifest: str, lm: Path, commands: list[list[Path]], folder: Path) -> None:
    clips, source = load_clips(manifest), manifest_path(manifest).resolve()
    hotwords = _hotwords(keywords_beside(source), clips)
    calls = ["decode", "decode_beams", *(["hotwords"] if hotwords else [])]
    cases = [(call, beam) for call in calls for beam in _BEAMS]
    np.savez(folder / "clips.npz", *clips.log_probs)
    job = {"labels": clips.tokens, "lm": lm, "log_probs": folder / "clips.npz"}
    text = json.dumps(job | {"hotwords": hotwords, "cases": cases}, default=str)
    (folder / "job.json").write_text(text, encoding="utf-8")
    before, after = (_run(command, folder / "job.json") for command in commands)

    print(f"\n{source.parent.name}, {clips.seconds:.0f} s of audio")
    print(f"torch is {'' if after['has_torch'] else 'not '}in the new environment")
    print(f"Building and first call: {before['start_up']:.1f} s -> {after['start_up']:.1f} s")
    print(f"{'call':13} beam {'WER':>14} {'CPU seconds':>16} times as fast")
    for (call, beam), *runs in zip(cases, before["cases"], after["cases"], strict=True):
        old_wer, new_wer = (count_errors(clips.texts, texts).wer for texts, _ in runs)
        old, new = (seconds for _, seconds in runs)
        wers = f"{old_wer:5.2f} -> {new_wer:5.2f}"
        print(f"{call:13} {beam:4} {wers} {old:6.2f} -> {new:6.3f} {old / new:13.1f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="A pyctcdecode program with its import changed.")
    parser.add_argument("manifests", nargs="*", default=["librispeech", "earnings"])
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--text", help="what to build the LM from")
    source.add_argument("--lm", type=Path, help="an ARPA file or a KenLM binary")
    parser.add_argument("--peer", type=Path, help="a Python that has pyctcdecode and kenlm")
    arguments = parser.parse_args()
    lm, python = arguments.lm or word_lm(arguments.text), arguments.peer or peer("python")
    with tempfile.TemporaryDirectory() as temporary:
        commands = [[python, _PROGRAM], _install_alone(Path(temporary))]
        for manifest in arguments.manifests:
            _compare(manifest, lm, commands, Path(temporary))


if __name__ == "__main__":
    main()
