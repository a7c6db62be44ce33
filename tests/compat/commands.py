"""Describes the command line, and says which uses of a description no longer work."""

from unittest import mock

import typer

from tests.compat.running import run


def all_commands(folder):
    """Each command's parser by its full name, from the application that `antiphon` starts."""
    with mock.patch.object(typer.Typer, "__call__", autospec=True) as start:
        run(folder)
    return dict(_walk("antiphon", typer.main.get_command(start.call_args.args[0])))


def _walk(name, command):
    yield name, command
    for word, inner in getattr(command, "commands", {}).items():
        yield from _walk(f"{name} {word}", inner)


def parameters(command):
    """Flags by each of their spellings, and arguments by their place."""
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    flags = [each for each in command.params if each not in arguments]
    by_place = {f"argument {place}": each for place, each in enumerate(arguments, 1)}
    return by_place | {name: each for each in flags for name in (*each.opts, *each.secondary_opts)}


def describe(parameter):
    return {
        "switch": bool(getattr(parameter, "is_flag", False)),
        "repeats": parameter.multiple or parameter.nargs == -1,
        "required": parameter.required,
        "default": parameter.default if isinstance(parameter.default, int | float) else None,
    }


def takes(command, parameter, value):
    """Whether the parser accepts this text for a parameter."""
    repeats = describe(parameter)["repeats"]
    context = command.make_context("antiphon", [], resilient_parsing=True)
    context.resilient_parsing = False
    try:
        parameter.process_value(context, [value] if repeats else value)
    except typer.BadParameter:
        return False
    return True


def losses(old, command, where):
    now = parameters(command)
    for name, before in old.items():
        if name not in now:
            yield f"{where} has lost {name}"
            continue
        after = describe(now[name])
        if before["switch"] != after["switch"] or before["repeats"] > after["repeats"]:
            yield f"{where} takes {name} in another way"
        # With no default on one side, it is the service or the model that chooses.
        defaults = before["default"], after["default"]
        if None not in defaults and defaults[0] != defaults[1]:
            yield f"{where} has another default for {name}: {after['default']}"
        for value in before["values"]:
            if not takes(command, now[name], value):
                yield f"{where} refuses {value!r} for {name}"
    required = [now[name] for name in old if name in now and old[name]["required"]]
    for name, parameter in now.items():
        if parameter.required and parameter not in required:
            yield f"{where} now requires {name}"
