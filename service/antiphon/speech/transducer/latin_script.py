"""Keeps a multilingual transducer to Latin letters when the caller's language is written in them.

The model takes no language prompt, and on a word or two it guesses: "Stop" comes out as "Стоп".
"""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from antiphon_kernels import TransducerNetwork, Vocabulary

_PENALTY = 1000.0  # of a logit: no token survives it


def is_latin(texts: Iterable[str]) -> bool:
    """Whether all their letters are."""
    letters = filter(str.isalpha, set().union(*texts))
    return all("LATIN" in unicodedata.name(letter, "") or letter in "ªº" for letter in letters)


def are_written_in_latin(languages: Sequence[str]) -> bool:
    """False if there are none."""
    if not languages:
        return False
    from babel.core import get_global

    return all("_Latn_" in get_global("likely_subtags").get(code, "") for code in languages)


def latin_only(network: TransducerNetwork, vocab: Vocabulary) -> TransducerNetwork:
    others = [token for token, text in enumerate(vocab.spellings) if not is_latin([text])]
    if not others:
        return network
    bias = network.head.bias.copy()
    bias[others] -= np.float32(_PENALTY)
    return replace(network, head=network.head._replace(bias=bias))
