"""One LM as an ARPA file and as KenLM's binaries: loading, scores and search speed.

    python -m benchmarks.lm_binaries [ARPA] [--manifest MANIFEST]

Loading is timed as in `lm_loading`. Scores are of the manifest's words, against the `kenlm`
module's for the same file. The search is CTC's default beam, on one thread.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from antiphon.evaluation.wer import count_errors
from antiphon_kernels import CtcDecoder, NGramLM, Vocabulary
from antiphon_kernels.lm.ngrams import LN_10
from benchmarks import books_lms
from benchmarks.decoding import Timed, batches, timed
from benchmarks.lm_loading import KENLM, OURS, load_seconds
from benchmarks.logits import Clips, load_clips

_FORMS = ("probing", "trie", "-q 8 -a 255 trie")
_SCORES = """
import json, sys, kenlm
model = kenlm.Model(sys.argv[1])
print(json.dumps([each[0] for text in json.load(sys.stdin) for each in model.full_scores(text)]))
"""


def _build(arpa: Path, form: str, output: Path) -> Path:
    command = [str(books_lms.peer("build_binary")), "-S", "1G", *form.split()]
    subprocess.run([*command, arpa, output], capture_output=True, check=True)
    return output


def _largest_difference(lm: NGramLM, path: Path, texts: list[str]) -> float:
    """From KenLM's score for any word, in log10."""
    command = [str(books_lms.peer("python")), "-c", _SCORES, str(path)]
    theirs = subprocess.run(
        command, input=json.dumps(texts).encode(), capture_output=True, check=True
    )
    label_of = {word: label for label, word in enumerate(lm.words)} | {"</s>": -1}
    labels = [label_of.get(word, lm.unknown) for text in texts for word in [*text.split(), "</s>"]]
    return float(abs(lm.score_sentences(labels) / LN_10 - json.loads(theirs.stdout)).max())


def _search(lm: NGramLM, clips: Clips) -> Timed:
    decoder = CtcDecoder(Vocabulary(clips.tokens, clips.blank), lm, threads=1)
    return timed(lambda *batch: [each.text for each in decoder.decode(*batch)], batches(clips), 2)


def _report(files: dict[str, Path], clips: Clips, rounds: int) -> None:
    lms = {form: NGramLM.load(path, unit="word", cache=False) for form, path in files.items()}
    searches = [{form: _search(lm, clips) for form, lm in lms.items()} for _ in range(4 * rounds)]
    print(f"{lms['ARPA']}\n\n| Form | MB | KenLM, CPU s | Antiphon, CPU s ", end="")
    print("| Largest difference | Search, times real time | WER |", "|---" * 7 + "|", sep="\n")
    for form, path in files.items():
        kenlm, ours = (
            min(load_seconds(python, script, path)[0] for _ in range(rounds))
            for python, script in ((books_lms.peer("python"), KENLM), (sys.executable, OURS))
        )
        best = min((each[form] for each in searches), key=lambda run: run.seconds)
        print(
            f"| {form} | {path.stat().st_size / 1e6:.0f} | {kenlm:.2f} | {ours:.2f} "
            f"| {_largest_difference(lms[form], path, clips.texts):.0e} "
            f"| {clips.seconds / best.seconds:,.0f} "
            f"| {count_errors(clips.texts, best.outputs).wer:.2f} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description="Compare an ARPA file with its KenLM binaries.")
    parser.add_argument("arpa", nargs="?", type=Path, help="by default, the books' word 4-gram")
    parser.add_argument("--manifest", default="librispeech")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    arpa = arguments.arpa or books_lms.word_lm()
    with tempfile.TemporaryDirectory() as folder:
        built = {form: _build(arpa, form, Path(folder, str(n))) for n, form in enumerate(_FORMS)}
        _report({"ARPA": arpa, **built}, load_clips(arguments.manifest), arguments.rounds)


if __name__ == "__main__":
    main()
