import csv
import json
import os
import pty
import re
import select
import subprocess
import sys

import pytest

from antiphon.chat import Chat, ChatModel
from antiphon.errors import AntiphonError, StartupError
from antiphon_kernels.errors import TextError
from tests.service.chat.models import byte_tokenizer
from tests.service.cli.chat.in_process import run_chat
from tests.service.running import wait_for

# Only letters, so that each answer is one line.
LETTERS = byte_tokenizer().encode("bcdefgh", add_special_tokens=False)
FLAGS = ("--max-tokens", 6, *(f"--logit-bias={id_}=100" for id_ in LETTERS))


@pytest.fixture(scope="module")
def new_chat(tiny_llama):
    with ChatModel(tiny_llama) as model:
        bias = dict.fromkeys(LETTERS, 100.0)
        yield lambda **options: Chat(model, max_tokens=6, logit_bias=bias, **options)


@pytest.fixture
def prompts(tmp_path):
    (tmp_path / "q.txt").write_text("".join(f"{n} " * (9 - n) + "\n" for n in range(7)))
    return tmp_path / "q.txt"


def records(prompts):
    lines = prompts.with_suffix(".answers.jsonl").read_text().splitlines()
    return [json.loads(line) for line in lines]


def test_piped_lines_are_a_conversation_with_commands(tiny_llama, new_chat):
    lines = (
        "\ufeffone\r\n\ntwo\\\nlines\n/reset\none\n/set max-tokens 2\n/retry\n//reset\n/exit\nx\n"
    )
    result = run_chat(tiny_llama, *FLAGS, "--system-prompt", "sql", input=lines)

    chat = new_chat(system_prompt="sql")
    expected = [chat.chat("one"), chat.chat("two\nlines")]
    chat.reset_history()
    expected += [expected[0], chat.chat("one", max_tokens=2), chat.chat("/reset", max_tokens=2)]
    assert result.stdout.splitlines() == expected


def test_a_message_that_begins_with_a_slash_is_not_taken_for_a_command(tiny_llama):
    result = run_chat(tiny_llama, *FLAGS, input="/tmp is full\n/reset my router\n/history")
    assert re.findall("You> (.*)", result.stdout) == ["/tmp is full", "/reset my router"]


def test_a_full_context_forgets_the_earliest_turns(tiny_llama):
    result = run_chat(tiny_llama, *FLAGS, "--context-length", 90, input="a\nb\nc\nd\n/history\n")
    assert "forgotten: 1" in result.stderr
    assert re.findall("You> (.)", result.stdout) == ["b", "c", "d"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--vllm", "--lmdeploy"], "cannot go with vllm"),
        (["--url", "unused", "--adapter", "x"], "--adapter is for a model loaded here"),
        (["--batch-size", 2], "--batch-size needs --predict"),
        (["--row-template", "{a}"], "--row-template needs --predict"),
        (["--predict", "q.csv", "--json-schema", "missing.json"], "or a file that holds it"),
        (["--top-p", 7], "top_p must be"),
        (["--logit-bias", "x"], "42=-100"),
        (["--chat-template-kwargs", "[]"], "JSON object"),
    ],
)
def test_a_mistaken_flag_is_reported_before_any_model_loads(tmp_path, flags, cause):
    with pytest.raises(AntiphonError, match=cause):
        run_chat(tmp_path / "no-model", *flags)


def test_a_missing_file_is_reported_before_any_model_loads(tmp_path):
    with pytest.raises(TextError, match=r"cannot read missing\.txt"):
        run_chat(tmp_path / "no-model", "--predict", "missing.txt")


def test_a_servers_sharding_variables_do_not_get_in_the_way_of_url(monkeypatch):
    monkeypatch.setenv("ANTIPHON_TP", "2")
    with pytest.raises(TextError, match="cannot read missing"):
        run_chat("--url", "unused", "--predict", "missing.txt")


def test_a_file_is_answered_in_order(tiny_llama, new_chat, prompts):
    result = run_chat(tiny_llama, *FLAGS, "--predict", prompts, "--batch-size", 3)
    texts = [line.strip() for line in prompts.read_text().splitlines()]
    assert [(r["input"], r["answer"]) for r in records(prompts)] == [
        (text, new_chat().chat(text)) for text in texts
    ]
    assert "7/7" in result.stderr


