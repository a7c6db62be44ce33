"""Tells what a file is by its content, and compiles it."""

import re
from typing import Literal

from antiphon_kernels.lm.automaton.from_ngrams import token_automaton, word_automaton
from antiphon_kernels.lm.formats import compiled, sphinx
from antiphon_kernels.lm.formats.arpa_reader import read_arpa
from antiphon_kernels.lm.formats.binary import ByteReader
from antiphon_kernels.lm.formats.compiled import CompiledLm
from antiphon_kernels.lm.formats.input_file import InputFile
from antiphon_kernels.lm.formats.kenlm import header as kenlm
from antiphon_kernels.lm.formats.kenlm.trie import read_trie
from antiphon_kernels.lm.formats.nemo import read_nemo
from antiphon_kernels.lm.ngrams import NGrams
from antiphon_kernels.lm.units import Unit, VocabularyNeeded, match_tokens
from antiphon_kernels.text.documents import markup_name
from antiphon_kernels.vocabulary import Vocabulary

Format = Literal["compiled", "arpa", "nemo", "sphinx", "trie", "probing", "text"]

# Any one of an ARPA file's headings, so that a damaged one is not taken for prose.
_ARPA_HEADING = re.compile(
    rb"^[ \t]*(\\data\\|\\\d+-grams:|ngram +1 *= *\d+)[ \t\r]*$", re.M | re.I
)
_HEAD = 4096
_CONTROL_BYTES = re.compile(rb"[\x00-\x08\x0e-\x19]")
_REFUSED = {
    b"\x11\0\0\0Darpa Trigram LM": (
        "this is a Sphinx DMP file; convert it to ARPA with `pocketsphinx_lm_convert`"
    ),
    b"\x28\xb5\x2f\xfd": "this is a Zstandard file; unpack it, or pack it with gzip, bzip2 or xz",
    b"PK\x03\x04": "this is a zip archive or an office document; use the LM or plain text inside",
    b"version https://git-lfs.": "this is a Git LFS pointer; fetch the file with `git lfs pull`",
}


def detect_format(source: InputFile) -> Format:
    """Raises `LmError`, with advice, for what is neither an LM that can be read nor text."""
    head = source.head()
    if head.startswith(compiled.MAGIC):
        return "compiled"
    if head.startswith(sphinx.MAGIC):
        return "sphinx"
    if head.startswith(kenlm.MAGIC):
        with kenlm.explained(source):
            return "probing" if kenlm.read_header(ByteReader(head)).is_probing else "trie"
    if head[257:263] in (b"ustar\0", b"ustar "):
        return "nemo"
    for magic, advice in _REFUSED.items():
        if head.startswith(magic):
            raise source.error(advice)
    text = next(source.text_blocks(), b"")
    if _ARPA_HEADING.search(text):
        return "arpa"
    if markup := markup_name(text[:_HEAD].decode(errors="ignore")):
        raise source.error(f"this is {markup}; save its words as plain text")
    if not text.strip() and len(head) < _HEAD:
        raise source.error("the file is empty")
    if len(_CONTROL_BYTES.findall(text[:_HEAD])) > 0.01 * len(text[:_HEAD]):
        raise source.error("this is neither text nor an LM in a known format")
    return "text"


def compile_file(
    source: InputFile, kind: Format, vocab: Vocabulary | None, unit: Unit | None
) -> CompiledLm:
    if kind == "text":
        raise source.error(
            "this is not an LM: it has no \\data\\ line. To make one from plain text, use "
            "`antiphon lm build`"
        )
    if kind == "nemo":
        if vocab is None:
            raise VocabularyNeeded(source.name)
        return read_nemo(source, vocab)
    read = {"arpa": read_arpa, "sphinx": sphinx.read_sphinx, "trie": read_trie}[kind]
    return compile_ngrams(read(source), vocab, unit, source.name)


def compile_ngrams(
    ngrams: NGrams, vocab: Vocabulary | None, unit: Unit | None, name: str
) -> CompiledLm:
    order = len(ngrams.levels)
    token_ids = match_tokens(ngrams.words, vocab, unit, name)
    if token_ids is None or vocab is None:
        spellings = "\n".join([*ngrams.words, ""]).encode()
        return CompiledLm(word_automaton(ngrams), order, ngrams.size, spellings, None)
    return CompiledLm(token_automaton(ngrams, token_ids, vocab), order, ngrams.size, b"", vocab)
