"""`kernels/` as a package of its own."""

import subprocess
import sys
import tomllib
from pathlib import Path

from tests.kernels.lm.kenlm_files import binary

ROOT = Path(__file__).parents[3]
PROGRAM = """
import sys
import numpy as np
from antiphon_kernels import CtcDecoder, NGramLM, Vocabulary
from antiphon_kernels.compat import build_ctcdecoder

labels, scores = ["", " ", "a", "c", "t"], np.eye(5)[[3, 2, 4]]
for path in sys.argv[1:]:
    assert build_ctcdecoder(labels, path).decode_beams(scores, hotwords=["at"])[0][0] == "cat"
    decoder = CtcDecoder(Vocabulary(labels), NGramLM.load(path))
    assert decoder.decode(scores[None] * 20 - 20, keywords=["Cat"])[0].text == "Cat"
print(*sys.modules)
"""


def test_loading_lms_and_decoding_import_neither_torch_nor_the_service(arpa):
    command = [sys.executable, "-P", "-c", PROGRAM, arpa, binary("trie"), binary("probing")]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert {"torch", "triton", "transformers", "antiphon", "kenlm"}.isdisjoint(loaded)
    assert "antiphon_kernels.compat" in loaded


def test_its_version_and_requirements_are_the_services():
    whole, alone = (
        tomllib.loads((folder / "pyproject.toml").read_text())["project"]
        for folder in (ROOT, ROOT / "kernels")
    )
    required = set(alone["dependencies"]).union(*alone["optional-dependencies"].values())
    assert required <= set(whole["dependencies"])
    assert alone["version"] == whole["version"]
