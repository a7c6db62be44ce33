"""Commands whose help and usage errors are in plain words, not in Python's types."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import typer
from typer.core import TyperCommand, TyperGroup

from antiphon.errors import InvalidRequest, in_plain_words, range_in_words, utf8_problem

Function = TypeVar("Function", bound=Callable[..., Any])


class _PlainHelp:
    def get_params(self, ctx: Any) -> list[Any]:
        parameters: list[Any] = super().get_params(ctx)  # type: ignore[misc]
        for parameter in parameters:
            _reword(parameter)
        return parameters


class _Group(_PlainHelp, TyperGroup):
    pass


class _Command(_PlainHelp, TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        typed = list(args)  # the parser uses them up
        try:
            rest = super().parse_args(ctx, args)
        except typer.BadParameter as error:
            if "unicode" in error.message:
                raise InvalidRequest(next(filter(None, map(utf8_problem, typed)), "")) from None
            if " than " in error.message and (allowed := _range_of(error.param)):
                error.message = f"must be a number, {allowed}"  # NaN, too, fails as out of range
            error.message = in_plain_words(error.message)
            raise
        for parameter in self.get_params(ctx):
            value = ctx.params.get(parameter.name)
            for each in value if isinstance(value, list | tuple) else [value]:
                if isinstance(each, float) and not math.isfinite(each):
                    raise typer.BadParameter(f"must be a number, not {each}", ctx, parameter)
                if isinstance(each, str) and (problem := utf8_problem(each)):
                    raise InvalidRequest(problem)
        return rest


class PlainTyper(typer.Typer):
    def __init__(self, **settings: Any) -> None:
        super().__init__(cls=_Group, **settings)

    def command(self, *name: Any, **settings: Any) -> Callable[[Function], Function]:
        return super().command(*name, cls=_Command, **settings)


def _range_of(parameter: Any) -> str | None:
    return range_in_words(getattr(parameter, "min", None), getattr(parameter, "max", None))


def _reword(parameter: Any) -> None:
    """Typer has no setting for any of these."""
    parameter._get_number_range_help_str = lambda: _range_of(parameter)
    if parameter.param_type_name == "argument":
        name = parameter.metavar = parameter.metavar or parameter.name.upper()
        usage = name + "..." * (parameter.nargs != 1)
        parameter.get_usage_pieces = lambda ctx: [usage if parameter.required else f"[{usage}]"]
        parameter.display_type_rich = lambda ctx: None
    elif parameter.is_flag:
        parameter.metavar = ""
    elif parameter.metavar is None:  # a choice
        parameter.display_type_rich = lambda ctx: parameter.display_type(ctx).strip("<>")
