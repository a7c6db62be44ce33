import io
import os
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest

from antiphon.cli.eval.command import evaluate
from antiphon.cli.speak import speak
from antiphon.cli.transcribe.files import plan_outputs
from antiphon.cli.transcribe.results import print_result, write_result
from antiphon.errors import InvalidRequest


@pytest.fixture
def calls(tmp_path):
    for name in ("d1/call.flac", "d2/call.flac", "d2/call.flac-2.flac"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    return tmp_path


def test_each_input_has_an_output_of_its_own(calls):
    _, tasks = plan_outputs([calls / "d1", calls / "d2"], calls / "out", None)
    assert len({task.target for task in tasks}) == 3


def test_links_are_followed_and_what_is_skipped_is_named(calls, capsys):
    for name, target in (("more", "../d2"), ("up", ".."), ("gone.wav", "nowhere")):
        (calls / "d1" / name).symlink_to(target)
    _, tasks = plan_outputs([calls / "d1"], None, None)
    names = [str(task.source.relative_to(calls / "d1")) for task in tasks]
    assert names == ["call.flac", "gone.wav", "more/call.flac", "more/call.flac-2.flac"]
    assert "d1/up" in capsys.readouterr().err


def test_a_file_that_is_no_transcript_is_never_lost(calls):
    folder = calls / "d1"
    (folder / "call.json").write_text('{"text": "a", "usage": {"type": "duration", "seconds": 1}}')
    plan_outputs([folder], folder, "json")
    (folder / "call.json").write_text('{"agent": 7}')
    with pytest.raises(InvalidRequest, match=r"call\.json is not a transcript"):
        plan_outputs([folder], folder, "json")
    (folder / "call.txt").write_text("notes")
    write_result(folder / "call.txt", "a transcript")
    assert (folder / "call.txt.bak").read_text() == "notes"


def test_an_input_is_refused_as_the_output(calls):
    clip, terms, manifest = calls / "d1/call.flac", calls / "terms.txt", calls / "m.jsonl"
    terms.write_text("Zorblax")
    manifest.write_text('{"audio_filepath": "d1/call.flac", "text": "a"}')
    with pytest.raises(InvalidRequest, match="is the input"):
        plan_outputs([clip], terms, None, [terms])
    for output in (clip, terms, manifest):
        with pytest.raises(InvalidRequest, match="is the input"):
            evaluate(manifest=manifest, keywords_file=terms, output=output)


def test_standard_output_may_be_named(calls):
    _, [task] = plan_outputs([calls / "d1"], Path("/dev/stdout"), "json")
    assert task.target is None


def test_a_result_is_printed_as_utf8_in_an_ascii_locale(monkeypatch):
    stdout = io.TextIOWrapper(io.BytesIO(), "ascii", "backslashreplace")
    monkeypatch.setattr("sys.stdout", stdout)
    print_result('{"text": "café"}')
    assert stdout.buffer.getvalue().decode() == '{"text": "café"}'


def test_speech_is_written_through_a_pipe_or_a_link_and_not_over_it(tmp_path, monkeypatch):
    service = nullcontext(SimpleNamespace(speak=lambda *_, **__: b"audio")), {"voice": "default"}
    monkeypatch.setattr("antiphon.cli.private_service.connect_for", lambda *_, **__: service)
    os.mkfifo(pipe := tmp_path / "pipe.wav")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as player:
        speak("Hello", output=pipe)
        assert player.read() == b"audio"
    (tmp_path / "link.wav").symlink_to("real.wav")
    speak("Hello", output=tmp_path / "link.wav")
    assert (tmp_path / "real.wav").read_bytes() == b"audio"
