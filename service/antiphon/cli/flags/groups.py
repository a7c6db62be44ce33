"""Declares flags, and lets commands share a group of them without each listing them."""

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Annotated, Any

import typer

Command = Callable[..., None]
FlagGroup = Mapping[str, inspect.Parameter]


def option(metavar: str | None, text: str, *names: str, **more: Any) -> Any:
    """A flag's annotation. It is named after its parameter, unless `names` are given."""
    return typer.Option(*names, metavar=metavar, help=text, **more)


def flag_group(panel: str, **flags: tuple[Any, Any]) -> FlagGroup:
    """Each flag is its type and its `option`. One that is not given is None, or False."""
    group = {}
    for name, (kind, declared) in flags.items():
        declared.rich_help_panel = panel
        group[name] = inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=False if kind is bool else None,
            annotation=Annotated[kind if kind is bool else kind | None, declared],
        )
    return group


def switch(name: str, text: str) -> tuple[Any, Any]:
    """A flag with no value, and no `--no-` form."""
    return bool, option("", text, name)


def takes(*groups: FlagGroup, but: Collection[str] = ()) -> Callable[[Command], Command]:
    """Gives a command the flags of these groups. They arrive in its `**flags`."""
    shared = [flag for group in groups for name, flag in group.items() if name not in but]

    def add(command: Command) -> Command:
        own = inspect.signature(command).parameters.values()
        named = [parameter for parameter in own if parameter.kind != parameter.VAR_KEYWORD]
        command.__signature__ = inspect.Signature([*named, *shared])  # type: ignore[attr-defined]
        return command

    return add
