"""The searches of a batch, or of one row in pieces. Owns the arrays of `kernel`."""

import copy
from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.decoding import prefix_tree
from antiphon_kernels.decoding.paths import EMISSION, DecodedPath
from antiphon_kernels.fusion.cpu.scorer import FUSION_STATE, CpuFusion, CpuScorer
from antiphon_kernels.jit import read_only
from antiphon_kernels.transducer.backend import RowOptions, SearchOptions
from antiphon_kernels.transducer.cpu import state
from antiphon_kernels.transducer.cpu.expansion import Models
from antiphon_kernels.transducer.cpu.kernel import search_rows
from antiphon_kernels.transducer.cpu.network import NO_SLOT, REQUEST, Predictions, network_scratch
from antiphon_kernels.transducer.cpu.weights import PackedNetwork

_NODES_PER_HYPOTHESIS = 64  # the prefix tree's first size
_SLOTS_PER_HYPOTHESIS = 3  # a step needs two, and the rest is a cache
_FRESH_CONTEXT = 1


class SearchBatch:
    """Rows that share the passes of the prediction network, and nothing else."""

    def __init__(
        self,
        fusion: CpuFusion,
        network: PackedNetwork,
        rows: Sequence[RowOptions],
        search: SearchOptions,
        max_undecided: int = 0,
    ) -> None:
        self._search, self._scorer = search, CpuScorer(fusion, rows)
        self._forgotten = 0
        records = np.zeros(len(rows), state.ROW)
        fusion.write_weights(records, rows)
        for name in ("token_threshold", "insertion_threshold", "beam_threshold", "boost_threshold"):
            records[name] = [getattr(row, name) for row in rows]
        records["short_step_cost"] = search.short_step_cost
        records["duration_threshold"] = search.duration_threshold
        records["keep_texts"], records["max_undecided"] = search.n_best > 1, max_undecided
        records["size"] = records["node_count"] = 1  # the empty prefix, and the tree's root
        cells = _join_keywords(fusion, rows, records)
        tables = fusion.tables(None)._replace(keywords=read_only(cells))
        spelling = fusion.models.spelling
        self._models = Models(network, tables, spelling.special, spelling.opens_word)

        hypotheses = np.zeros((len(rows), search.beam_size), state.HYPOTHESIS)
        for beam, row in zip(hypotheses, rows, strict=True):
            fusion.write_start(beam, row.keywords)
        _start_utterance(hypotheses, network.blank)
        nodes = np.zeros((len(rows), search.beam_size * _NODES_PER_HYPOTHESIS), prefix_tree.NODE)
        nodes["parent"] = prefix_tree.NO_PARENT
        slots = np.zeros((len(rows), search.beam_size * _SLOTS_PER_HYPOTHESIS), state.SLOT)
        layers, width = len(network.gate_biases), network.head.shape[1]
        predictions = Predictions(
            np.empty((slots.size, layers, 2, width), np.float32),
            np.empty((slots.size, width), np.float32),
        )
        self._beams = state.Beams(records, hypotheses, nodes, slots, predictions)

    def advance(
        self,
        frames: NDArray[np.float32],  # [batch, frames, width]
        inputs: Sequence[int],  # each row's place in the batch
        lengths: Sequence[int],  # how many frames each row takes
    ) -> None:
        rows, scratch = self._beams.rows, self._scratch()
        rows["input"], rows["first_frame"] = inputs, rows["frames"]
        rows["frames"] += lengths
        while not search_rows(self._models, self._beams, read_only(frames), scratch):
            self._beams = self._beams._replace(nodes=np.tile(self._beams.nodes, 2))

    def paths(self, row: int = 0) -> list[DecodedPath]:
        """The best paths with different words, were the input to end here."""
        ended = self._ended(row)
        states = ended[list(FUSION_STATE.names or ())].astype(FUSION_STATE)
        scores = ended["score"] + self._scorer.score_end(row, states)
        by_text: dict[int, int] = {}
        for place in np.argsort(-scores, kind="stable").tolist():
            by_text.setdefault(ended["text"][place], place)
        return [
            DecodedPath(
                self._trace(row, *ended[["head", "end", "log_prob"]][place].item()),
                float(scores[place]),
            )
            for place in list(by_text.values())[: self._search.n_best]
        ]

    def _scratch(self) -> state.Scratch:
        search, hypotheses = self._search, self._beams.hypotheses.size
        successors = search.beam_size * (search.max_tokens + 1) * (search.max_durations + 1)
        return state.Scratch(
            network=network_scratch(self._models.network, hypotheses, search.beam_size),
            requests=np.empty(hypotheses, REQUEST),
            candidates=np.empty(search.max_tokens, state.CANDIDATE),
            durations=np.empty(search.max_durations, state.DURATION),
            successors=np.empty(successors, state.HYPOTHESIS),
            kept=np.empty(search.beam_size, state.HYPOTHESIS),
        )

    def _live(self, row: int) -> NDArray[np.void]:
        return self._beams.hypotheses[row, : self._beams.rows["size"][row]]

    def _ended(self, row: int) -> NDArray[np.void]:
        """A copy of the beam, with one hypothesis for each prefix."""
        live = self._live(row)
        groups: dict[int, list[int]] = {}
        for place, prefix in enumerate(live["prefix"].tolist()):
            groups.setdefault(prefix, []).append(place)
        ended = live[[max(group, key=live["score"].__getitem__) for group in groups.values()]]
        ended["score"] = [np.logaddexp.reduce(live["score"][group]) for group in groups.values()]
        ended["end"] = ended["end"].clip(max=self._beams.rows["frames"][row])
        return ended

    def _trace(self, row: int, node: int, end: int, log_prob: float) -> NDArray[np.void]:
        nodes = self._beams.nodes[row]
        emissions = np.empty(nodes["depth"][node] - self._forgotten, EMISSION)
        prefix_tree.trace(nodes, node, end, np.float32(log_prob), emissions)
        return emissions


