"""Prefix beam search of a batch, or of one row in pieces. Owns the arrays of `beam_kernel`."""

import copy
import math
from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.ctc.backend import RowOptions, SearchOptions
from antiphon_kernels.ctc.cpu.beam_kernel import NBestPaths, search_rows
from antiphon_kernels.ctc.cpu.beam_state import (
    HYPOTHESIS,
    ROW_CURSOR,
    SLOTS_PER_ENTRY,
    STAYED,
    BeamBuffers,
)
from antiphon_kernels.decoding import prefix_tree
from antiphon_kernels.decoding.inputs import Lengths, unusable_frame
from antiphon_kernels.decoding.paths import EMISSION, DecodedPath
from antiphon_kernels.fusion.cpu.scorer import CpuFusion
from antiphon_kernels.jit import read_only

_NODES_PER_HYPOTHESIS = 128  # the prefix tree's first size
_NO_PATH = -1


class BeamBatch:
    """The rows of a batch with these `indices`, which share their keywords."""

    def __init__(
        self,
        fusion: CpuFusion,
        rows: list[RowOptions],
        indices: Sequence[int],
        search: SearchOptions,
        max_undecided: int = 0,
    ) -> None:
        options, blank = [rows[index] for index in indices], fusion.models.vocab.blank
        self._tables, self._n_best = fusion.tables(options[0].keywords), search.n_best

        cursors = self._cursors = np.zeros(len(indices), ROW_CURSOR)
        fusion.write_weights(cursors, options)
        cursors["token_threshold"] = [row.token_threshold for row in options]
        cursors["beam_threshold"] = [row.beam_threshold for row in options]
        cursors["keep_texts"], cursors["max_undecided"] = search.n_best > 1, max_undecided
        cursors["recombine_texts"] = search.recombine_texts
        cursors["end_sentence"] = search.end_sentence
        cursors["row"], cursors["blank"] = indices, blank
        cursors["size"] = cursors["node_count"] = 1  # the empty prefix, and the tree's root

        empty = np.zeros(1, HYPOTHESIS)
        fusion.write_start(empty, options[0].keywords)
        if search.lm_start is not None:
            empty["lm_state"] = search.lm_start
        empty["token_score"], empty["last"], empty["origin"] = -math.inf, blank, STAYED
        self._beam = BeamBuffers(
            empty_prefix=empty,
            hypotheses=np.empty(search.beam_size, HYPOTHESIS),
            nodes=np.empty(search.beam_size * _NODES_PER_HYPOTHESIS, prefix_tree.NODE),
            candidates=np.empty(search.max_tokens, np.int64),
            successors=np.empty(search.beam_size + 1, HYPOTHESIS),
            ranking=np.empty(search.beam_size + 1, np.int32),
            slots=np.empty(search.beam_size * SLOTS_PER_ENTRY, np.int32),
        )
        self._beam.nodes[0] = 0
        self._beam.nodes["parent"][0] = prefix_tree.NO_PARENT

    def decode(
        self,
        log_probs: NDArray[np.float32],  # [batch, frames, vocab]
        lengths: Lengths,
    ) -> list[list[DecodedPath]]:
        """Each row's best paths with different words."""
        return self._advance(log_probs, lengths, self._n_best, log_probs.shape[1])

    def _advance(
        self, log_probs: NDArray[np.float32], lengths: Lengths, places: int, longest: int
    ) -> list[list[DecodedPath]]:
        """Consume frames, and trace up to `places` paths of up to `longest` tokens in each row."""
        cursors, shape = self._cursors, (len(self._cursors), places)
        found = NBestPaths(
            counts=np.full(shape, _NO_PATH),
            scores=np.empty(shape),
            fusion_scores=np.empty(shape),
            lm_states=np.empty(shape, np.int64),
            emissions=np.empty((*shape, longest), EMISSION),
        )
        log_probs, index = read_only(log_probs), 0
        while True:
            beam = self._beam
            index, unusable = search_rows(
                self._tables, beam, log_probs, lengths, cursors, index, found
            )
            if index == len(cursors):
                break
            if unusable:
                raise unusable_frame(cursors["row"][index], cursors["frame"][index])
            self._beam = beam._replace(nodes=np.concatenate([beam.nodes, beam.nodes]))
        columns = found.counts, found.scores, found.fusion_scores, found.lm_states
        return [
            [
                DecodedPath(emissions[place, :count], score, fusion_score, lm_state)
                for place, (count, score, fusion_score, lm_state) in enumerate(
                    zip(*row, strict=True)
                )
                if count != _NO_PATH
            ]
            for emissions, *row in zip(
                found.emissions, *(column.tolist() for column in columns), strict=True
            )
        ]


class BeamSearch(BeamBatch):
    """One row, fed in pieces."""

    def __init__(
        self, fusion: CpuFusion, row: RowOptions, search: SearchOptions, max_undecided: int
    ) -> None:
        super().__init__(fusion, [row], [0], search, max_undecided)

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin._beam = BeamBuffers._make(array.copy() for array in self._beam)
        twin._cursors = self._cursors.copy()
        return twin

    def feed(self, log_probs: NDArray[np.float32]) -> None:
        """Consume [frames, vocab]. Must have been called, if only with none, before the rest."""
        self._advance(log_probs[None], np.array([len(log_probs)]), 0, 0)

    def paths(self) -> list[DecodedPath]:
        """The best paths with different words, were the input to end here."""
        heads = self._live()["head"]
        longest = self._length(heads[self._beam.nodes["depth"][heads].argmax()])
        no_frames = np.empty((1, 0, 0), np.float32)
        return self._advance(no_frames, np.zeros(1, np.int64), self._n_best, longest)[0]

    def settled(self) -> NDArray[np.void]:
        """The tokens that all hypotheses share. The last one's end and score are not known yet."""
        node = prefix_tree.common_ancestor(self._beam.nodes, self._live())
        emissions = np.empty(self._length(node), EMISSION)
        prefix_tree.trace(self._beam.nodes, node, 0, np.float32(0.0), emissions)
        return emissions

    def forget(self, count: int) -> None:
        """Drop the first `count` settled tokens from every path."""
        nodes = self._beam.nodes
        node = prefix_tree.common_ancestor(nodes, self._live())
        for _ in range(self._length(node) - count):
            node = nodes["parent"][node]
        nodes["parent"][node] = prefix_tree.NO_PARENT
        self._cursors["forgotten"] += count

    def _live(self) -> NDArray[np.void]:
        return self._beam.hypotheses[: self._cursors["size"][0]]

    def _length(self, node: int) -> int:
        """How many tokens lead up to a node, less those that are forgotten."""
        return int(self._beam.nodes["depth"][node] - self._cursors["forgotten"][0])
