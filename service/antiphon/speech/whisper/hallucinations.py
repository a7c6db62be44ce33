"""Tells when Whisper has written what was not said. No I/O."""

import zlib
from collections.abc import Sequence

from antiphon.speech.speech_detection import BRIEF_SECONDS
from antiphon.speech.types import Word, join_words
from antiphon.speech.whisper.search import TokenPath
from antiphon.speech.word_matching import bare_text

# OpenAI's thresholds.
_LEAST_AVG_LOGPROB = -1.0
_MOST_COMPRESSION = 2.4
_NO_SPEECH = 0.6

# No one says this many words in so little time: the alignment found no place for them.
_CROWD, _CROWD_SECONDS = 5, 0.3
_BRIEFEST_SECONDS = 0.1  # a longer word is no part of that
_STOCK_TOKENS = 5

# A knock or a note can pass for a word, and the large models never say that there is no speech.
_SURE_LANGUAGE = -0.5  # a log-probability
_WORD_BYTES, _BYTES_PER_SECOND = 12, 22  # of letters in UTF-8, which evens out the scripts
_STOCK_PHRASES = ("you", "thank you")

_SHORTEST_ECHO = 4  # tokens
_PHRASE_WORDS, _PHRASE_TURNS = range(3, 13), 3  # of a loop that ends by itself


def is_silence(path: TokenPath, no_speech: float) -> bool:
    """Given silence, the model is often sure enough of "you" or "Thank you."."""
    return no_speech > _NO_SPEECH and (is_unsure(path) or len(path.tokens) <= _STOCK_TOKENS)


def is_guess(words: Sequence[Word], language_log_prob: float, speech: Sequence[float]) -> bool:
    """Whether they were made up for a noise. `speech` has the seconds of each run of it."""
    if not speech or max(speech) >= BRIEF_SECONDS or language_log_prob >= _SURE_LANGUAGE:
        return False
    bare = list(map(bare_text, words))
    is_too_long = len("".join(bare).encode()) > _WORD_BYTES + _BYTES_PER_SECOND * sum(speech)
    return is_too_long or " ".join(bare) in _STOCK_PHRASES or len(bare) > 4 * len(set(bare))


def is_unsure(path: TokenPath) -> bool:
    return path.avg_logprob < _LEAST_AVG_LOGPROB


def is_runaway(path: TokenPath, words: Sequence[Word]) -> bool:
    """Characters are counted, not bytes, or any long text in Hindi or Thai would be one."""
    text = join_words(words)
    compresses = len(text) > _MOST_COMPRESSION * len(zlib.compress(text.encode()))
    return path.is_cut or compresses or _repeats_a_phrase(list(map(bare_text, words)))


def _repeats_a_phrase(words: Sequence[str]) -> bool:
    """One word over and over, as in "no, no, no", is no phrase."""
    return any(
        len(set(phrase := words[at : at + size])) > 1
        and words[at : at + _PHRASE_TURNS * size] == [*phrase] * _PHRASE_TURNS
        for size in _PHRASE_WORDS
        for at in range(len(words) - _PHRASE_TURNS * size + 1)
    )


def is_echo(path: TokenPath, context: Sequence[int]) -> bool:
    """Whether most of it is in the prompt too. It may be so by right, but that is worth a check."""

    def runs(tokens: Sequence[int]) -> list[tuple[int, ...]]:
        return list(zip(*(tokens[skip:] for skip in range(_SHORTEST_ECHO)), strict=False))

    prompted, written = set(runs(context)), runs(path.tokens)
    return 2 * sum(run in prompted for run in written) > len(written)


def without_crowds(words: Sequence[Word]) -> list[Word]:
    crowded = {
        index
        for first in range(len(words) - _CROWD + 1)
        if words[first + _CROWD - 1].end - words[first].start < _CROWD_SECONDS
        for index in range(first, first + _CROWD)
    }
    return [
        word
        for at, word in enumerate(words)
        if at not in crowded or word.end - word.start >= _BRIEFEST_SECONDS
    ]