def test_an_interrupted_run_resumes_to_the_same_file(tiny_llama, prompts):
    flags = (*FLAGS, "--predict", prompts, "--predict-repeat", 2, "--temperature", 2, "--seed", 1)
    run_chat(tiny_llama, *flags)
    first, second, *_ = records(prompts)
    assert (first["index"], first["repeat"], second["index"], second["repeat"]) == (0, 0, 0, 1)
    assert first["answer"] != second["answer"]

    output = prompts.with_suffix(".answers.jsonl")
    whole = output.read_bytes()
    output.write_bytes(whole[: len(b"".join(whole.splitlines(True)[:5])) + 20])
    assert "Resuming after 5 of 14" in run_chat(tiny_llama, *flags, "--batch-size", 1).stderr
    assert output.read_bytes() == whole
    assert "Loading" not in run_chat(tiny_llama, *flags).stderr


def test_a_file_from_another_run_is_never_changed(tiny_llama, prompts):
    flags = (tiny_llama, *FLAGS, "--predict", prompts)
    run_chat(*flags)
    before = records(prompts), prompts.read_text()
    for change, cause in [
        (["--seed", 3], "other settings"),
        (["--predict-repeat", 2], "another --predict-repeat"),
        (["--output", prompts], "not a file of answers"),
    ]:
        with pytest.raises(StartupError, match=cause):
            run_chat(*flags, *change)
    assert (records(prompts), prompts.read_text()) == before

    prompts.write_text(before[1] + "one more")
    assert "Resuming after 7 of 8" in run_chat(*flags).stderr
    prompts.write_text("a new first line\n" + before[1])
    with pytest.raises(StartupError, match="other prompts"):
        run_chat(*flags)


def test_a_refused_prompt_is_recorded_and_the_rest_are_answered(tiny_llama, tmp_path):
    prompts = tmp_path / "q.jsonl"
    prompts.write_text(f'"{"x" * 3000}"\n"\\ud83d"\n{{"id": 7, "prompt": "hi"}}')
    for _ in range(2):
        assert run_chat(tiny_llama, *FLAGS, "--predict", prompts).exit_code == 1
    long, broken, fine = records(prompts)
    assert "2048 tokens" in long["error"]
    assert "surrogate" in broken["error"]
    assert (fine["input"]["id"], len(fine["answer"])) == (7, 6)


def test_a_rows_answer_is_held_back_and_its_settings_are_honoured(tiny_llama, new_chat, tmp_path):
    prompts = tmp_path / "q.jsonl"
    turns = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "right"}]
    prompts.write_text(json.dumps({"messages": turns, "max_tokens": 3}))
    run_chat(tiny_llama, *FLAGS, "--predict", prompts)
    [record] = records(prompts)
    assert (record["answer"], record["reference"]) == (new_chat().chat("hi")[:3], "right")

    prompts.with_suffix(".answers.jsonl").write_text(json.dumps(record | {"weights": "0"}) + "\n")
    with pytest.raises(StartupError, match="other files of the model"):
        run_chat(tiny_llama, *FLAGS, "--predict", prompts)
    prompts.write_text('{"prompt": "hi", "model": "other"}')
    with pytest.raises(StartupError, match="asks for the model other"):
        run_chat(tiny_llama, *FLAGS, "--predict", prompts)