class RowSearch(SearchBatch):
    """One row, fed in pieces."""

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin._beams = copy.deepcopy(self._beams)
        return twin

    def feed(self, frames: NDArray[np.float32]) -> None:
        self.advance(frames[None], [0], [len(frames)])

    def break_utterance(self) -> None:
        ended, rows = self._ended(0), self._beams.rows
        _start_utterance(ended, self._models.network.blank)
        ended["frame"] = rows["frames"][0]
        self._beams.hypotheses[0, : len(ended)], rows["size"] = ended, len(ended)

    def settled(self) -> NDArray[np.void]:
        """The tokens that all hypotheses share. The last one's end and score are not known yet."""
        return self._trace(0, self._last_shared_node(), 0, 0.0)

    def forget(self, count: int) -> None:
        """Drop the first `count` settled tokens from every path."""
        nodes, node = self._beams.nodes[0], self._last_shared_node()
        self._forgotten += count
        while nodes["depth"][node] > self._forgotten:
            node = nodes["parent"][node]
        nodes["parent"][node] = prefix_tree.NO_PARENT

    def _last_shared_node(self) -> int:
        return prefix_tree.common_ancestor(self._beams.nodes[0], self._live(0))


def _start_utterance(hypotheses: NDArray[np.void], blank: int) -> None:
    hypotheses["slot"] = hypotheses["parent_slot"] = NO_SLOT
    hypotheses["symbols"] = hypotheses["tail"] = 0
    hypotheses["context"], hypotheses["last"] = _FRESH_CONTEXT, blank
    hypotheses["unrecorded"] = state.NO_TOKEN


def _join_keywords(
    fusion: CpuFusion, rows: Sequence[RowOptions], records: NDArray[np.void]
) -> NDArray[np.void]:
    """The cells of the rows' keyword lists in one array. Notes each row's place in `records`."""
    cells = {row.keywords: fusion.tables(row.keywords).keywords for row in rows}
    starts = dict(zip(cells, np.cumsum([0, *map(len, cells.values())]), strict=False))
    records["first_keyword_cell"] = [starts[row.keywords] for row in rows]
    records["keyword_cells"] = [len(cells[row.keywords]) for row in rows]
    return np.concatenate(list(cells.values())) if len(cells) > 1 else cells[rows[0].keywords]
