import json
import shutil
import subprocess

from antiphon.clips import JARGON, QUESTION
from antiphon.speech.types import DEFAULT_SPEECH_MODEL
from tests.service.running import ANTIPHON


def run(*arguments, cwd=None):
    command = [*ANTIPHON, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, timeout=600)


def test_transcribe_mirrors_a_folder_and_goes_on_past_a_bad_file(service, tmp_path):
    calls = tmp_path / "calls"
    (calls / "monday").mkdir(parents=True)
    (calls / "broken.wav").write_text("not audio")
    (calls / "notes.txt").write_text("not audio either")
    for name in ("monday/first.flac", "second.flac", "second.mp3"):
        shutil.copy(QUESTION.path, calls / name)
    done = run("transcribe", "calls", "--url", service.url, "-f", "srt", "-o", "out", cwd=tmp_path)
    assert done.returncode == 1
    assert "broken.wav: the file is not audio" in done.stderr
    assert "1 of 4 files failed" in done.stderr
    written = sorted(str(p.relative_to(tmp_path / "out")) for p in tmp_path.glob("out/**/*.srt"))
    assert written == ["monday/first.srt", "second.flac.srt", "second.mp3.srt"]
    assert "What is the capital of france" in (tmp_path / "out/monday/first.srt").read_text()


def test_transcribe_runs_the_model_itself_and_reads_a_keyword_file(tmp_path):
    (tmp_path / "terms.txt").write_bytes("\ufeffFrance\r\n\r\n東京\r\n".encode())
    flags = ("--keywords-file", "terms.txt", "--format", "json", "--lm", "none")
    flags += ("--model", DEFAULT_SPEECH_MODEL)
    done = run("transcribe", QUESTION.path, *flags, cwd=tmp_path)
    assert json.loads(done.stdout)["text"] == "What is the capital of France"
    assert "cannot spell these keywords: '東京'" in done.stderr


def test_a_mistake_that_concerns_every_file_stops_at_the_first(service):
    done = run("transcribe", QUESTION.path, JARGON.path, "--url", service.url, "--lm", "absent")
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("error: there is no LM named 'absent'")


def test_doctor_reports_the_paths_of_a_running_service(service):
    done = run("doctor", "--url", service.url)
    assert done.returncode == 0
    assert "speech model english" in done.stdout
    assert "decoder" in done.stdout


def test_bench_prints_percentiles_for_each_kind_of_load(service):
    done = run(
        "bench", service.url, "--seconds", 0, "-c", 2, "--audio", QUESTION.path, "--max-tokens", 4
    )
    assert done.returncode == 0
    for kind in ("speech", "live", "chat"):
        assert f"{kind}: 2 requests" in done.stdout
    assert done.stdout.count("no errors") == done.stdout.count("p99") == 3
    assert "end to final text" in done.stdout


def test_an_lm_is_uploaded_listed_and_deleted(service, tmp_path):
    (tmp_path / "notes.txt").write_text(JARGON.text)
    at = ("--url", service.url)
    stored = run("lm", "upload", "by-command", tmp_path / "notes.txt", "--order", 2, *at)
    assert stored.stdout.startswith("Stored by-command: a word 2-gram")
    [line] = [line for line in run("lm", "list", *at).stdout.splitlines() if "by-command" in line]
    assert line.split()[:4] == ["by-command", "upload", "a", "word"]
    assert run("lm", "delete", "by-command", *at).stdout == "Deleted by-command\n"
    assert "by-command" not in run("lm", "list", "--json", *at).stdout
    again = run("lm", "delete", "by-command", *at)
    assert (again.returncode, again.stderr[:6]) == (1, "error:")
