"""Aligning a text, through a real service and real clients."""

import asyncio
import json
import subprocess

import pytest

from antiphon.clips import JARGON, WALK
from antiphon_client import AsyncClient
from tests.service.running import ANTIPHON

WRITTEN = (
    "The “morning” train was LATE again —\nwe walked along the river & talked about the weather…"
)
ADDED = "Nobody had thought to bring an umbrella."


def test_a_text_gets_the_recognised_times_and_keeps_its_spelling(client):
    recognised, result = client.transcribe(WALK.path), client.align(WALK.path, WRITTEN)
    assert result.text == WRITTEN and result.warnings is None
    assert [word.word for word in result.words] == WRITTEN.split()
    spoken = [word for word in result.words if word.word != "—"]
    assert [word.start for word in spoken] == pytest.approx(
        [word.start for word in recognised.words], abs=0.08
    )


def test_the_texts_rare_words_are_heard_and_an_added_sentence_is_not(service):
    async def align():
        async with AsyncClient(service.url) as client:
            return await client.align(JARGON.path, f"{ADDED} {JARGON.text}")

    result = asyncio.run(align())
    assert [word.confidence > 0.5 for word in result.words] == [False] * 7 + [True] * 14
    assert result.warnings[0].startswith("7 words of the text were not found in the audio")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_text_may_be_a_file_from_windows(service, client, encoding):
    files = {"file": WALK.path.read_bytes(), "text": WRITTEN.replace("\n", "\r\n").encode(encoding)}
    response = service.http.post(
        "/v1/audio/alignments", files=files, data={"response_format": "srt"}
    )
    assert response.text == client.aligned_subtitles(WALK.path, WRITTEN)
    assert "The “morning” train was LATE" in response.text


def test_the_command_writes_subtitles_and_times_them_anew(service, tmp_path):
    def run(*arguments):
        command = [*ANTIPHON, "align", WALK.path, *arguments, "--url", service.url]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    (tmp_path / "walk.txt").write_text(WALK.text)
    assert run("walk.txt", "-o", "walk.srt", "--max-line-width", "20").returncode == 0
    assert "The morning train\nwas late again.\n" in (tmp_path / "walk.srt").read_text()
    assert [
        word["word"] for word in json.loads(run("walk.srt").stdout)["words"]
    ] == WALK.text.split()
    assert "overwrit" in run("walk.srt", "-o", "walk.srt").stderr
