"""Greedy decoding of a batch, or of one row in pieces. Owns the arrays of `greedy_kernel`."""

import copy
from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.ctc.backend import RowOptions
from antiphon_kernels.ctc.cpu.greedy_kernel import GREEDY_CURSOR, NON_BLANK_FRAME, search_rows
from antiphon_kernels.decoding.inputs import Lengths, unusable_frame
from antiphon_kernels.decoding.paths import EMISSION, DecodedPath
from antiphon_kernels.fusion.cpu.scorer import CpuFusion
from antiphon_kernels.fusion.cpu.scoring import FusionTables
from antiphon_kernels.jit import read_only


def decode_greedily(
    fusion: CpuFusion,
    log_probs: NDArray[np.float32],  # [batch, frames, vocab]
    lengths: Lengths,
    rows: list[RowOptions],
    indices: Sequence[int],  # the rows to decode, which share their keywords
) -> list[list[DecodedPath]]:
    tables = fusion.tables(rows[indices[0]].keywords)
    cursors = _start(fusion, [rows[index] for index in indices], indices)
    emissions = np.empty((len(indices), log_probs.shape[1]), EMISSION)
    _run(tables, log_probs, lengths, cursors, emissions)
    counts, scores = cursors["emitted"].tolist(), (cursors["score"] + cursors["ending"]).tolist()
    return [
        [DecodedPath(row[:n], score)]
        for row, n, score in zip(emissions, counts, scores, strict=True)
    ]


class GreedySearch:
    """One row, fed in pieces."""

    def __init__(self, fusion: CpuFusion, row: RowOptions) -> None:
        self._tables = fusion.tables(row.keywords)
        self._cursors = _start(fusion, [row], [0])
        self._emissions = np.empty(0, EMISSION)

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin._cursors = self._cursors.copy()  # `feed` writes to no other array that it holds
        return twin

    def feed(self, log_probs: NDArray[np.float32]) -> None:
        room = np.empty((1, len(self._emissions) + len(log_probs)), EMISSION)
        room[0, : len(self._emissions)] = self._emissions
        self._cursors["emitted"] = len(self._emissions)
        _run(self._tables, log_probs[None], np.array([len(log_probs)]), self._cursors, room)
        self._emissions = room[0, : self._cursors["emitted"][0]]

    def paths(self) -> list[DecodedPath]:
        [cursor] = self._cursors
        return [DecodedPath(self._emissions, float(cursor["score"] + cursor["ending"]))]

    def settled(self) -> NDArray[np.void]:
        return self._emissions

    def forget(self, count: int) -> None:
        self._emissions = self._emissions[count:]


def _start(fusion: CpuFusion, rows: list[RowOptions], indices: Sequence[int]) -> NDArray[np.void]:
    """Cursors for rows that share their keywords."""
    cursors = np.zeros(len(rows), GREEDY_CURSOR)
    fusion.write_weights(cursors, rows)
    fusion.write_start(cursors, rows[0].keywords)
    cursors["row"] = indices
    cursors["last"] = cursors["blank"] = fusion.models.vocab.blank
    return cursors


def _run(
    tables: FusionTables,
    log_probs: NDArray[np.float32],
    lengths: Lengths,
    cursors: NDArray[np.void],
    emissions: NDArray[np.void],
) -> None:
    peaks = np.empty((len(cursors), log_probs.shape[1]), NON_BLANK_FRAME)
    failed = search_rows(tables, read_only(log_probs), lengths, cursors, peaks, emissions)
    if failed >= 0:
        raise unusable_frame(cursors["row"][failed], cursors["frames_done"][failed])
