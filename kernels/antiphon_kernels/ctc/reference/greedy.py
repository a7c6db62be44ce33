"""Greedy decoding with fusion in plain torch, as a set-up and a step over static buffers.

`last` starts as the blank. For each frame:
1. Take the acoustic argmax. If it is the blank or `last`, keep it with its acoustic score.
2. Otherwise take the token, neither the blank nor `last`, with the best acoustic score plus
   fusion gain, and advance the LM and the keywords by it.

The total sums those scores over the frames that are not blank. There is no final weight.
Neither `set_up` nor `step` waits for the device, so both can be captured in a CUDA graph.
"""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from antiphon_kernels.ctc.backend import RowOptions
from antiphon_kernels.decoding.inputs import Lengths, unusable_frame
from antiphon_kernels.decoding.paths import EMISSION, DecodedPath
from antiphon_kernels.fusion.models import FusionModels
from antiphon_kernels.fusion.reference.keyword_tensors import KeywordTensors
from antiphon_kernels.fusion.spelling import BOUNDARY, PADDING


class GreedySteps:
    """Buffers for up to `batch` rows of up to `frames` frames, and the operations on them.

    Call `load` and `set_up`, then `step` until `active` is false, then `paths`. Further steps
    change nothing. Keywords are tied to the buffers: one list for each row, or none.
    """

    def __init__(
        self,
        models: FusionModels,
        batch: int,
        frames: int,
        device: torch.device,
        keywords: KeywordTensors | None = None,
    ) -> None:
        def zeros(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
            return torch.zeros(shape, dtype=dtype, device=device)

        frames = max(frames, 1)
        self._lm, self._blank, self._keywords = models.lm, models.vocab.blank, keywords
        self.advance: Callable[[Tensor], tuple[Tensor, Tensor]] | None
        self.advance = models.lm.advance if models.lm else None
        self._symbols = torch.tensor(models.spelling.symbols, device=device).long()
        self._tokens = torch.arange(len(models.vocab), device=device)
        # Inputs
        self.log_probs = zeros(batch, frames, len(models.vocab))
        self.lengths = zeros(batch, dtype=torch.int64)
        self.lm_weights = zeros(batch)
        self.word_bonuses = zeros(batch)
        # State
        self.frame = zeros(1, dtype=torch.int64)
        self.active = zeros(dtype=torch.bool)  # whether any row has a frame left
        self.last = zeros(batch, dtype=torch.int64)
        self.lm_states = zeros(batch, dtype=torch.int64)
        self.keyword_states = zeros(batch, dtype=torch.int64)
        self.in_word = zeros(batch, dtype=torch.bool)
        # Outputs. A frame's label is -1 if its best score is not finite.
        self.labels = zeros(batch, frames, dtype=torch.int64)
        self.label_log_probs = zeros(batch, frames)
        self.scores = zeros(batch)

    def load(self, log_probs: Tensor, lengths: Lengths, rows: list[RowOptions]) -> None:
        """Copy a batch in. The rows past it get length 0."""
        count = len(rows)
        self.log_probs[:count, : log_probs.shape[1]] = log_probs.detach()
        self.lengths.zero_()
        self.lengths[:count] = torch.tensor(lengths)
        self.lm_weights[:count] = torch.tensor([row.lm_weight for row in rows])
        self.word_bonuses[:count] = torch.tensor([row.word_bonus for row in rows])

    def set_up(self) -> None:
        self.frame.zero_()
        self.active.copy_((self.lengths > 0).any())
        self.last.fill_(self._blank)
        self.lm_states.fill_(self._lm.automaton.start if self._lm else 0)
        if self._keywords:
            self.keyword_states.copy_(self._keywords.starts)
        self.in_word.zero_()
        self.scores.zero_()

    def step(self) -> None:
        frame = self.frame.clamp(max=self.labels.shape[1] - 1)
        live = self.frame < self.lengths
        log_probs = self.log_probs.index_select(1, frame)[:, 0]  # [batch, vocab]
        best_score, best = log_probs.max(dim=1)
        emits = live & (best != self._blank) & (best != self.last)

        gains, successors = self._gains()
        barred = (self._tokens == self._blank) | (self._tokens == self.last[:, None])
        fused_score, fused = (log_probs + gains).masked_fill(barred, -torch.inf).max(dim=1)
        label = torch.where(emits, fused, best)
        score = torch.where(emits, fused_score, best_score)

        for state, after in successors:
            state.copy_(torch.where(emits, after.gather(1, label[:, None])[:, 0], state))
        self.last.copy_(label)
        self.scores += torch.where(live & (label != self._blank), score, 0.0)
        for output, values in (
            (self.labels, torch.where(best_score.isfinite(), label, -1)[:, None]),
            (self.label_log_probs, log_probs.gather(1, label[:, None])),
        ):
            kept = output.index_select(1, frame)
            output.index_copy_(1, frame, torch.where(live[:, None], values, kept))
        self.frame += 1
        self.active.copy_((self.frame < self.lengths).any())

    def paths(self, lengths: Lengths) -> list[DecodedPath]:
        """Copy the results out."""
        scores = self.scores
        if self._keywords:
            ending = self._keywords.finish(self.keyword_states, self.in_word, self.lm_weights)
            scores = scores + ending
        labels, log_probs = self.labels.cpu().numpy(), self.label_log_probs.cpu().numpy()
        paths = []
        for row, (length, score) in enumerate(zip(lengths, scores.tolist(), strict=False)):
            if (labels[row, :length] < 0).any():
                raise unusable_frame(row, int(labels[row, :length].argmin()))
            paths.append(
                _collapse(labels[row, :length], log_probs[row, :length], self._blank, score)
            )
        return paths

    def _gains(self) -> tuple[Tensor, list[tuple[Tensor, Tensor]]]:
        """Each token's gain, and each state buffer with its values after each token."""
        shape = (len(self.last), len(self._tokens))
        gains = self.scores.new_zeros(shape)
        successors = []
        if self.advance:
            lm_scores, lm_states = self.advance(self.lm_states)
            gains = self.lm_weights[:, None] * lm_scores
            successors.append((self.lm_states, lm_states))

        in_word = self.in_word[:, None].expand(shape)
        keyword_states = self.keyword_states[:, None].expand(shape)
        for symbols in self._symbols.unbind(dim=1):  # [vocab]
            is_letter = symbols > BOUNDARY
            counts = (symbols != PADDING) & (is_letter | in_word)
            symbol_gains = self.word_bonuses[:, None] * (is_letter & ~in_word)
            if self._keywords:
                keyword_gains, after = self._keywords.advance(
                    keyword_states, symbols.clamp(min=0), self.lm_weights[:, None]
                )
                symbol_gains = symbol_gains + torch.where(counts, keyword_gains, 0.0)
                keyword_states = torch.where(counts, after, keyword_states)
            gains = gains + symbol_gains
            in_word = torch.where(counts, is_letter, in_word)
        return gains, [*successors, (self.in_word, in_word), (self.keyword_states, keyword_states)]


def _collapse(
    labels: NDArray[np.integer],  # [frames], blanks and repeats included
    log_probs: NDArray[np.float32],  # [frames], the acoustic score of each label
    blank: int,
    score: float,
) -> DecodedPath:
    """Collapse a label for each frame into tokens."""
    if len(labels) == 0:
        return DecodedPath(np.empty(0, EMISSION), score)
    starts = np.flatnonzero(np.diff(labels, prepend=-1))
    runs = np.empty(len(starts), EMISSION)
    runs["token"], runs["start"] = labels[starts], starts
    runs["end"] = np.append(starts[1:], len(labels))
    runs["log_prob"] = np.maximum.reduceat(log_probs, starts)
    return DecodedPath(runs[runs["token"] != blank], score)
