"""A word LM with pyctcdecode's four parameters, and the state that carries it between calls."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from antiphon_kernels.compat import constants
from antiphon_kernels.compat.checks import check_flag, check_number, check_strings
from antiphon_kernels.errors import DecodeError, LmError
from antiphon_kernels.lm import NGramLM
from antiphon_kernels.lm_folders import lm_file
from antiphon_kernels.lm_origins import origin_of

PARAMETERS = ("alpha", "beta", "unk_score_offset", "score_boundary")

# So that a decoder which is built again, or unpickled in a forked process, shares the lexicon.
_loaded: WeakValueDictionary[str, NGramLM] = WeakValueDictionary()


class LmState(NamedTuple):
    """Where a beam has left the LM. Its only use is as another call's `lm_start_state`."""

    source: str
    state: int


class LanguageModel:
    """`kenlm_model` is the path of an LM, or a `kenlm.Model`, of which only the path is used.

    The parameters are attributes, and a change to one counts from the next call.
    """

    def __init__(
        self,
        kenlm_model: Any,
        unigrams: Iterable[str] | None = None,
        alpha: float = constants.DEFAULT_ALPHA,
        beta: float = constants.DEFAULT_BETA,
        unk_score_offset: float = constants.DEFAULT_UNK_LOGP_OFFSET,
        score_boundary: bool = constants.DEFAULT_SCORE_LM_BOUNDARY,
    ) -> None:
        path = getattr(kenlm_model, "path", kenlm_model)
        if not isinstance(path, str | bytes | os.PathLike):
            raise DecodeError(f"kenlm_model_path must be a path, not {kenlm_model!r:.60}")
        self.path = lm_file(Path(os.fsdecode(path))).absolute()
        self.unigrams = frozenset(() if unigrams is None else check_strings("unigrams", unigrams))
        self.alpha, self.beta = alpha, beta
        self.unk_score_offset, self.score_boundary = unk_score_offset, score_boundary
        self.reset_params()
        self.source, self.ngrams = _load(self.path)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.path, self.unigrams, *self.serializable_attrs.values())

    @property
    def order(self) -> int:
        return self.ngrams.order

    @property
    def serializable_attrs(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in PARAMETERS}

    def reset_params(self, **params: Any) -> None:
        """Set the parameters that are given and not None. If one is refused, none changes."""
        if unknown := params.keys() - PARAMETERS:
            raise DecodeError(f"a language model has no parameter {min(unknown)}")
        values = self.serializable_attrs | {k: v for k, v in params.items() if v is not None}
        self.alpha, self.beta, self.unk_score_offset, self.score_boundary = (
            check_number("alpha", values["alpha"], least=0.0),
            check_number("beta", values["beta"]),
            check_number("unk_score_offset", values["unk_score_offset"], most=0.0),
            check_flag("lm_score_boundary", values["score_boundary"]),
        )

    def get_start_state(self) -> LmState:
        return LmState(self.source, self.first_state(None))

    def first_state(self, given: Any) -> int:
        """The LM's number for a call's `lm_start_state`."""
        if given is None:
            return self.ngrams.start if self.score_boundary else 0
        if isinstance(given, LmState) and given.source == self.source:
            with suppress(LmError):  # a probing LM knows only the states that it has reached
                self.ngrams.final([given.state])
                return given.state
        raise DecodeError(
            "lm_start_state must come from decode_beams with the same LM; a kenlm.State or the "
            f"state of another LM cannot be used, and this is {given!r:.60}"
        )


def _load(path: Path) -> tuple[str, NGramLM]:
    """The LM, after a name that changes whenever its file does."""
    source = " ".join(origin_of(path).values()) if path.is_file() else ""
    ngrams = _loaded.get(source) or NGramLM.load(path, unit="word")
    _loaded[source] = ngrams
    return source, ngrams
