import json

import pytest

from antiphon.chat.types import Message
from antiphon.cli.chat.prompt_file import read_prompt_file
from antiphon.errors import StartupError
from antiphon_kernels.errors import TextError

PROMPTS = ["{x} is a set", "你好\u2028[1]"]


def read(tmp_path, name, text, encoding="utf-8"):
    (tmp_path / name).write_bytes(text.encode(encoding))
    return [question.messages for question in read_prompt_file(tmp_path / name)]


def json_lines(values):
    return "\n".join(json.dumps(value, ensure_ascii=False) for value in values)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("q.txt", "\r\n" + " \r\n\r\n".join(PROMPTS) + "\r\n"),
        ("q.jsonl", json_lines(PROMPTS)),
        ("q.txt", json_lines({"id": 1, "Prompt": prompt} for prompt in PROMPTS)),
        ("q.JSONL", json_lines({"instruction": prompt, "input": ""} for prompt in PROMPTS)),
        ("q.jsonl", json_lines([{"role": "User", "content": prompt}] for prompt in PROMPTS)),
        ("q.json", json.dumps([{"question": prompt} for prompt in PROMPTS], indent=2)),
        ("q.txt", json.dumps(PROMPTS, indent=2)),
        ("q", json_lines([{"role": "user", "content": prompt}] for prompt in PROMPTS)),
    ],
)
def test_every_ordinary_form_gives_the_same_prompts(tmp_path, name, text, encoding):
    assert read(tmp_path, name, text, encoding) == [(Message("user", each),) for each in PROMPTS]


def test_a_line_may_hold_a_system_prompt_or_a_whole_conversation(tmp_path):
    messages = [
        {"role": "developer", "content": "S"},
        {"role": "user", "content": [{"type": "text", "text": "Q"}]},
    ]
    for value in ({"system": "S", "prompt": "Q"}, {"messages": messages}, messages):
        expected = [(Message("system", "S"), Message("user", "Q"))]
        assert read(tmp_path, "q.jsonl", json.dumps(value)) == expected


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"prompt": "cut', "not JSON"),
        ("42", "expected a string"),
        ('{"query": "a"}', "one of messages, prompt"),
        ('{"question": "a", "text": "b"}', "either of text and question"),
        ('{"prompt": "a", "max_tokens": 0}', "max_tokens must be"),
        ('{"prompt": "a", "tools": [{}]}', 'cannot set "tools"'),
        ('{"prompt": "a", "response_format": "json"}', "response_format must"),
        ('[{"role": "assistant", "content": "a"}]', "no user's message"),
        ('{"prompt": 3}', "prompt must be a string"),
        ('{"messages": [{"role": "robot", "content": "a"}]}', "role must be"),
        ('{"messages": [{"role": "user"}]}', "must be text"),
    ],
)
def test_a_bad_line_is_refused_with_its_number(tmp_path, line, cause):
    with pytest.raises(StartupError, match=f"q.jsonl, line 3: .*{cause}"):
        read(tmp_path, "q.jsonl", f'"fine"\n\n{line}')


def test_a_fault_in_an_indented_list_is_reported_at_its_own_line(tmp_path):
    with pytest.raises(StartupError, match=r"q\.json, line 4: not JSON"):
        read(tmp_path, "q.json", '[\n  "a",\n  "b"\n  "c"\n]')


def test_a_table_is_not_taken_for_lines_of_text(tmp_path):
    with pytest.raises(StartupError, match="is a table"):
        read(tmp_path, "q.CSV", "id,prompt\n1,Hi")


def test_an_empty_or_missing_file_is_refused(tmp_path):
    with pytest.raises(StartupError, match="no prompts"):
        read(tmp_path, "q.txt", " \n")
    with pytest.raises(TextError, match=r"cannot read .*nothing\.txt"):
        read_prompt_file(tmp_path / "nothing.txt")


@pytest.mark.parametrize("key", ["instruction", "prompt"])
def test_an_instruction_is_asked_with_its_input(tmp_path, key):
    row = {key: "Add.", "input": "1 2", "output": "3", "text": "Add. 1 2 3"}
    assert read(tmp_path, "q.jsonl", json.dumps(row)) == [(Message("user", "Add.\n\n1 2"),)]


def test_a_spreadsheet_saved_as_text_is_read_by_its_heading(tmp_path):
    table = 'ID\tPrompt\r\n1\tHi\r\n\t\r\n2\t"Say ""a"",\nthen b"\r\n'
    expected = [(Message("user", "Hi"),), (Message("user", 'Say "a",\nthen b'),)]
    assert read(tmp_path, "q.txt", table, "utf-16") == expected
    with pytest.raises(StartupError, match='the heading "prompt"'):
        read(tmp_path, "q.txt", "1\tHi\n2\tBye")
    assert len(read(tmp_path, "q.txt", "a\tb\nc")) == 2


@pytest.mark.parametrize("delimiter", "\t,;")
def test_a_heading_gives_the_delimiter_and_has_no_title_above_it(tmp_path, delimiter):
    table = f'id{delimiter}prompt\r\n1{delimiter}"Hi, you; and you"\r\n'
    assert read(tmp_path, "q.txt", table) == [(Message("user", "Hi, you; and you"),)]
    with pytest.raises(StartupError, match="line 3: this is a table's heading"):
        read(tmp_path, "q.txt", "Questions for May\n\n" + table)


def test_prose_with_commas_is_no_heading(tmp_path):
    assert len(read(tmp_path, "q.txt", "Text, or speech?\nDefine prompt, input, text")) == 2


def test_a_whole_number_may_have_a_point(tmp_path):
    (tmp_path / "q.jsonl").write_text('{"prompt": "a", "max_tokens": 12.0}')
    assert repr(read_prompt_file(tmp_path / "q.jsonl")[0].settings) == "{'max_tokens': 12}"
