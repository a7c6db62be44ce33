"""Runs `antiphon chat` in this process, which spares each test the import of torch."""

import typer
from typer.testing import CliRunner

from antiphon.cli.chat.command import chat


def run_chat(*arguments, input=None):
    app = typer.Typer()
    app.command()(chat)
    return CliRunner().invoke(app, list(map(str, arguments)), input=input, catch_exceptions=False)
