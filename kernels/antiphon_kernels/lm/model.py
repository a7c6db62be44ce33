"""`NGramLM`, the compiled model that decoders use."""

import importlib.util
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from antiphon_kernels.errors import LmError
from antiphon_kernels.lm.automaton.lookup import advance_all
from antiphon_kernels.lm.automaton.to_ngrams import to_ngrams
from antiphon_kernels.lm.formats import compiled
from antiphon_kernels.lm.formats.arpa_writer import has_arpa_suffix, write_arpa
from antiphon_kernels.lm.formats.compiled import CompiledLm
from antiphon_kernels.lm.formats.compiled_cache import load_cached
from antiphon_kernels.lm.formats.detection import compile_file, detect_format
from antiphon_kernels.lm.formats.input_file import MAX_BYTES, File, InputFile
from antiphon_kernels.lm.ngrams import UNKNOWN
from antiphon_kernels.lm.units import Unit, check_unit, letter_case
from antiphon_kernels.vocabulary import LetterCase, Vocabulary

if TYPE_CHECKING:
    import torch

    from antiphon_kernels.lm.gpu.torch_lookup import TorchAutomaton


class NGramLM:
    """A back-off n-gram model over words, or over the tokens of one speech model.

    A word model's labels index `words`, which begins with <unk>, <s> and </s>. A token model's
    labels are its vocabulary's ids, and the blank scores minus infinity. Scores are natural
    logarithms. A model never changes, so threads can share it.
    """

    def __init__(self, contents: CompiledLm) -> None:
        """Use `load` or `build_lm` to get a model."""
        self.compiled = contents
        self._tensors: dict[torch.device, TorchAutomaton] = {}
        self.automaton = contents.automaton
        self.name = contents.name  # "en-us" if it is the built-in model or is built on it
        self.order = contents.order
        self.num_ngrams = contents.num_ngrams
        self.vocab = contents.vocab
        self.unit: Unit = "word" if contents.vocab is None else "token"
        self.unknown = UNKNOWN if contents.vocab is None else -1  # no token stands for <unk>
        for array in self.automaton[:3]:  # like a mapped file's, so numba compiles one variant
            array.flags.writeable = False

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
        """Open an ARPA file (plain, gz, bz2 or xz), a `.nemo`, a Sphinx binary or a saved model.

        Whether it is over words or tokens is detected, unless `unit` says. Only a token-level
        ARPA or `.nemo` file needs `vocab`. `name` stands for the file in errors, and `max_bytes`
        limits its unpacked size. With `cache`, the compiled form is kept for the next time.
        """
        check_unit(unit)
        source = InputFile(path, name, max_bytes)
        kind = detect_format(source)
        make = partial(compile_file, source, kind, vocab, unit)
        if kind == "compiled":
            lm = cls(compiled.read(source))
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
        try:
            if has_arpa_suffix(path := Path(path)):
                write_arpa(to_ngrams(self.automaton, self.order, self.words, self.vocab), path)
            else:
                compiled.write(self.compiled, path)
        except OSError as error:
            raise LmError(f"cannot write {path}: {error.strerror or error}") from None

    def __repr__(self) -> str:
        return f"NGramLM({self.unit} {self.order}-gram, {self.num_ngrams:,} n-grams)"

    @property
    def start(self) -> int:
        """The state at the start of a sentence."""
        return self.automaton.start

    @cached_property
    def words(self) -> tuple[str, ...]:
        """What each label stands for: words, or the vocabulary's tokens."""
        if self.vocab:
            return self.vocab.tokens
        return tuple(self.compiled.spellings.decode(errors="replace").split("\n")[:-1])

    @cached_property
    def letter_case(self) -> LetterCase:
        if self.vocab:
            return self.vocab.letter_case
        return letter_case(self.words, self.automaton.arcs["weight"][: len(self.words)])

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
        shape = (len(checked), int(self.automaton.states["arc_count"][0]))
        scores, next_states = np.empty(shape, np.float32), np.empty(shape, np.int64)
        advance_all(self.automaton, checked, scores, next_states)
        return _like(states, scores), _like(states, next_states)

    @overload
    def final(self, states: "torch.Tensor") -> "torch.Tensor": ...
    @overload
    def final(self, states: ArrayLike) -> NDArray[np.float32]: ...
    def final(self, states: Any) -> Any:
        """The score of ending the sentence in each state, [batch]."""
        if _is_tensor(states) and states.device.type != "cpu":
            return self.tensors(states.device).final(states)
        return _like(states, self.automaton.final_weights[self._checked(states)])

    def tensors(self, device: "torch.device | str") -> "TorchAutomaton":
        """The automaton in plain torch, copied to the device once."""
        import torch

        from antiphon_kernels.lm.gpu.torch_lookup import TorchAutomaton

        device = torch.empty(0, device=device).device  # "cuda" becomes "cuda:0"
        if device not in self._tensors:
            self._tensors[device] = TorchAutomaton(self.automaton, self.order, device)
        return self._tensors[device]

    def _checked(self, states: Any) -> NDArray[np.int64]:
        array = np.asarray(states)
        if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
            raise LmError(f"states must be a row of integers, not {array.dtype} {array.shape}")
        count = len(self.automaton.states)
        if array.size and not 0 <= array.min() <= array.max() < count:
            raise LmError(f"this LM's states are numbered from 0 to {count - 1}")
        return array.astype(np.int64)


def _is_tensor(value: object) -> bool:
    return hasattr(value, "is_cuda")  # without importing torch


def _like(model: object, array: NDArray[Any]) -> Any:
    if not _is_tensor(model):
        return array
    import torch

    return torch.from_numpy(array)
