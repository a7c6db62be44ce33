"""Which speech models an LM is for. As a process, it tries one LM on one vocabulary."""

from collections.abc import Mapping
from typing import Literal, TypeVar

from msgspec import Struct

from antiphon.system.subprocesses import answer_parent

Model = TypeVar("Model")
Unit = Literal["word", "token"]


class FitQuery(Struct, frozen=True):
    path: str
    unit: Unit | None
    tokens: tuple[str, ...]
    blank: int


def unit_with_vocabulary(query: FitQuery) -> Unit | None:
    """What the LM is over, when it is opened for this vocabulary. None if it cannot be."""
    from antiphon_kernels import LmError, NGramLM, Vocabulary

    try:
        return NGramLM.load(query.path, Vocabulary(query.tokens, query.blank), query.unit).unit
    except LmError:
        return None


def best_fits(vocabulary_sizes: Mapping[Model, int]) -> list[Model]:
    """Of the models that a token LM opens for, those that it was made for, in the same order.

    Letters are among any model's word pieces, so a character LM opens for that model too, and
    then forbids nearly all that it would write. Such an LM covers far more of its own vocabulary.
    """
    smallest = min(vocabulary_sizes.values(), default=0)
    return [model for model, size in vocabulary_sizes.items() if size <= 2 * smallest]


if __name__ == "__main__":
    answer_parent(FitQuery, unit_with_vocabulary)
