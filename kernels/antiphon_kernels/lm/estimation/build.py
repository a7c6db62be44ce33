"""Makes a language model from text."""

import logging
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from antiphon_kernels.errors import LmError
from antiphon_kernels.lm.automaton.to_ngrams import to_ngrams
from antiphon_kernels.lm.estimation.corpus import Progress, opening, read_corpus
from antiphon_kernels.lm.estimation.interpolation import interpolate
from antiphon_kernels.lm.estimation.kneser_ney import estimate
from antiphon_kernels.lm.formats.detection import compile_ngrams, detect_format
from antiphon_kernels.lm.formats.input_file import MAX_BYTES, File, InputFile, input_files
from antiphon_kernels.lm.model import NGramLM
from antiphon_kernels.lm.ngrams import MARKERS, MAX_ORDER
from antiphon_kernels.lm.units import Unit, check_unit
from antiphon_kernels.text.normalizer import Normalizer
from antiphon_kernels.vocabulary import Vocabulary

_log = logging.getLogger(__name__)


def is_lm_file(path: File, *, name: str | None = None, max_bytes: int = MAX_BYTES) -> bool:
    """True for an LM, false for plain text, by its start. Anything else raises `LmError`."""
    return detect_format(InputFile(path, name, max_bytes)) != "text"


def build_lm(
    texts: File | Iterable[File],
    *,
    vocab: Vocabulary | None = None,
    unit: Unit | None = None,
    order: int | None = None,
    prune: Sequence[int] = (),
    base: NGramLM | None = None,
    base_weight: float | None = None,
    normalize: bool = True,
    name: str | None = None,
    max_bytes: int = MAX_BYTES,
    progress: Progress = lambda stage, fraction: None,
) -> NGramLM:
    """Estimate a modified Kneser-Ney model from text files, which may be compressed.

    The text is spelled as the speech model with this `vocab` would write it; without
    `normalize`, each line is a sentence and is taken as it is. `unit` is that of `base`, or else
    words. `order` is 4 for words, 6 for word pieces and 10 for characters. `prune` has, from
    unigrams up, the count at or below which an n-gram is dropped; its last value goes on. `base`
    is a general model to interpolate with, and `base_weight` its share. `name` stands for the
    files in errors, and `max_bytes` limits the unpacked size of each.
    """
    vocab = vocab or (base.vocab if base else None)
    unit = unit or (base.unit if base else "word")
    _check_units(unit, vocab, base)
    thresholds = _thresholds(prune, _default_order(unit, vocab) if order is None else order)
    if base_weight is not None and (base is None or not 0 < base_weight < 1):
        raise LmError("the base's weight must be between 0 and 1, and needs a base LM")
    sources = input_files(texts, name, max_bytes)
    normalizer = _normalizer(unit, vocab, base, sources[0]) if normalize else None

    corpus = read_corpus(sources, normalizer, vocab if unit == "token" else None, progress)
    if corpus.left_out:
        examples, count = ", ".join(corpus.left_out[:5]), len(corpus.left_out)
        _log.warning("Left out %d words that the model cannot spell, such as %s", count, examples)
    progress("Estimating", 0.0)
    ngrams = estimate(
        corpus.ids, corpus.words, thresholds, lambda n: progress("Estimating", n / len(thresholds))
    )
    base_weight = base_weight or _default_base_weight(len(corpus.ids))
    del corpus
    if len(ngrams.words) == len(MARKERS):
        raise LmError(f"pruning left no words: none occurs more than {thresholds[0]} times")
    if base:
        progress("Interpolating", 0.0)
        general = to_ngrams(base.automaton, base.order, base.words, base.vocab)
        ngrams = interpolate(ngrams, general, base_weight)
    progress("Compiling", 0.0)
    contents = compile_ngrams(ngrams, vocab, unit, sources[0].name)
    return NGramLM(replace(contents, name=base.name if base else None))


def _check_units(unit: str, vocab: Vocabulary | None, base: NGramLM | None) -> None:
    check_unit(unit)
    if unit == "token" and vocab is None:
        raise LmError("a token-level LM needs a speech model's vocabulary")
    if base:
        base.require_automaton("be a base to mix with")
    if base and base.unit != unit:
        raise LmError(f"the base LM is {base.unit}-level, so the unit cannot be {unit!r}")
    if base and base.vocab and base.vocab != vocab:
        raise LmError("the base LM was compiled for another speech model's tokens")


def _default_order(unit: Unit, vocab: Vocabulary | None) -> int:
    if unit == "word" or vocab is None:
        return 4
    return 10 if max(map(len, vocab.spellings)) == 1 and len(vocab) < 200 else 6


def _default_base_weight(length: int) -> float:
    """The more text, the more of what will be said it covers: 0.9 at 100 words, 0.5 at 50,000."""
    return min(0.9, max(0.5, 1.2 - 0.15 * math.log10(length)))


def _thresholds(prune: Sequence[int], order: int) -> list[int]:
    if not 1 <= order <= MAX_ORDER:
        raise LmError(f"the order must be from 1 to {MAX_ORDER}, not {order}")
    counts = list(prune) or [0]
    if len(counts) > order:
        raise LmError(f"there are {len(counts)} pruning counts, but the order is only {order}")
    if counts[0] < 0 or counts != sorted(counts):
        raise LmError(f"pruning counts cannot be negative or fall with the order: {counts}")
    return counts + counts[-1:] * (order - len(counts))


def _normalizer(
    unit: Unit, vocab: Vocabulary | None, base: NGramLM | None, source: InputFile
) -> Normalizer:
    """A word must be spelled as in the base to be pooled with it. Decoders fold the case back."""
    if vocab is None:
        return (
            Normalizer.for_words(base.words, base.letter_case)
            if base
            else Normalizer(None, "lower")
        )
    case = base.letter_case if base else vocab.letter_case
    return Normalizer.for_model(vocab.alphabet, case, opening(source), punctuation=unit == "token")
