"""`NGramLM`, the compiled model that decoders use."""

import importlib.util
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from antiphon_kernels.errors import LmError
from antiphon_kernels.lm.automaton import lookup
from antiphon_kernels.lm.automaton.layout import Automaton
from antiphon_kernels.lm.automaton.to_ngrams import to_ngrams
from antiphon_kernels.lm.formats import compiled
from antiphon_kernels.lm.formats.arpa_writer import has_arpa_suffix, write_arpa
from antiphon_kernels.lm.formats.compiled import CompiledLm
from antiphon_kernels.lm.formats.compiled_cache import load_cached
from antiphon_kernels.lm.formats.detection import compile_file, detect_format
from antiphon_kernels.lm.formats.input_file import MAX_BYTES, File, InputFile
from antiphon_kernels.lm.formats.kenlm.probing import read_probing
from antiphon_kernels.lm.ngrams import END, UNKNOWN
from antiphon_kernels.lm.probing import lookup as probing
from antiphon_kernels.lm.probing.layout import ProbingLm, ProbingTables
from antiphon_kernels.lm.units import Unit, check_unit, is_over_tokens, letter_case
from antiphon_kernels.lm_folders import lm_file
from antiphon_kernels.vocabulary import LetterCase, Vocabulary

if TYPE_CHECKING:
    import torch

    from antiphon_kernels.lm.gpu.torch_lookup import TorchAutomaton


