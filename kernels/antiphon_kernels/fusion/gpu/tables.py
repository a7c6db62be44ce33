"""Puts what the kernels read on a device: the models once, and each row's settings every time."""

from collections.abc import Sequence

import numpy as np
import torch

from antiphon_kernels.caching import cache_while_alive
from antiphon_kernels.fusion.gpu.scoring import NO_LM, TOKEN_LM, WORD_LM, DeviceRows, DeviceTables
from antiphon_kernels.fusion.keywords import Keywords
from antiphon_kernels.fusion.models import FusionModels, prepare_fusion
from antiphon_kernels.fusion.options import FusionOptions
from antiphon_kernels.fusion.spelling import PADDING, Spelling
from antiphon_kernels.fusion.trie import ROOT
from antiphon_kernels.gpu.program import BufferSpec
from antiphon_kernels.gpu.triton_tools import as_words
from antiphon_kernels.lm import NGramLM
from antiphon_kernels.lm.gpu.triton_lookup import DeviceLm, device_lm
from antiphon_kernels.vocabulary import Vocabulary


def device_tables(models: FusionModels, device: torch.device) -> DeviceTables:
    """The tables, which are uploaded once and kept for as long as the LM lives."""
    return _upload(models.lm or models.spelling, models.vocab, models.fold_case, device)


def tensors_of(tables: DeviceTables) -> list[torch.Tensor]:
    return [value for value in (*tables, *tables.lm) if isinstance(value, torch.Tensor)]


def row_fields(batch: int) -> dict[str, BufferSpec]:
    """The buffers of `DeviceRows`."""
    dtypes = {"keywords": torch.int64, "keyword_start": torch.int32}
    return {
        name: BufferSpec(dtypes.get(name, torch.float32), (batch,)) for name in DeviceRows._fields
    }


def row_columns(rows: Sequence[FusionOptions], device: torch.device) -> DeviceRows:
    """The values for those buffers. A row of zeros has no keywords."""
    lists = [row.keywords for row in rows]
    return DeviceRows(
        lm_weight=[row.lm_weight for row in rows],
        word_bonus=[row.word_bonus for row in rows],
        keywords=[_cells(each, device).data_ptr() if each else 0 for each in lists],
        keyword_start=[each.automaton.start if each else ROOT for each in lists],
    )


@cache_while_alive
def _cells(keywords: Keywords, device: torch.device) -> torch.Tensor:
    return as_words(keywords.automaton.cells, device)


@cache_while_alive
def _upload(
    owner: NGramLM | Spelling, vocab: Vocabulary, fold_case: bool, device: torch.device
) -> DeviceTables:
    ngrams = owner if isinstance(owner, NGramLM) else None
    models = prepare_fusion(vocab, ngrams, fold_case=fold_case)
    nothing = torch.zeros(4, dtype=torch.int32, device=device)
    unit, start, lm = NO_LM, 0, DeviceLm(nothing, nothing, nothing.float(), 0.0)
    if models.lm is not None:
        unit, start, lm = TOKEN_LM, models.lm.start, device_lm(models.lm.compiled, device)
    cells, unknown = nothing, (0.0, 0.0)
    if (lexicon := models.lexicon) is not None:
        unit, cells = WORD_LM, as_words(lexicon.cells, device)
        unknown = float(lexicon.unknown_word), float(lexicon.unknown_letter)
    symbols = np.pad(models.spelling.symbols, ((0, 0), (0, 1)), constant_values=PADDING)
    header = np.array([unit.value, start, symbols.shape[1]], np.int32)
    labels = models.lm_labels
    if labels is None:
        labels = np.arange(len(vocab), dtype=np.int32)
    header_words, symbol_words, label_words = (
        as_words(x, device) for x in (header, symbols, labels)
    )
    return DeviceTables(header_words, symbol_words, lm, label_words, cells, *unknown)
