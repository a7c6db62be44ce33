"""Lets commands share a group of flags without each listing them."""

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any, get_type_hints

Command = Callable[..., None]


def takes(
    *groups: type | Mapping[str, Any], but: Collection[str] = ()
) -> Callable[[Command], Command]:
    """Gives a command each attribute of these classes as a flag. They arrive in its `**flags`.

    A mapping of annotations stands for a class whose defaults are None.
    """
    shared = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=getattr(group, name, None),
            annotation=annotation,
        )
        for group in groups
        for name, annotation in (
            group if isinstance(group, Mapping) else get_type_hints(group, include_extras=True)
        ).items()
        if name not in but
    ]

    def add(command: Command) -> Command:
        own = inspect.signature(command).parameters.values()
        named = [parameter for parameter in own if parameter.kind != parameter.VAR_KEYWORD]
        command.__signature__ = inspect.Signature([*named, *shared])  # type: ignore[attr-defined]
        return command

    return add
