"""Real files from many toolkits, against KenLM where the peers' environment has been built."""

import json
import subprocess

import numpy as np
import pytest

from antiphon_kernels import NGramLM
from antiphon_kernels.lm import build_lm
from benchmarks.books_lms import PEERS
from tests.kernels.lm.plain import LETTERS, walk

pytestmark = pytest.mark.usefixtures("own_cache")

KENLM_SCORES = """
import json, sys, kenlm
def scores(path, sentences):
    try:
        model = kenlm.Model(path)
    except (OSError, UnicodeDecodeError):
        return None
    return [score for words in sentences for score, _, _ in model.full_scores(" ".join(words))]
print(json.dumps({path: scores(path, each) for path, each in json.load(sys.stdin).items()}))
"""


@pytest.fixture(scope="module")
def models(test_data):
    """Each file as a word model, but for the training text."""
    paths = [path for path in test_data.glob("arpa/*/*") if path.suffix != ".txt"]
    return {path: NGramLM.load(path, unit="word", cache=False) for path in paths}


def likely_sentence(lm, rng):
    """Follows the model's long n-grams, with a stray or unknown word now and then."""
    states, sentence = [lm.start], []
    for _ in range(12):
        scores, next_states = lm.advance(states)
        label = 3 + (scores[0, 3:] + rng.gumbel(size=len(lm.words) - 3)).argmax()
        label = label if rng.random() < 0.8 else rng.integers(3, len(lm.words))
        sentence.append(lm.words[label] if rng.random() < 0.95 else "unheard-of")
        states = next_states[:, label]
    return sentence


def test_every_file_loads_and_its_level_is_detected(models):
    assert len(models) > 20
    for path in models:
        expected = "token" if "token" in path.name else "word"
        assert NGramLM.load(path, LETTERS, cache=False).unit == expected, path


def test_scores_are_kenlms_wherever_it_loads_the_file_or_our_copy(models, tmp_path):
    if not (PEERS / "lmplz").exists():
        pytest.skip("benchmarks/install_peers.sh has not been run")
    copies = {tmp_path / f"{path.name}.arpa": lm for path, lm in models.items() if not lm.probing}
    for path, lm in copies.items():
        lm.save(path)
    every = models | copies
    rng = np.random.default_rng(0)
    asked = {str(path): [likely_sentence(lm, rng) for _ in range(4)] for path, lm in every.items()}
    command = [PEERS / "python", "-c", KENLM_SCORES]
    answer = subprocess.run(command, input=json.dumps(asked), capture_output=True, text=True)
    assert answer.returncode == 0, answer.stderr[-2000:]
    theirs = json.loads(answer.stdout)
    assert sum(scores is not None for scores in theirs.values()) >= 25
    for path, lm in every.items():
        if expected := theirs[str(path)]:
            ours = np.concatenate([walk(lm, sentence) for sentence in asked[str(path)]])
            np.testing.assert_allclose(ours / np.log(10), expected, atol=1e-4, err_msg=str(path))


@pytest.mark.parametrize("form", ["probing", "trie"])
def test_a_kenlm_binary_has_the_scores_of_its_arpa_file(models, test_data, form):
    folder = test_data / "arpa/toolkits"
    binary, arpa = models[folder / f"lmplz-3gram.{form}.bin"], models[folder / "lmplz-3gram.arpa"]
    assert binary.num_ngrams == arpa.num_ngrams
    for seed in range(10):
        sentence = likely_sentence(arpa, np.random.default_rng(seed))
        np.testing.assert_allclose(walk(binary, sentence), walk(arpa, sentence), atol=1e-5)


def test_a_sphinx_binary_has_the_scores_of_its_arpa_file(models, test_data):
    binary, arpa = (models[test_data / f"arpa/public/sphinx-100.lm.{end}"] for end in ("bin", "gz"))
    for seed in range(10):
        sentence = likely_sentence(arpa, np.random.default_rng(seed))
        np.testing.assert_allclose(walk(binary, sentence), walk(arpa, sentence), atol=1e-2)


@pytest.mark.parametrize(
    ("name", "order", "prune"),
    [("lmplz-3gram.arpa", 3, []), ("lmplz-4gram-pruned.arpa.gz", 4, [0, 0, 1])],
)
def test_a_built_model_is_lmplzs(models, test_data, name, order, prune):
    theirs = models[test_data / "arpa/toolkits" / name]
    ours = build_lm(test_data / "arpa/toolkits/train.txt", vocab=LETTERS, order=order, prune=prune)
    assert ours.num_ngrams == theirs.num_ngrams
    for seed in range(10):
        sentence = likely_sentence(theirs, np.random.default_rng(seed))
        np.testing.assert_allclose(walk(ours, sentence), walk(theirs, sentence), atol=1e-4)
