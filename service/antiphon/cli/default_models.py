"""Which default model a command gets when it runs one in its own process."""

import sys
from collections.abc import Sequence
from importlib import import_module
from typing import TypeVar

from antiphon.errors import StartupError
from antiphon.kinds import KINDS, ModelSpec
from antiphon.system.model_hub import use_cache_if_offline

Spec = TypeVar("Spec", bound=ModelSpec)


def first_available(kind: str, defaults: Sequence[Spec]) -> Spec:
    """The first whose small files can be had, or else the last, whose load then says why."""
    for spec in defaults[:-1]:
        use_cache_if_offline(spec.model)
        try:
            import_module(KINDS[kind].describer).describe(spec.model, spec)
        except StartupError as error:
            print(f"warning: {error}; the next default is used", file=sys.stderr)
        else:
            return spec
    return defaults[-1]
