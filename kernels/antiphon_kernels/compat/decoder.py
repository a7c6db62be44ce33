"""pyctcdecode's decoder class, and the function that builds one."""

import os
import sys
from collections.abc import Callable, Iterable
from functools import partial
from operator import length_hint
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np

from antiphon_kernels.compat import constants, folders
from antiphon_kernels.compat.alphabet import Alphabet
from antiphon_kernels.compat.constants import (
    DEFAULT_BEAM_WIDTH,
    DEFAULT_HOTWORD_WEIGHT,
    DEFAULT_MIN_TOKEN_LOGP,
    DEFAULT_PRUNE_BEAMS,
    DEFAULT_PRUNE_LOGP,
)
from antiphon_kernels.compat.fusion import prepare_literal_fusion
from antiphon_kernels.compat.language_model import LanguageModel, LmState
from antiphon_kernels.compat.search import Search, check_call
from antiphon_kernels.compat.transcripts import Speller, WordFrames
from antiphon_kernels.decoding.inputs import LogProbs
from antiphon_kernels.decoding.threads import cores, share_rows
from antiphon_kernels.errors import DecodeError
from antiphon_kernels.lm_folders import FOLDER

# The text, the LM's state, the words, the acoustic score, and the score with LM and hotwords.
OutputBeam = tuple[str, LmState | None, list[WordFrames], float, float]
OutputBeamMPSafe = tuple[str, list[WordFrames], float, float]

Output = TypeVar("Output")


class BeamSearchDecoderCTC:
    """Decodes [frames, labels] of logits, log-probabilities or probabilities.

    docs/from-pyctcdecode.md says what differs from pyctcdecode. Threads can share a decoder.
    """

    # transformers reads these, as well as `_alphabet` and `model_container`.
    _ALPHABET_SERIALIZED_FILENAME = folders.ALPHABET_FILE
    _LANGUAGE_MODEL_SERIALIZED_DIRECTORY = FOLDER
    _model_key = b"language model"

    def __init__(self, alphabet: Alphabet, language_model: LanguageModel | None = None) -> None:
        if not isinstance(alphabet, Alphabet):
            raise DecodeError(f"alphabet must be an Alphabet of {__package__}")
        if not isinstance(language_model, LanguageModel | None):
            raise DecodeError(
                f"language_model must be one LanguageModel of {__package__}: the search cannot "
                f"use a {type(language_model).__module__}.{type(language_model).__name__}"
            )
        self._alphabet, self._speller = alphabet, Speller(alphabet.pieces)
        self.model_container = {self._model_key: language_model}
        self._last_search: Search | None = None
        prepare_literal_fusion(alphabet.vocab, language_model)  # spells the LM's words now

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """pyctcdecode's own class once that is imported: transformers asks `isinstance`."""
        theirs = getattr(sys.modules.get("pyctcdecode"), "BeamSearchDecoderCTC", type(self))
        return type(self) if issubclass(type(self), theirs) else theirs

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._alphabet, self._language_model)

    @property
    def _language_model(self) -> LanguageModel | None:
        if not self.model_container:
            raise DecodeError("this decoder cannot be used after cleanup()")
        return self.model_container[self._model_key]

    def reset_params(
        self,
        alpha: float | None = None,
        beta: float | None = None,
        unk_score_offset: float | None = None,
        lm_score_boundary: bool | None = None,
    ) -> None:
        """Change the LM's parameters that are given. It takes no time, and does nothing without."""
        if model := self._language_model:
            model.reset_params(
                alpha=alpha,
                beta=beta,
                unk_score_offset=unk_score_offset,
                score_boundary=lm_score_boundary,
            )

    def cleanup(self) -> None:
        """Let go of the LM now. It goes with the decoder in any case."""
        self.model_container.clear()
        self._last_search = None

    def decode(
        self,
        logits: LogProbs,
        beam_width: int = DEFAULT_BEAM_WIDTH,
        beam_prune_logp: float = DEFAULT_PRUNE_LOGP,
        token_min_logp: float = DEFAULT_MIN_TOKEN_LOGP,
        hotwords: Iterable[str] | None = None,
        hotword_weight: float = DEFAULT_HOTWORD_WEIGHT,
        lm_start_state: LmState | None = None,
    ) -> str:
        """The best text."""
        pruning = beam_width, beam_prune_logp, token_min_logp, None
        return self._text(self._search(*pruning, hotwords, hotword_weight, lm_start_state), logits)

    def decode_beams(
        self,
        logits: LogProbs,
        beam_width: int = DEFAULT_BEAM_WIDTH,
        beam_prune_logp: float = DEFAULT_PRUNE_LOGP,
        token_min_logp: float = DEFAULT_MIN_TOKEN_LOGP,
        prune_history: bool = DEFAULT_PRUNE_BEAMS,
        hotwords: Iterable[str] | None = None,
        hotword_weight: float = DEFAULT_HOTWORD_WEIGHT,
        lm_start_state: LmState | None = None,
    ) -> list[OutputBeam]:
        """The beams with different texts, best first."""
        pruning = beam_width, beam_prune_logp, token_min_logp, bool(prune_history)
        return self._beams(self._search(*pruning, hotwords, hotword_weight, lm_start_state), logits)

    def decode_batch(
        self,
        pool: object,
        logits_list: Iterable[LogProbs],
        beam_width: int = DEFAULT_BEAM_WIDTH,
        beam_prune_logp: float = DEFAULT_PRUNE_LOGP,
        token_min_logp: float = DEFAULT_MIN_TOKEN_LOGP,
        hotwords: Iterable[str] | None = None,
        hotword_weight: float = DEFAULT_HOTWORD_WEIGHT,
    ) -> list[str]:
        """`decode` for each. A `pool` is sent nothing: it asks for a thread on each core."""
        pruning = beam_width, beam_prune_logp, token_min_logp, None
        search = self._search(*pruning, hotwords, hotword_weight)
        return _map(partial(self._text, search), logits_list, pool)

    def decode_beams_batch(
        self,
        pool: object,
        logits_list: Iterable[LogProbs],
        beam_width: int = DEFAULT_BEAM_WIDTH,
        beam_prune_logp: float = DEFAULT_PRUNE_LOGP,
        token_min_logp: float = DEFAULT_MIN_TOKEN_LOGP,
        prune_history: bool = DEFAULT_PRUNE_BEAMS,
        hotwords: Iterable[str] | None = None,
        hotword_weight: float = DEFAULT_HOTWORD_WEIGHT,
    ) -> list[list[OutputBeamMPSafe]]:
        """`decode_beams` for each, without the LM's states. `pool` is as in `decode_batch`."""
        pruning = beam_width, beam_prune_logp, token_min_logp, bool(prune_history)
        search = self._search(*pruning, hotwords, hotword_weight)
        found = _map(partial(self._beams, search), logits_list, pool)
        return [[(beam[0], *beam[2:]) for beam in beams] for beams in found]

    def save_to_dir(self, filepath: str | os.PathLike[str]) -> None:
        """Write the alphabet, the parameters and a copy of the LM's file."""
        folders.save(Path(filepath), self._alphabet, self._language_model)

    @classmethod
    def load_from_dir(
        cls, filepath: str | os.PathLike[str], unigram_encoding: str | None = None
    ) -> Self:
        return cls(*folders.load(Path(filepath), unigram_encoding))

    @classmethod
    def load_from_hf_hub(cls, model_id: str, cache_dir: str | None = None, **kwargs: Any) -> Self:
        """Needs `huggingface_hub`, whose `snapshot_download` gets the other arguments."""
        from huggingface_hub import snapshot_download

        kwargs.setdefault("allow_patterns", [folders.ALPHABET_FILE, f"{FOLDER}/*"])
        return cls.load_from_dir(snapshot_download(model_id, cache_dir=cache_dir, **kwargs))

    def _search(self, *arguments: Any) -> Search:
        call, search = check_call(self._language_model, *arguments), self._last_search
        if search is None or search.call != call:
            search = self._last_search = Search(self._alphabet.vocab, call)
        return search

    def _text(self, search: Search, logits: LogProbs) -> str:
        return self._speller.text(search.run(logits)[0])

    def _beams(self, search: Search, logits: LogProbs) -> list[OutputBeam]:
        paths, model = search.run(logits), search.call.model
        return [
            (text, LmState(model.source, lm_state) if model else None, words, score - fusion, score)
            for (text, words), (_, score, fusion, lm_state) in zip(
                self._speller.transcripts(paths), paths, strict=True
            )
        ]


