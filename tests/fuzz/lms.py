"""Damaged LM files. Each is refused with `LmError`, or can be used in every way."""

import gzip
import json
import math
import re
import struct
from functools import partial

import numpy as np

from antiphon_kernels import CtcDecoder, DecodeError, LmError, NGramLM
from antiphon_kernels.lm.formats import compiled as store
from antiphon_kernels.lm.formats.sphinx import MAGIC as SPHINX_MAGIC
from tests.fuzz.mutation import FLOATS, INTEGERS, NOT_FINITE, mutate_bytes, mutate_json, mutate_text
from tests.fuzz.runner import Target
from tests.kernels.ctc.speaking import say
from tests.kernels.lm import kenlm_files
from tests.kernels.lm.plain import ARPA, LETTERS, as_arpa, random_model

WORDS, TOKENS = ["the", "cat", "a", "at"], list("CAT|")
ARPA_FILES = [
    ARPA,
    *(as_arpa(random_model(0, n, each, 4), n) for n in (1, 2, 4) for each in (WORDS, TOKENS)),
]
ARPA_PIECES = (
    *("\n", "\r\n", "\r", "\t", " ", "\0", "\x0b", "\x85", "\u2028", "\ufeff", "é", "|", "▁", "Ā"),
    *("<s>", "</s>", "<UNK>", "<pad>", "\\data\\", "\\end\\", "\\2-grams:", "ngram 4=0\n", "0"),
    *("-inf", "inf", "nan", "-1e38", "1e38", "-1e999", "1e-999", "-", ".", "-1e", "9", "-99"),
)
ARPA_NUMBERS = (
    "0",
    "-0",
    "-99",
    "-inf",
    "-1e38",
    "1e38",
    "-1e999",
    "1e-999",
    "98",
    "-" + "9" * 400,
)
ARPA_WORDS = (
    *WORDS,
    *TOKENS,
    "<s>",
    "</s>",
    "<UNK>",
    "<pad>",
    "The",
    "é",
    "ß",
    "▁",
    "'",
    "a" * 999,
)
SPEECH = say("THE (C/A)AT (A/T) ZQ", LETTERS, certainty=4.0)


def arpa(folder):
    def generate(rng):
        text = rng.choice(ARPA_FILES)
        if rng.random() < 0.5:
            text = mutate_text(rng, text, ARPA_PIECES, piece=r"\S+|\s")
        else:  # the layout stays valid, so more of these load
            for _ in range(rng.choice((1, 2, 8))):
                text = _replace_field(rng, text)
        data = gzip.compress(text.encode(), mtime=0) if rng.random() < 0.1 else text.encode()
        return mutate_bytes(rng, data) if rng.random() < 0.2 else data

    return Target(generate, partial(_use, folder))


def sphinx(folder):
    files = [sphinx_parts(random_model(0, order, WORDS, 6), order) for order in (1, 2, 3, 4)]

    def generate(rng):
        parts = list(rng.choice(files))
        for at in rng.choices(range(len(parts)), k=rng.choice((1, 1, 2))):
            parts[at] = mutate_bytes(rng, parts[at])
        return SPHINX_MAGIC + b"".join(parts)

    return Target(generate, partial(_use, folder))


def kenlm(folder):
    files = [path.read_bytes() for path in sorted(kenlm_files.FOLDER.glob("*.bin"))]

    def generate(rng):
        data = rng.choice(files)
        for _ in range(rng.choice((1, 1, 2, 8))):
            end = rng.choice((256, len(data), len(data)))  # the counts and settings come first
            data = mutate_bytes(rng, data[:end]) + data[end:]
        return data

    return Target(generate, partial(_use, folder))


def compiled(folder):
    """The checksum is made to fit, as anyone could make it, so the checks behind it are reached."""
    files = [_compiled_parts(folder, text) for text in ARPA_FILES]

    def generate(rng):
        header, arrays = rng.choice(files)
        arrays = [array.copy() for array in arrays]
        for array in rng.choices(arrays, (4, 4, 1, 1), k=rng.choice((0, 1, 1, 2, 4))):
            _mutate_array(rng, array)
        if rng.random() < 0.15:
            at = rng.randrange(len(arrays))
            arrays[at] = arrays[at][: rng.randrange(len(arrays[at]) + 1)]
        header = header | {"lengths": [len(array) for array in arrays]}
        if rng.random() < 0.2:
            header = header | {"order": rng.randint(1, 5), "start": rng.randrange(4)}
        return _sealed(mutate_json(rng, header) if rng.random() < 0.3 else header, arrays)

    return Target(generate, partial(_use, folder))


