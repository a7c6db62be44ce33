"""Small files that KenLM's `build_binary` made from random models. `__main__` makes them again."""

from pathlib import Path

from tests.kernels.lm.plain import random_model

FOLDER = Path(__file__).parent
ORDER = 4
WORDS = ["the", "cat", "a", "at", "hat", "that", "café", "extraordinarily"]
TOKENS = list("CATHE|")
EXACT = {
    "probing": "probing",
    "sparse-probing": "-p 2.3 probing",
    "rest-probing": "-r LOWER probing",
    "trie": "trie",
    "array-trie": "-a 255 trie",
}
QUANTIZED = {"quantized-trie": "-q 8 trie", "quantized-array-trie": "-q 5 -b 3 -a 2 trie"}


def model(words=WORDS, order=ORDER):
    """KenLM needs every n-gram's prefix. Many lack their suffix, and the markers are not first."""
    listed = random_model(0, order, words, size=50)
    prefixes = {ngram[:end]: (-1.5, 0) for ngram in listed for end in range(1, len(ngram))}
    return {
        ngram: (log_prob - 1, backoff if len(ngram) < order and ngram != ("<unk>",) else 0)
        for ngram, (log_prob, backoff) in sorted((prefixes | listed).items())
    }


def binary(name):
    return FOLDER / f"{name}.bin"
