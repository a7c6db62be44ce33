"""Puts what the kernels read on a device: the models once, and each row's settings every time."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from antiphon_kernels.ctc.backend import Models, Row
from antiphon_kernels.ctc.gpu.kernels.scoring import NO_LM, TOKEN_LM, WORD_LM, Rows, Tables
from antiphon_kernels.ctc.gpu.program import Tensors
from antiphon_kernels.ctc.gpu.staging import Field
from antiphon_kernels.ctc.spelling import PADDING
from antiphon_kernels.ctc.trie import ROOT
from antiphon_kernels.fusion.keywords import Keywords
from antiphon_kernels.lm.triton_lookup import DeviceLm, device_lm
from antiphon_kernels.triton_tools import DeviceCopies, as_words
from antiphon_kernels.vocabulary import Vocabulary

_WEIGHTS = ("lm_weight", "word_bonus", "token_threshold", "beam_threshold")


def device_tables(models: Models, device: torch.device) -> Tables:
    """The tables, which are uploaded once and kept for as long as the LM lives."""
    known = _known_tables(models.lm or models.spelling, device)
    if models.vocab not in known:
        known[models.vocab] = _upload(models, device)
    return known[models.vocab]


def tensors_of(tables: Tables) -> list[torch.Tensor]:
    return [value for value in (*tables, *tables.lm) if isinstance(value, torch.Tensor)]


def row_fields(batch: int) -> dict[str, Field]:
    dtypes = {"length": torch.int32, "keywords": torch.int64, "keyword_start": torch.int32}
    return {name: Field(dtypes.get(name, torch.float32), (batch,)) for name in Rows._fields}


def rows_in(inputs: Tensors) -> Rows:
    return Rows(*(inputs[name] for name in Rows._fields))


def load_rows(
    host: Mapping[str, NDArray[Any]],
    lengths: NDArray[np.int64],
    rows: Sequence[Row],
    device: torch.device,
) -> None:
    """Write a batch's settings. The rows past it get no frames and no keywords."""
    columns = {name: [getattr(row, name) for row in rows] for name in _WEIGHTS}
    lists = [row.keywords for row in rows]
    columns["keywords"] = [_cells(each, device).data_ptr() if each else 0 for each in lists]
    columns["keyword_start"] = [each.automaton.start if each else ROOT for each in lists]
    for name, values in (*columns.items(), ("length", lengths)):
        host[name][: len(rows)] = values
        host[name][len(rows) :] = 0


@DeviceCopies
def _cells(keywords: Keywords, device: torch.device) -> torch.Tensor:
    return as_words(keywords.automaton.cells, device)


@DeviceCopies
def _known_tables(owner: object, device: torch.device) -> dict[Vocabulary, Tables]:
    return {}


def _upload(models: Models, device: torch.device) -> Tables:
    nothing = torch.zeros(4, dtype=torch.int32, device=device)
    unit, start, lm = NO_LM, 0, DeviceLm(nothing, nothing, nothing.float(), 0.0)
    if models.lm is not None:
        unit, start, lm = TOKEN_LM, models.lm.start, device_lm(models.lm, device)
    cells, unknown = nothing, (0.0, 0.0)
    if (lexicon := models.lexicon) is not None:
        unit, cells = WORD_LM, as_words(lexicon.cells, device)
        unknown = float(lexicon.unknown_word), float(lexicon.unknown_letter)
    symbols = np.pad(models.spelling.symbols, ((0, 0), (0, 1)), constant_values=PADDING)
    header = np.array([unit.value, start, symbols.shape[1]], np.int32)
    return Tables(as_words(header, device), as_words(symbols, device), lm, cells, *unknown)