@np.errstate(over="raise", invalid="raise")
def _use(folder, data):
    (folder / "lm").write_bytes(data)
    try:
        lm = NGramLM.load(folder / "lm", LETTERS, cache=False)
    except LmError:
        return "refused"
    states = _reachable(lm) if lm.probing else np.arange(len(lm.automaton.states))
    scores, next_states = lm.advance(states)
    assert not np.isnan(scores).any()
    assert np.isin(next_states, states).all()
    assert np.isfinite(lm.final(states)).all()
    for beam_size in (1, 8):
        try:
            decoder = CtcDecoder(LETTERS, lm, beam_size=beam_size, threads=1)
        except DecodeError as error:
            assert "cannot spell any word" in str(error)
            return "unspellable"
        assert isinstance(decoder.decode(SPEECH, keywords=["cat"])[0].text, str)
    if not lm.probing:
        lm.save(folder / "again.arpa")
        lm.save(folder / "again")
        assert NGramLM.load(folder / "again").words == lm.words
    return "decoded"


def _reachable(lm):
    states, count = np.array([lm.start]), 0
    while len(states) > count:
        states, count = np.union1d(states, lm.advance(states)[1]), len(states)
    return states


def _replace_field(rng, text):
    """Another word or number, in one place or in all."""
    field = rng.choice(list(re.finditer(r"(?<=\s)[^\s\\=]+(?=\s)", text)))
    new = rng.choice(ARPA_NUMBERS if field[0][-1].isdigit() else ARPA_WORDS)
    if rng.random() < 0.5:
        return text[: field.start()] + new + text[field.end() :]
    return re.sub(rf"(?<=\s){re.escape(field[0])}(?=\s)", new, text)


def sphinx_parts(model, order):
    """A trie binary after its magic. The trie runs backwards, so every suffix is added."""
    listed = {ngram[at:] for ngram in model for at in range(len(ngram))}
    levels = [
        sorted((ngram for ngram in listed if len(ngram) == n), key=lambda ngram: ngram[::-1])
        for n in range(1, order + 1)
    ]
    words, counts = [word for (word,) in levels[0]], [len(level) for level in levels]

    def first_children(level):
        below = levels[level + 1] if level + 1 < order else []
        sizes = [sum(child[1:] == ngram for child in below) for ngram in levels[level]]
        return np.cumsum([0, *sizes]).tolist()

    parts = [struct.pack(f"<B{order}I", order, *counts)]
    if order > 1:
        weights = np.linspace(-1, -5, 1 << 16, dtype="<f4") / np.float32(math.log(1.0001))
        parts.append(bytes(4) + weights.tobytes() * (2 * order - 3))
    parts.append(b"".join(struct.pack("<ffI", -2e4, -5e3, first) for first in first_children(0)))
    word_bits = len(words).bit_length()
    for level in range(1, order):
        last = level == order - 1
        child_at = word_bits + (16 if last else 32)
        width = child_at + (0 if last else counts[level + 1].bit_length())
        previous = [*(words.index(ngram[0]) for ngram in levels[level]), 0]
        records = enumerate(zip(previous, first_children(level), strict=True))
        packed = sum((word | first << child_at) << at * width for at, (word, first) in records)
        parts.append(packed.to_bytes((len(previous) * width + 7) // 8 + 8, "little"))
    spellings = "".join(f"{word}\0" for word in words).encode()
    return [*parts, struct.pack("<I", len(spellings)) + spellings]


def _compiled_parts(folder, text):
    (folder / "seed").write_text(text, encoding="utf-8")
    lm = NGramLM.load(folder / "seed", LETTERS, cache=False)
    lm.save(folder / "seed")
    data = (folder / "seed").read_bytes()
    header = json.loads(data[store.PREFIX.size :][: store.PREFIX.unpack_from(data)[-1]])
    return header, [*lm.automaton[:3], np.frombuffer(lm.compiled.spellings, np.uint8)]


def _mutate_array(rng, array):
    if not len(array):
        return
    column = array[rng.choice(array.dtype.names)] if array.dtype.names else array
    at = rng.randrange(len(column))
    if column.dtype == np.uint8:
        column[at] = rng.choice(b"\n\0 |A\xff\xc3")
    elif column.dtype.kind == "f":
        column[at] = rng.choice(FLOATS + NOT_FINITE)
    else:
        near = (int(column[at]) // 2, int(rng.choice(column)), int(column.max()) % 999 + 1, at)
        column[at] = rng.choice(rng.choice((near, near, INTEGERS)))


def _sealed(header, arrays):
    text = json.dumps(header).encode()
    text = text.ljust(store._padded(store.PREFIX.size + len(text)) - store.PREFIX.size)
    parts = [array.tobytes().ljust(store._padded(array.nbytes), b"\0") for array in arrays]
    digest = store._digest(text, [np.frombuffer(part, np.uint8) for part in parts])
    prefix = store.PREFIX.pack(store.MAGIC, store.VERSION, digest, len(text))
    return b"".join([prefix, text, *parts])
