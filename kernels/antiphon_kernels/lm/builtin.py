"""The built-in `en-us` model: CMU's general English trigram, from the pocketsphinx package."""

import itertools
from dataclasses import replace
from functools import cache
from importlib import metadata
from pathlib import Path
from string import ascii_lowercase

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.errors import LmError
from antiphon_kernels.lm.automaton.from_ngrams import word_automaton
from antiphon_kernels.lm.automaton.layout import Automaton
from antiphon_kernels.lm.automaton.lookup import score_rows
from antiphon_kernels.lm.formats.compiled import CompiledLm
from antiphon_kernels.lm.formats.compiled_cache import load_cached
from antiphon_kernels.lm.formats.detection import compile_ngrams
from antiphon_kernels.lm.formats.input_file import InputFile
from antiphon_kernels.lm.formats.sphinx import read_sphinx
from antiphon_kernels.lm.model import NGramLM
from antiphon_kernels.lm.ngrams import MARKERS, UNKNOWN, NGrams, NGramTable, link_ngrams

NAME = "en-us"
_REVISION = 1  # raise it with any change here, so that caches are made again
_FILE = "pocketsphinx/model/en-us/en-us.lm.bin"

# What an acoustic model spells, and what the LM's text has in its place.
_WRITTEN_FORMS = {
    "mister": "mr",
    "missus": "mrs",
    "doctor": "dr",
    "saint": "st",
    "junior": "jr",
    "senior": "sr",
    "mount": "mt",
    "professor": "prof",
    "sergeant": "sgt",
    "limited": "ltd",
    "versus": "vs",
    "etcetera": "etc",
    "okay": "ok",
    "email": "e-mail",
    "emails": "e-mails",
    "goodbye": "good-bye",
    **{letter: f"{letter}." for letter in ascii_lowercase},
    **{f"{letter}'s": f"{letter}.'s" for letter in ascii_lowercase},
}


@cache
def load_builtin() -> NGramLM:
    """The `en-us` word trigram. The first call on a machine compiles it, in a few seconds."""
    try:
        path = Path(str(metadata.distribution("pocketsphinx").locate_file(_FILE)))
    except metadata.PackageNotFoundError:
        raise LmError(f"the {NAME} LM needs the pocketsphinx package: install it") from None
    return NGramLM(load_cached(path, f"{NAME} {_REVISION}", lambda: _compile(path)))


def _compile(path: Path) -> CompiledLm:
    ngrams = add_spoken_forms(read_sphinx(InputFile(path)), _WRITTEN_FORMS)
    unigrams = ngrams.levels[0].log_probs
    unigrams[UNKNOWN] = unigrams[len(MARKERS) :].min()  # the file has no <unk>
    return replace(compile_ngrams(ngrams, None, "word", NAME), name=NAME)


def add_spoken_forms(ngrams: NGrams, written_forms: dict[str, str]) -> NGrams:
    """Let each spoken word also count wherever its written form stood in the model's text.

    The written forms stay as they are, for the acoustic models that write them.
    """
    ids = {word: index for index, word in enumerate(ngrams.words)}
    pairs = [
        (ids.setdefault(spoken, len(ids)), ids[written])
        for spoken, written in written_forms.items()
        if written in ids
    ]
    spoken_ids, written_ids = np.array(pairs, np.int32).reshape(-1, 2).T
    as_spoken = np.arange(len(ids), dtype=np.int32)
    as_spoken[written_ids] = spoken_ids
    # Each word's old ids: its own, and its written form's.
    spellings = np.full((2, len(ids)), -1, np.int32)
    spellings[0, : len(ngrams.words)] = np.arange(len(ngrams.words))
    spellings[1, spoken_ids] = written_ids

    original = word_automaton(ngrams)
    tables = []
    for order, level in enumerate(ngrams.levels, 1):
        rows = ngrams.rows(order)
        changed = np.flatnonzero((spellings[1, as_spoken[rows]] >= 0).any(axis=1))
        # These come first, and so replace the rows that they repeat. The likeliest of the
        # n-grams that become one gives it its back-off weight.
        changed = changed[np.argsort(-_joint(original, rows[changed]), kind="stable")]
        spoken_rows = as_spoken[rows[changed]]
        log_probs = _pooled(original, spellings, spoken_rows)
        log_probs -= _pooled(original, spellings, spoken_rows[:, :-1])
        spoken = NGramTable(spoken_rows, log_probs.astype(np.float32), level.backoffs[changed])
        written = NGramTable(rows, level.log_probs, level.backoffs)
        tables.append(NGramTable.join([spoken, written]).without_repeats())
    return link_ngrams(list(ids), tables)


def _pooled(
    automaton: Automaton, spellings: NDArray[np.int32], rows: NDArray[np.int32]
) -> NDArray[np.float64]:
    """The log probability of each row of words, however each word is spelled."""
    total = np.full(len(rows), -np.inf)
    for choice in itertools.product((0, 1), repeat=rows.shape[1]):
        total = np.logaddexp(total, _joint(automaton, spellings[np.array(choice, int), rows]))
    return total


def _joint(automaton: Automaton, rows: NDArray[np.int32]) -> NDArray[np.float64]:
    return np.asarray(score_rows(automaton, rows).sum(axis=1, dtype=np.float64))
