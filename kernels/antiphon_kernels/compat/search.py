"""One call's arguments, turned into the options of the CPU beam search."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from antiphon_kernels.compat.checks import check_number, check_strings
from antiphon_kernels.compat.fusion import prepare_literal_fusion
from antiphon_kernels.compat.hotwords import Hotwords
from antiphon_kernels.compat.language_model import LanguageModel, LmState
from antiphon_kernels.compat.logits import LEAST_LOG_PROB, searched_scores
from antiphon_kernels.ctc.backend import RowOptions, SearchOptions
from antiphon_kernels.ctc.cpu.beam import BeamBatch
from antiphon_kernels.decoding.inputs import check_count
from antiphon_kernels.decoding.paths import DecodedPath
from antiphon_kernels.errors import DecodeError
from antiphon_kernels.fusion.cpu.scorer import CpuFusion
from antiphon_kernels.vocabulary import Vocabulary

_MAX_TOKENS = 64  # the most that the kernel takes in a frame
_WIDEST = 1e30  # finite, so that what is impossible is still pruned


class Call(NamedTuple):
    """All that a search depends on, checked. Equal calls can share one."""

    model: LanguageModel | None
    parameters: dict[str, Any]  # the model's, at the time
    lm_start: int | None
    beam_width: int
    beam_prune_logp: float
    token_min_logp: float
    prune_history: bool | None  # None if only the best path is wanted
    hotwords: list[str]
    hotword_weight: float


def check_call(
    model: LanguageModel | None,
    beam_width: int,
    beam_prune_logp: float,
    token_min_logp: float,
    prune_history: bool | None,
    hotwords: Iterable[str] | None,
    hotword_weight: float,
    lm_start_state: LmState | None = None,
) -> Call:
    if model is None and lm_start_state is not None:
        raise DecodeError("lm_start_state needs a decoder with a language model")
    return Call(
        model=model,
        parameters=model.serializable_attrs if model else {},
        lm_start=model.first_state(lm_start_state) if model else None,
        beam_width=check_count("beam_width", beam_width),
        beam_prune_logp=check_number("beam_prune_logp", beam_prune_logp, -math.inf, 0.0),
        token_min_logp=check_number("token_min_logp", token_min_logp, -math.inf, math.inf),
        prune_history=prune_history,
        hotwords=[] if hotwords is None else check_strings("hotwords", hotwords),
        hotword_weight=check_number("hotword_weight", hotword_weight),
    )


class Search:
    """Can be shared between threads."""

    def __init__(self, vocab: Vocabulary, call: Call) -> None:
        self.call, model, weight = call, call.model, call.hotword_weight
        if model is not None:
            model.reset_params()  # checks what was assigned to its attributes
        models = prepare_literal_fusion(vocab, model)
        self._fusion = CpuFusion(models)
        self._row = RowOptions(
            lm_weight=model.alpha if model else 0.0,
            word_bonus=model.beta if model else 0.0,
            keywords=Hotwords(models, call.hotwords, weight) if call.hotwords and weight else None,
            token_threshold=1 - LEAST_LOG_PROB,  # `searched_scores` has chosen the tokens
            beam_threshold=min(-call.beam_prune_logp, _WIDEST),
        )
        self._options = SearchOptions(
            beam_size=call.beam_width,
            n_best=1 if call.prune_history is None else call.beam_width,
            max_tokens=min(_MAX_TOKENS, len(vocab) - 1),
            lm_start=call.lm_start,
            end_sentence=model is not None and model.score_boundary,
            recombine_texts=bool(call.prune_history),
        )

    def run(self, logits: Any) -> list[DecodedPath]:
        """The paths with different texts that end within the threshold, best first."""
        scores = searched_scores(logits, len(self._fusion.models.vocab), self.call.token_min_logp)
        beam = BeamBatch(self._fusion, [self._row], [0], self._options)
        [paths] = beam.decode(scores[None], np.array([len(scores)]))
        floor = paths[0].score - self._row.beam_threshold
        return [path for path in paths if path.score >= floor]
