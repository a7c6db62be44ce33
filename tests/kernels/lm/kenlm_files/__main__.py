"""Run in an environment with the `kenlm` module, and with `build_binary` on the PATH.

python -m tests.kernels.lm.kenlm_files
"""

import json
import random
import subprocess
import tempfile
from pathlib import Path

import kenlm

from tests.kernels.lm import kenlm_files as files
from tests.kernels.lm.plain import as_arpa


def build(name, options, model, order):
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder) / f"{n}.arpa" for n in range(1, order + 1)]
        for n, path in enumerate(paths, 1):
            kept = {ngram: (each[0], each[1] * (len(ngram) < n)) for ngram, each in model.items()}
            path.write_text(as_arpa(kept, n), encoding="utf-8")
        lower = " ".join(map(str, paths[:-1]))
        flags = [flag.replace("LOWER", lower) for flag in options.split()]
        command = ["build_binary", "-S", "50M", *flags, paths[-1], files.binary(name)]
        subprocess.run(command, check=True)


for name, options in (files.EXACT | files.QUANTIZED).items():
    build(name, options, files.model(), files.ORDER)
for kind in ("probing", "trie"):
    build(f"token-{kind}", kind, files.model(files.TOKENS, 2), 2)
    no_markers = {
        ngram: each for ngram, each in files.model(order=2).items() if "<" not in str(ngram)
    }
    build(f"no-markers-{kind}", f"-s {kind}", no_markers, 2)
build("no-words", "-v trie", files.model(order=2), 2)

rng = random.Random(0)
sentences = [" ".join(rng.choices([*files.WORDS, "unheard"], k=6)) for _ in range(30)]
models = {name: kenlm.Model(str(files.binary(name))) for name in files.QUANTIZED}
totals = {
    name: {sentence: round(model.score(sentence), 5) for sentence in sentences}
    for name, model in models.items()
}
(files.FOLDER / "scores.json").write_text(json.dumps(totals, indent=1) + "\n")