def build_ctcdecoder(
    labels: Iterable[str],
    kenlm_model_path: str | os.PathLike[str] | None = None,
    unigrams: Iterable[str] | None = None,
    alpha: float = constants.DEFAULT_ALPHA,
    beta: float = constants.DEFAULT_BETA,
    unk_score_offset: float = constants.DEFAULT_UNK_LOGP_OFFSET,
    lm_score_boundary: bool = constants.DEFAULT_SCORE_LM_BOUNDARY,
) -> BeamSearchDecoderCTC:
    """A decoder for these labels, with a word LM in any format that `NGramLM.load` opens."""
    alphabet = Alphabet.build_alphabet(labels)
    if kenlm_model_path is None:
        return BeamSearchDecoderCTC(alphabet)
    parameters = alpha, beta, unk_score_offset, lm_score_boundary
    return BeamSearchDecoderCTC(alphabet, LanguageModel(kenlm_model_path, unigrams, *parameters))


def _map(
    decode: Callable[[LogProbs], Output], logits_list: Iterable[LogProbs], pool: object
) -> list[Output]:
    rows = list(logits_list)
    outputs: dict[int, Output] = {}

    def decode_share(indices: list[int]) -> None:
        for index in indices:
            try:
                outputs[index] = decode(rows[index])
            except DecodeError as error:
                raise DecodeError(f"logits_list[{index}]: {error}") from None

    lengths = np.array([length_hint(row) for row in rows], np.int64)
    share_rows(decode_share, lengths, 1 if pool is None else cores())
    return [outputs[index] for index in range(len(rows))]
