"""Help and usage errors, as a newcomer reads them."""

import os
import re

import pytest

from tests.compat.commands import all_commands, parameters
from tests.compat.running import run


def test_no_commands_help_shows_a_python_type(tmp_path):
    for name in all_commands(tmp_path):
        shown = run(tmp_path, *name.split()[1:], "--help").output
        assert "Usage: antiphon" in shown
        assert not re.findall(r"<\w.*>|x[<>]=|Usage.*\{", shown), name


def test_every_command_that_talks_to_a_service_takes_its_address_and_key(tmp_path):
    flags = {name: parameters(command) for name, command in all_commands(tmp_path).items()}
    callers = {name.split()[-1] for name, known in flags.items() if "--url" in known}
    assert callers >= {"transcribe", "chat", "eval", "demo", "doctor", "bench", "tune"}
    assert all("--api-key" in known for known in flags.values() if "--url" in known)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("eval m --keyword-weight nan", "'--keyword-weight': must be a number, from -1,000 to"),
        ("eval m --beam-size 0", "'--beam-size': must be a number, at least 1"),
        ("serve --port x", "'--port': must be a whole number "),
        ("chat --temperature inf", "'--temperature': must be a number, not inf"),
        ("transcribe a --channels x", "'--channels': 'x' is not one of 'mix'"),
        (os.fsdecode(b"transcribe a -k caf\xe9"), r"error: 'caf\xe9' is not UTF-8"),
    ],
    ids=ascii,
)
def test_a_wrong_value_is_refused_with_its_cause(tmp_path, command, cause):
    outcome = run(tmp_path, *command.split())
    assert outcome.failed
    assert cause in re.sub(r"[\s│]+", " ", outcome.output)