def test_a_table_is_answered_as_a_table_and_a_mended_row_is_asked_alone(tiny_llama, tmp_path):
    source, output = tmp_path / "q.csv", tmp_path / "q.answers.csv"
    schema = {"properties": {"mood": {"const": "=1+1"}}, "required": ["mood"]}
    schema |= {"type": "object", "additionalProperties": False}
    (tmp_path / "schema.json").write_text(json.dumps({"name": "n", "schema": schema}), "utf-16")
    flags = (tiny_llama, "--predict", source, "--row-template", "Rate {review}.", "--json-schema")

    def table():
        return list(csv.reader(output.read_text("utf-8-sig").splitlines(), delimiter=";"))

    source.write_text("Review;answer\nGrüße;good\na;b;c\nDull;bad\n")
    with pytest.raises(StartupError, match="--json-schema: The schema cannot be compiled"):
        run_chat(*flags, '{"type": "colour"}')
    flags += (tmp_path / "schema.json",)
    result = run_chat(*flags)
    assert (result.exit_code, "Line 3: more cells" in result.stderr) == (1, True)
    heading, first, bad, last = table()
    assert (heading.pop(2), first.pop(2), bad.pop(2), last.pop(2)) == (
        "extra_cells",
        "",
        '["c"]',
        "",
    )
    assert heading == ["Review", "answer", "model_answer", "answer.mood", "finish_reason", "error"]
    assert first == ["Grüße", "good", '{"mood": "=1+1"}', "'=1+1", "stop", ""]
    assert (bad[-1].startswith("more cells"), last[2:]) == (True, first[2:])

    source.write_text(source.read_text().replace("a;b;c", '"a;b";c') + "New;good")
    result = run_chat(*flags)
    assert (result.exit_code, "Resuming after 2 of 4" in result.stderr) == (0, True)
    assert [row[0] for row in table() if row[2:] == first[2:]] == ["Grüße", "a;b", "Dull", "New"]

    whole = table()
    output.write_text("my notes")
    os.utime(output, (output.stat().st_mtime + 1,) * 2)
    for more, cause in [((), "has changed since"), (("-o", source), "is not from this run")]:
        with pytest.raises(StartupError, match=cause):
            run_chat(*flags, *more)
    output.unlink()
    assert ("Loading" in run_chat(*flags).stderr, table()) == (False, whole)
    cut = run_chat(*flags, "--max-tokens", 3, "-o", tmp_path / "cut.jsonl")
    assert "Line 2: The answer was cut off" in cut.stderr


class PseudoTerminal:
    """`antiphon chat`, as a person at a terminal meets it."""

    def __init__(self, *arguments):
        self._master, terminal = pty.openpty()
        # The terminal must be the process's own, for Ctrl-C to reach it as a signal.
        program = "import os; os.login_tty(0); from antiphon.cli.main import main; main()"
        self.process = subprocess.Popen(
            [sys.executable, "-c", program, "chat", *map(str, arguments)],
            stdin=terminal,
            stdout=terminal,
            stderr=terminal,
            env=os.environ | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"},
        )
        os.close(terminal)
        self._unread = b""

    def type(self, keys):
        os.write(self._master, keys.encode())

    def read_to(self, text):
        def arrived():
            while select.select([self._master], [], [], 0)[0] and text.encode() not in self._unread:
                try:
                    self._unread += os.read(self._master, 65536)
                except OSError:
                    pytest.fail(f"the command ended: {self._unread.decode()}")
            return text.encode() in self._unread

        wait_for(arrived, what=f"{text!r} on the screen")
        before, _, self._unread = self._unread.partition(text.encode())
        return re.sub(r"\x1b\[[\d;?]*[a-zA-Z]", "", before.decode()).replace("\r", "")

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self._master)


def test_in_a_terminal_lines_can_be_joined_and_ctrl_c_stops_only_the_answer(tiny_llama):
    (letter,) = byte_tokenizer().encode("z", add_special_tokens=False)
    endless = ("--rope-scaling-factor", 16)  # a context too long to fill before Ctrl-C
    screen = PseudoTerminal(tiny_llama, f"--logit-bias={letter}=100", "--bot-name", "Ada", *endless)
    try:
        screen.read_to("You>")
        screen.type("one\x1b\rtwo\\\rthree\r")
        screen.read_to("zz")
        screen.type("\x03")
        screen.read_to("Stopped.")
        screen.read_to("You>")
        screen.type("/history\r")
        assert "You> one\ntwo\nthree\nAda> " in screen.read_to("zz")
        screen.read_to("You>")
        screen.type("/set top_p 7\r")
        screen.read_to("top_p must be")
        screen.read_to("You>")
        screen.type("\x04")
        assert screen.process.wait(60) == 0
    finally:
        screen.close()
