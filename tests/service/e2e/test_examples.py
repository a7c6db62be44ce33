"""The examples, run as a user runs them. Gradio's is in tests/outside."""

import os
import pty
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from antiphon.audio import read_audio
from antiphon.clips import JARGON, JARGON_KEYWORDS, NAME, QUESTION
from tests.service.gateway.media import encoded, sndfile

EXAMPLES = Path(__file__).parents[3] / "examples"


@pytest.fixture
def run(service):
    def run(example, *arguments, stdout=subprocess.PIPE):
        command = [sys.executable, EXAMPLES / example, *arguments, "--url", service.url]
        return subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, text=True, timeout=99)

    return run


def test_subtitles_appear_beside_the_video_and_replace_none(run, tmp_path):
    video, subtitles = tmp_path / "talk.mp4", tmp_path / "talk.srt"
    speech = read_audio(JARGON.path, 16_000)
    video.write_bytes(encoded(speech, 16_000, "mp4", "aac", video_seconds=7))
    assert run("subtitles.py", video, *JARGON_KEYWORDS).returncode == 0
    assert subtitles.read_text().startswith("1\n00:00:00,")
    assert "metoprolol" in subtitles.read_text()

    subtitles.write_text("corrected")
    assert "exists already" in run("subtitles.py", video).stderr
    assert subtitles.read_text() == "corrected"


def test_a_caption_on_a_terminal_replaces_the_guesses_before_it(run):
    screen, terminal = pty.openpty()
    captions = run("captions.py", "Okafor", "--file", NAME.path, stdout=terminal)
    os.close(terminal)
    shown = b""
    with os.fdopen(screen, "rb", buffering=0) as reader, suppress(OSError):  # its end is an error
        while piece := reader.read(4096):
            shown += piece
    assert (captions.returncode, captions.stderr) == (0, "")
    *guesses, final = shown.decode().split("\r\033[K")
    assert guesses and "\n" not in "".join(guesses)  # how many there are depends on the load
    assert "Okafor" in final and final.endswith("\n")


def test_the_assistant_answers_each_question(run, tmp_path):
    question, file = read_audio(QUESTION.path, 44_100), tmp_path / "questions.wav"
    file.write_bytes(sndfile(np.concatenate([question, np.zeros(35_000), question]), 44_100))
    talk = run("voice_assistant.py", "France", "--file", file)
    assert (talk.returncode, talk.stderr) == (0, "")
    answers = talk.stdout.split("You: What is the capital of France\nAssistant: ")[1:]
    assert ["Paris" in answer for answer in answers] == [True, True]


@pytest.mark.parametrize("command", [["subtitles.py"], ["captions.py", "--file"]])
def test_a_file_that_is_no_audio_is_refused_in_one_line(run, tmp_path, command):
    (tmp_path / "notes.mp4").write_text("no audio")
    refusal = run(*command, tmp_path / "notes.mp4")
    assert (refusal.returncode, len(refusal.stderr.splitlines())) == (1, 1)
    assert not (tmp_path / "notes.srt").exists()
