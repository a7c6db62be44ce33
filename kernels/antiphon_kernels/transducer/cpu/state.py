"""The records and arrays in which the kernels keep their searches."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.fusion.cpu.scoring import STATE_FIELDS, WEIGHT_FIELDS
from antiphon_kernels.transducer.cpu.network import NetworkScratch, Predictions

NO_TOKEN = -1

HYPOTHESIS = np.dtype(
    [
        ("score", "f8"),
        ("own_score", "f8"),  # before others were merged into it
        ("margin", "f8"),
        # Hashes: of all its tokens, of those in this utterance, of the last few, and of its words.
        *[("prefix", "i8"), ("context", "i8"), ("tail", "i8"), ("text", "i8")],
        ("frame", "i8"),
        ("end", "i8"),  # of its last token
        ("log_prob", "f4"),  # of its last token
        ("pending", "f4"),  # the part of its score that unfinished keywords may take back
        *STATE_FIELDS,
        ("symbols", "i4"),  # how many tokens it has written at this frame
        ("head", "i4"),  # its last node in the prefix tree
        ("unrecorded", "i4"),  # a token of this step that has no node yet, or NO_TOKEN
        ("origin", "i4"),  # the place in the beam of the hypothesis that it came from
        ("last", "i4"),  # the prediction network's last input
        ("slot", "i4"),  # of its prediction, or NO_SLOT
        ("parent_slot", "i4"),  # until then, of the prediction before `last`
    ],
    align=True,
)

CANDIDATE = np.dtype(
    [("rank", "f8"), ("log_prob", "f8"), ("gain", "f4"), ("token", "i4"), *STATE_FIELDS], align=True
)
DURATION = np.dtype([("log_prob", "f8"), ("frames", "i8")])
SLOT = np.dtype([("context", "i8"), ("last_used", "i8")])  # 0 if it never was

# One row's settings, and how far it has come.
ROW = np.dtype(
    [
        *[(name, "f8") for name in ("token_threshold", "insertion_threshold", "beam_threshold")],
        *[("short_step_cost", "f8"), ("duration_threshold", "f8"), ("boost_threshold", "f8")],
        ("best", "f8"),  # among this step's successors so far
        ("best_settled", "f8"),
        *[("first_frame", "i8"), ("frames", "i8")],  # the input is the frames between these
        ("input", "i8"),  # its place in the batch
        *[("first_keyword_cell", "i8"), ("keyword_cells", "i8")],
        ("max_undecided", "i8"),
        ("clock", "i8"),  # ticks at each step, for the slots
        *WEIGHT_FIELDS,
        *[("size", "i4"), ("successors", "i4"), ("node_count", "i4"), ("keep_texts", "i4")],
    ],
    align=True,
)


class Beams(NamedTuple):
    """All that lasts from one call to the next."""

    rows: NDArray[np.void]  # [rows] of ROW
    hypotheses: NDArray[np.void]  # [rows, beam size] of HYPOTHESIS
    nodes: NDArray[np.void]  # [rows, room] of the prefix tree's NODE
    slots: NDArray[np.void]  # [rows, slots] of SLOT; row r's predictions start at r * slots
    predictions: Predictions


class Scratch(NamedTuple):
    network: NetworkScratch
    requests: NDArray[np.void]  # [rows * beam size] of REQUEST
    candidates: NDArray[np.void]  # [max_tokens] of CANDIDATE
    durations: NDArray[np.void]  # [max_durations] of DURATION
    successors: NDArray[np.void]  # of HYPOTHESIS, as many as a step can have
    kept: NDArray[np.void]  # [beam size] of HYPOTHESIS
