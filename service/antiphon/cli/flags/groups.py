"""Lets commands share a group of flags without each listing them."""

import inspect
from collections.abc import Callable, Collection
from typing import get_type_hints

Command = Callable[..., None]


def takes(*groups: type, but: Collection[str] = ()) -> Callable[[Command], Command]:
    """Gives a command each attribute of these classes as a flag. They arrive in its `**flags`."""
    shared = [
        inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=getattr(group, name), annotation=kind
        )
        for group in groups
        for name, kind in get_type_hints(group, include_extras=True).items()
        if name not in but
    ]

    def add(command: Command) -> Command:
        own = inspect.signature(command).parameters.values()
        named = [parameter for parameter in own if parameter.kind != parameter.VAR_KEYWORD]
        command.__signature__ = inspect.Signature([*named, *shared])  # type: ignore[attr-defined]
        return command

    return add
