"""Decodes the same clips again and again, under different weights."""

from collections.abc import Sequence

import numpy as np

from antiphon.evaluation.comparison import Comparison
from antiphon.evaluation.manifest import Clip
from antiphon.evaluation.search import Weights
from antiphon.speech.arrays import LogProbs
from antiphon_kernels import CtcDecoder

_BATCH = 32
_BATCH_FRAMES = 1 << 16


class Trials:
    def __init__(
        self,
        decoder: CtcDecoder,
        clips: Sequence[Clip],
        log_probs: Sequence[LogProbs],
        keyword_weight: float,
    ) -> None:
        self._decoder = decoder
        self._clips = clips
        self._log_probs = log_probs
        self._comparison = Comparison(clips)
        lists = {
            phrases: decoder.compile_keywords(dict.fromkeys(phrases, keyword_weight))
            for phrases in {clip.keywords for clip in clips if clip.keywords and keyword_weight}
        }
        self._keywords = [lists.get(clip.keywords) for clip in clips]
        self._batches: list[list[int]] = [[]]
        for index in sorted(range(len(clips)), key=lambda index: len(log_probs[index])):
            rows = len(self._batches[-1])
            if rows == _BATCH or rows * len(log_probs[index]) > _BATCH_FRAMES:
                self._batches.append([])
            self._batches[-1].append(index)
        self.words = sum(map(self._comparison.length, clips))

    def errors(self, weights: Weights) -> list[int]:
        """Each clip's word errors."""
        errors = [0] * len(self._clips)
        for batch in self._batches:
            rows = [self._log_probs[index] for index in batch]
            padded = np.zeros((len(rows), *rows[-1].shape), np.float32)  # [batch, frames, vocab]
            for target, row in zip(padded, rows, strict=True):
                target[: len(row)] = row
            results = self._decoder.decode(
                padded,
                [len(row) for row in rows],
                keywords=[self._keywords[index] for index in batch],
                lm_weight=weights.weight,
                word_bonus=weights.word_bonus,
            )
            for index, result in zip(batch, results, strict=True):
                errors[index] = self._comparison.count(self._clips[index], result.text)
        return errors
