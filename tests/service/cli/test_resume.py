"""`transcribe --resume`, with real commands and a real gateway."""

import asyncio
import subprocess
from collections import Counter
from contextlib import closing

import numpy as np
import pytest

from antiphon.cli.transcribe.journal import JOURNAL_NAME, Journal
from antiphon.speech import messages as m
from antiphon.speech.types import Segment, Word
from antiphon_client import Client
from tests.service.gateway.media import sndfile
from tests.service.running import ANTIPHON, Process, wait_for
from tests.service.scripted import ScriptedWorker, start_gateway


class Counting:
    """A file's text is its length in samples, which tells it from the others."""

    def __init__(self, seconds=0.0):
        self.heard, self._seconds = Counter(), seconds

    async def __call__(self, job, inputs):
        length = sum([len(piece.samples) // 4 async for piece in inputs])
        await asyncio.sleep(self._seconds)
        self.heard[length] += 1
        yield m.FinalSegments((Segment((Word(str(length), 0, 0.1, 1),)),), 0.1)
        yield m.FileSummary()


def record(folder, lengths):
    folder.mkdir(exist_ok=True)
    for length in lengths:
        (folder / f"{length}.wav").write_bytes(sndfile(np.zeros(length, np.float32)))


def command(server, folder, *flags):
    return [
        *ANTIPHON,
        "transcribe",
        folder / "in",
        "-o",
        folder / "out",
        "--url",
        server.url,
        *flags,
    ]


def test_a_batch_outlasts_a_kill_of_the_command_and_one_of_the_service(tmp_path):
    record(tmp_path / "in", lengths := range(2000, 2200))
    script, out = Counting(0.03), tmp_path / "out"

    def results():
        return {path: path.stat().st_ino for path in out.glob("*.txt")}

    with start_gateway(folder=tmp_path) as first:
        worker = ScriptedWorker(first, "counts", "speech", script).__enter__()
        with Process(*command(first, tmp_path)) as killed:
            wait_for(lambda: len(results()) > 40)
            killed.process.kill()
        before = results()
        (out / ".2199.txt.0123456789ab.partial").touch()
        resumed = Process(*command(first, tmp_path, "--resume"))
        wait_for(lambda: len(results()) > 110)
        first.process.kill()
        worker.leave()
    with (
        resumed,
        start_gateway("", "--port", first.url.rpartition(":")[2], folder=tmp_path) as second,
        ScriptedWorker(second, "counts", "speech", script),
    ):
        assert resumed.process.wait(120) == 0, resumed.log
        assert "Waiting for the service" in resumed.log
        assert f"{len(before)} of 200 files were done before" in resumed.log
    assert {path.name for path in out.iterdir()} == {JOURNAL_NAME, *(f"{n}.txt" for n in lengths)}
    assert all((out / f"{n}.txt").read_text() == f"{n}\n" for n in lengths)
    assert before.items() <= results().items()
    assert {script.heard[int(path.stem)] for path in before} == {1}
    assert script.heard.total() <= 200 + 8 + 4  # and those that were under way at each kill


def test_what_has_changed_is_done_again_and_a_correction_is_kept(tmp_path):
    record(tmp_path / "in", [2000, 2001, 2002])
    script = Counting()

    def redone(*flags):
        script.heard.clear()
        subprocess.run(
            command(server, tmp_path, "--resume", *flags), check=True, capture_output=True
        )
        return sorted(script.heard)

    with (
        start_gateway() as server,
        ScriptedWorker(server, "counts", "speech", script),
        closing(Client(server.url)) as client,
    ):
        client.put_keyword_list("names", ["a"])
        assert redone("--keyword-list", "names") == [2000, 2001, 2002]
        (tmp_path / "out" / "2000.txt").write_text("corrected")
        (tmp_path / "out" / "2001.txt").unlink()
        (tmp_path / "in" / "2002.wav").write_bytes(sndfile(np.zeros(3000, np.float32)))
        assert redone("--keyword-list", "names") == [2001, 3000]
        assert (tmp_path / "out" / "2000.txt").read_text() == "corrected"
        client.put_keyword_list("names", ["b"])
        assert len(redone("--keyword-list", "names")) == 3
        assert (tmp_path / "out" / "2000.txt.bak").read_text() == "corrected"
        assert len(redone("--keyword-list", "names", "--beam-size", "2")) == 3


@pytest.mark.parametrize("old", [None, b"old", b"new"])
def test_a_kill_between_the_journal_and_the_result_is_told(tmp_path, old):
    target = tmp_path / "caf\udce9.txt"
    if old:
        target.write_bytes(old)
    (tmp_path / JOURNAL_NAME).write_bytes(b'{"version":2}\r\n{"version":1,"resu')
    Journal("").record(target, "origin", b"new")
    assert Journal("").is_done(target, "origin") == (old == b"new")
    target.write_bytes(b"new")
    assert Journal("").is_done(target, "origin")
    assert not Journal("").is_done(target, "another")
