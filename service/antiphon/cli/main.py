"""The `antiphon` command."""

import io
import sys
from typing import Annotated

import typer

from antiphon import __version__
from antiphon.cli import align, demo, doctor, mapping, pull, serve, speak
from antiphon.cli.bench import command as bench
from antiphon.cli.chat import command as chat
from antiphon.cli.eval.command import evaluate
from antiphon.cli.flags.groups import option
from antiphon.cli.lm import commands as lm
from antiphon.cli.plain_words import PlainTyper
from antiphon.cli.talk.command import talk
from antiphon.cli.transcribe import command as transcribe
from antiphon.errors import AntiphonError, utf8_problem
from antiphon.system.resources import keep_to_quota
from antiphon.system.signals import TERMINATING, exit_in_order, handled_by
from antiphon_client import AccessDenied, ClientError
from antiphon_kernels.errors import DecodeError, LmError, TextError

_KEY_SOURCES = {
    "invalid_api_key": "--api-key or ANTIPHON_API_KEY",
    "admin_key_required": "--admin-key or ANTIPHON_ADMIN_KEY",
}

app = PlainTyper(
    name="antiphon",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

for command in (
    serve.serve,
    serve.gateway,
    serve.worker,
    pull.pull,
    doctor.doctor,
    bench.bench,
    mapping.mapping,
):
    app.command(rich_help_panel="Run the service")(command)
for use in (transcribe.transcribe, align.align, speak.speak, chat.chat, talk, demo.demo):
    app.command(rich_help_panel="Use it")(use)
app.command("eval", rich_help_panel="Adapt it")(evaluate)
app.add_typer(lm.app, name="lm", rich_help_panel="Adapt it")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"antiphon {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, option("", "Show the version.", "--version", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    """Speech-to-text that learns your jargon, and chat, on your own hardware."""


def main() -> None:
    keep_to_quota()  # workers inherit it
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a locale that lacks a letter
    try:
        with handled_by(exit_in_order, *TERMINATING):
            app(prog_name="antiphon")
    except UnicodeEncodeError as error:
        sys.exit(f"error: {utf8_problem(error.object) or error}")
    except (AntiphonError, ClientError, DecodeError, LmError, TextError, OSError) as error:
        sys.exit(f"error: {_cause(error)}")


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, AccessDenied) and error.code in _KEY_SOURCES:
        return f"{error}. Commands send the one in {_KEY_SOURCES[error.code]}."
    return str(error)
