"""Splits words into a speech model's tokens, knowing nothing but the vocabulary.

SentencePiece lists BPE pieces in the order of their merges, and unigram pieces from the likeliest
down, so the ids alone give BPE's very splits, and nearly always those of a unigram model.
"""

import math

from antiphon_kernels.vocabulary import Vocabulary


class WordPieceSplitter:
    def __init__(self, vocab: Vocabulary) -> None:
        self._ids: dict[str, int] = {}
        for index, spelling in enumerate(vocab.spellings):
            if spelling:
                self._ids.setdefault(spelling, index)
        self._longest = max(map(len, self._ids), default=1)
        self._marks_words = any(piece.startswith(" ") for piece in self._ids)
        long_pieces = [piece for piece in self._ids if len(piece) > 1]
        self._is_bpe = sum(map(self._is_merge, long_pieces)) >= 0.98 * len(long_pieces)
        # "|" stands between words, where "▁" also stands before the first.
        starts_sentences = any(token.startswith("▁") for token in vocab.tokens)
        self.separator = None if starts_sentences else self._ids.get(" ")

    def split(self, word: str) -> list[int] | None:
        """The ids of a word and the boundary before it, or None if it cannot be spelled."""
        text = " " + word if self._marks_words else word
        pieces = self._merge(text) if self._is_bpe else self._cheapest(text)
        if not all(piece in self._ids for piece in pieces):
            pieces = self._cheapest(text)
        return [self._ids[piece] for piece in pieces] or None

    def _is_merge(self, piece: str) -> bool:
        def is_earlier(part: str) -> bool:
            return len(part) == 1 or self._ids.get(part, math.inf) < self._ids[piece]

        return any(is_earlier(piece[:at]) and is_earlier(piece[at:]) for at in range(1, len(piece)))

    def _merge(self, text: str) -> list[str]:
        pieces = list(text)
        while self._longest > 1:
            merges = [
                (self._ids[pair], at)
                for at in range(len(pieces) - 1)
                if (pair := pieces[at] + pieces[at + 1]) in self._ids
            ]
            if not merges:
                break
            at = min(merges)[1]
            pieces[at : at + 2] = [pieces[at] + pieces[at + 1]]
        return pieces

    def _cheapest(self, text: str) -> list[str]:
        """The likeliest split, with probabilities guessed from ranks by Zipf's law."""
        best: dict[int, tuple[float, int]] = {0: (0.0, 0)}  # by end: cost, the last piece's start
        for end in range(1, len(text) + 1):
            choices = [
                (best[start][0] + math.log(7 * (self._ids[text[start:end]] + 3)), start)
                for start in range(max(0, end - self._longest), end)
                if start in best and text[start:end] in self._ids
            ]
            if choices:
                best[end] = min(choices)
        pieces, end = [], len(text)
        while end and end in best:
            pieces.append(text[best[end][1] : end])
            end = best[end][1]
        return pieces[::-1]