class NGramLM:
    """A back-off n-gram model over words, or over the tokens of one speech model.

    A word model's labels index `words`, which begins with <unk>, <s> and </s>. A token model's
    labels are its vocabulary's ids, and the blank scores minus infinity. Scores are natural
    logarithms. A model never changes, so threads can share it.

    A KenLM probing file has no automaton, and is queried in place: as a word model, on the CPU.
    """

    def __init__(self, contents: CompiledLm | ProbingLm) -> None:
        """Use `load` or `build_lm` to get a model."""
        self._contents = contents
        self._tensors: dict[torch.device, TorchAutomaton] = {}
        self.num_ngrams = contents.num_ngrams
        self.name: str | None = None  # "en-us" if it is the built-in model or is built on it
        self.vocab: Vocabulary | None = None
        self.probing: ProbingTables | None = None  # in place of `automaton`
        if isinstance(contents, ProbingLm):
            self.probing, self.order = contents.tables, len(contents.tables.levels)
        else:
            self.name, self.vocab, self.order = contents.name, contents.vocab, contents.order
            for array in contents.automaton[:3]:  # like a mapped file's, so numba compiles once
                array.flags.writeable = False
        self.unit: Unit = "word" if self.vocab is None else "token"
        self.unknown = UNKNOWN if self.vocab is None else -1  # no token stands for <unk>

    @classmethod
    def load(
        cls,
        path: File,
        vocab: Vocabulary | None = None,
        unit: Unit | None = None,
        *,
        name: str | None = None,
        max_bytes: int = MAX_BYTES,
        cache: bool = True,
    ) -> Self:
        """Open an ARPA file, a KenLM or Sphinx binary, a `.nemo` or a saved model.

        It may be compressed, and `path` may be a folder that is or has a `language_model/`.
        Whether it is over words or tokens is detected, unless `unit` says. Only a token-level
        file of another toolkit needs `vocab`. `name` stands for the file in errors, and `max_bytes`
        limits its unpacked size. With `cache`, the compiled form is kept for the next time.
        """
        check_unit(unit)
        source = InputFile(lm_file(Path(path)), name, max_bytes)
        kind = detect_format(source)
        make = partial(compile_file, source, kind, vocab, unit)
        if kind == "compiled":
            lm = cls(compiled.read(source))
        elif kind == "probing":
            lm = cls(read_probing(source))
            if is_over_tokens(lm.words, vocab, unit):
                hint = "" if unit else "; if it holds words, its unit is 'word'"
                raise LmError(_refusal(source.name, "be a token LM") + hint)
        elif cache:
            lm = cls(
                load_cached(source.path, f"{unit} {vocab and vocab.fingerprint} {max_bytes}", make)
            )
        else:
            lm = cls(make())
        if unit not in (None, lm.unit):
            raise source.error(f"this LM is {lm.unit}-level, not {unit}-level")
        if lm.vocab and vocab and lm.vocab != vocab:
            raise source.error(
                f"this LM was compiled for another speech model's tokens ({lm.vocab!r}, not "
                f"{vocab!r}); build or compile it again for this model"
            )
        return lm

    def save(self, path: File) -> None:
        """Write the compiled form, or ARPA if the name ends in .arpa[.gz|.bz2|.xz]. Atomic."""
        self.require_automaton("be converted")
        try:
            if has_arpa_suffix(path := Path(path)):
                write_arpa(to_ngrams(self.automaton, self.order, self.words, self.vocab), path)
            else:
                compiled.write(self.compiled, path)
        except OSError as error:
            raise LmError(f"cannot write {path}: {error.strerror or error}") from None

    def __repr__(self) -> str:
        return f"NGramLM({self.unit} {self.order}-gram, {self.num_ngrams:,} n-grams)"

    def require_automaton(self, use: str) -> CompiledLm:
        """Raises `LmError` for a probing file. `use` completes "it cannot"."""
        if isinstance(self._contents, ProbingLm):
            raise LmError(_refusal(self._contents.source, use))
        return self._contents

    @property
    def compiled(self) -> CompiledLm:
        return self.require_automaton("be compiled, as a GPU needs")

    @property
    def automaton(self) -> Automaton:
        return self.compiled.automaton

    @property
    def start(self) -> int:
        """The state at the start of a sentence."""
        contents = self._contents
        return contents.start if isinstance(contents, ProbingLm) else contents.automaton.start

    @property
    def unigrams(self) -> NDArray[np.float32]:
        """Each label's score with no context."""
        if isinstance(self._contents, ProbingLm):
            return self._contents.unigrams
        return self.automaton.arcs["weight"][: self.automaton.states["arc_count"][0]]

    @cached_property
    def best_score(self) -> float:
        """A bound on any score, which is 0 unless some weight is positive."""
        if isinstance(self._contents, ProbingLm):
            return self._contents.best_backoff * (self.order - 1)
        best_arc = float(self.automaton.arcs["weight"].max(initial=0.0))
        best_backoff = float(self.automaton.states["backoff_weight"].max(initial=0.0))
        return best_arc + best_backoff * (self.order - 1)

    @property
    def nbytes(self) -> int:
        """What its arrays take. A mapped file counts in full."""
        return sum(array.nbytes for array in self.probing or self.automaton[:3])

    @cached_property
    def words(self) -> tuple[str, ...]:
        """What each label stands for: words, or the vocabulary's tokens."""
        if isinstance(self._contents, ProbingLm):
            return self._contents.words
        if self.vocab:
            return self.vocab.tokens
        return tuple(self.compiled.spellings.decode(errors="replace").split("\n")[:-1])

    @cached_property
    def letter_case(self) -> LetterCase:
        if self.vocab:
            return self.vocab.letter_case
        return letter_case(self.words, self.unigrams)

    @overload
    def advance(self, states: "torch.Tensor") -> tuple["torch.Tensor", "torch.Tensor"]: ...
    @overload
    def advance(self, states: ArrayLike) -> tuple[NDArray[np.float32], NDArray[np.int64]]: ...
    def advance(self, states: Any) -> tuple[Any, Any]:
        """Every label's score and next state: [batch] to two [batch, labels].

        Tensors give tensors on their device. States on a GPU are not checked, since that would
        wait for it: pass only `start` and what `advance` returned.
        """
        if _is_tensor(states) and states.device.type != "cpu":
            if states.is_cuda and importlib.util.find_spec("triton"):
                from antiphon_kernels.lm.gpu import triton_lookup

                return triton_lookup.advance(self.compiled, states)
            return self.tensors(states.device).advance(states)
        checked = self._checked(states)
        shape = (len(checked), len(self.unigrams))
        scores, next_states = np.empty(shape, np.float32), np.empty(shape, np.int64)
        if self.probing:
            probing.look_up_all(self.probing, checked, np.arange(shape[1]), scores, next_states)
        else:
            lookup.advance_all(self.automaton, checked, scores, next_states)
        return _like(states, scores), _like(states, next_states)

    @overload
    def final(self, states: "torch.Tensor") -> "torch.Tensor": ...
    @overload
    def final(self, states: ArrayLike) -> NDArray[np.float32]: ...
    def final(self, states: Any) -> Any:
        """The score of ending the sentence in each state, [batch]."""
        if _is_tensor(states) and states.device.type != "cpu":
            return self.tensors(states.device).final(states)
        checked = self._checked(states)
        if not self.probing:
            return _like(states, self.automaton.final_weights[checked])
        scores = np.empty((len(checked), 1), np.float32)
        unused = np.empty(scores.shape, np.int64)
        probing.look_up_all(self.probing, checked, np.array([END]), scores, unused)
        return _like(states, scores[:, 0])

    def score_sentences(self, labels: ArrayLike) -> NDArray[np.float32]:
        """Each label's score after those before it. A negative one ends its sentence."""
        row = _integers("labels", labels)
        if row.max(initial=0) >= len(self.unigrams):
            raise LmError(f"this LM's labels are numbered from 0 to {len(self.unigrams) - 1}")
        narrow, scores = row.clip(min=-1).astype(np.int32), np.empty(len(row), np.float32)
        if self.probing:
            probing.score_sentences(self.probing, self.start, narrow, scores)
        else:
            lookup.score_sentences(self.automaton, narrow, scores)
        return scores

    def tensors(self, device: "torch.device | str") -> "TorchAutomaton":
        """The automaton in plain torch, copied to the device once."""
        import torch

        from antiphon_kernels.lm.gpu.torch_lookup import TorchAutomaton

        device = torch.empty(0, device=device).device  # "cuda" becomes "cuda:0"
        if device not in self._tensors:
            self._tensors[device] = TorchAutomaton(self.automaton, self.order, device)
        return self._tensors[device]

    def _checked(self, states: Any) -> NDArray[np.int64]:
        array = _integers("states", states)
        count = len(self.probing.contexts if self.probing else self.automaton.states)
        if array.size and not 0 <= array.min() <= array.max() < count:
            raise LmError(f"this LM's states are numbered from 0 to {count - 1}")
        if self.probing and not self.probing.has_reached(array):
            raise LmError("a probing LM's states are `start`, 0 and those that `advance` has given")
        return array.astype(np.int64)


def _integers(name: str, values: Any) -> NDArray[np.integer]:
    array = np.asarray(values)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise LmError(f"{name} must be a row of integers, not {array.dtype} {array.shape}")
    return array if array.size else array.astype(np.int64)


def _refusal(name: str, use: str) -> str:
    return (
        f"{name}: this is a KenLM probing binary, which holds only hashes, so it cannot {use}. "
        "Use the ARPA file that it was made from, or a trie made by `build_binary trie`"
    )


def _is_tensor(value: object) -> bool:
    return hasattr(value, "is_cuda")  # without importing torch


def _like(model: object, array: NDArray[Any]) -> Any:
    if not _is_tensor(model):
        return array
    import torch

    return torch.from_numpy(array)
