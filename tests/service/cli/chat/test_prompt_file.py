import json
import re

import pytest

from antiphon.chat.types import Message
from antiphon.cli.chat.prompt_file import read_prompt_file
from antiphon.cli.chat.row_template import RowTemplate
from antiphon.errors import StartupError
from antiphon_kernels.errors import TextError

PROMPTS = ["{x} is a set", "你好\u2028[1]"]


def read(tmp_path, name, text, encoding="utf-8", template=None):
    """Each row's messages, or its place and its fault."""
    (tmp_path / name).write_bytes(text.encode(encoding))
    prompts, _ = read_prompt_file(tmp_path / name, template and RowTemplate(template))
    return [each.messages or f"{each.place}: {each.fault}" for each in prompts]


def asking(*texts):
    return [(Message("user", text),) for text in texts]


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
def test_a_bad_line_has_its_number_and_cause_and_the_others_are_read(tmp_path, line, cause):
    before, fault, after = read(tmp_path, "q.jsonl", f'"fine"\n\n{line}\n"also"')
    assert [before, after] == asking("fine", "also")
    assert re.match(f"line 3: .*{cause}", fault)
    with pytest.raises(StartupError, match=f"q.jsonl, line 1: .*{cause}"):
        read(tmp_path, "q.jsonl", f"{line}\n{line}")


def test_a_fault_in_an_indented_list_is_reported_at_its_own_line(tmp_path):
    with pytest.raises(StartupError, match=r"q\.json, line 4: not JSON"):
        read(tmp_path, "q.json", '[\n  "a",\n  "b"\n  "c"\n]')


@pytest.mark.parametrize(
    "text",
    [
        'id,prompt\n1,"Hi, you"\n2,"Say ""a"";\nthen b"',
        '\ufeffsep=;\r\nID;Prompt;;\r\n1;Hi, you;;\r\n;;;\r\n2;"Say ""a"";\r\nthen b";;\r\n',
        'For May,\n\nid, " Prompt "\n1, "Hi, you"\nid, " Prompt "\n2, "Say ""a"";\nthen b"',
        'prompt\tnote\nHi, you\n"Say ""a"";\nthen b"\tx\n',
        'prompt\nHi, you\n"Say ""a"";\nthen b"\n',
    ],
)
def test_every_ordinary_csv_gives_the_same_prompts(tmp_path, text):
    assert read(tmp_path, "q.CSV", text) == asking("Hi, you", 'Say "a";\nthen b')


def test_a_bad_row_of_a_table_costs_no_other(tmp_path):
    text = f'id,prompt\n1,"open\n2,"two"\n3,a,b\n4,\n5,{"x" * 200_000}'
    unclosed, second, wide, empty, last = read(tmp_path, "q.csv", text)
    assert [second, last] == asking("two", "x" * 200_000)
    assert unclosed.startswith("line 2: a quote is not closed")
    assert wide.startswith("line 4: more cells than the heading")
    assert empty == "line 5: the prompt is empty"


def test_a_template_is_filled_once_and_its_columns_are_no_settings(tmp_path):
    template = r'{First name} has {{ temperature }}. Say {"ill": {n}}, not \{n}.'
    expected = asking('{n} has 39. Say {"ill": 2}, not {n}.')
    table = "first_name;Temperature;n;model\n{n};39;2;Corolla\n;;;Golf"
    *filled, empty = read(tmp_path, "q.csv", table, template=template)
    assert (filled, empty) == (
        expected,
        "line 3: the row has nothing in first name or temperature or n",
    )
    rows = [{"First Name": "{n}", "temperature": 39, "n": 2}, {"n": 1}]
    *filled, lacking = read(tmp_path, "q.jsonl", json_lines(rows), template=template)
    assert (filled, lacking) == (expected, 'line 2: the row has no "first name"')
    assert read(tmp_path, "q.txt", "a\nb", template="Say {prompt}.") == asking("Say a.", "Say b.")


@pytest.mark.parametrize(
    ("name", "text", "template", "cause"),
    [
        ("q.xlsx", "", None, "Save it as CSV"),
        ("q.csv", "id,prompt\n", None, "no prompts"),
        ("q.csv", ",;\t|\n", None, "no prompts"),
        ("q.csv", "id,review\n1,Good", None, "--row-template can make a prompt of id, review"),
        ("q.csv", "prompt,Prompt\na,b", None, 'two columns are named "prompt"'),
        ("q.csv", "Title\nid,review\n1,Good", "Rate {reveiw}", "Did you mean `review`"),
        ("q.csv", "id,review\n1,Good", "missing.txt", "is no file, and has no {column}"),
    ],
)
def test_a_table_that_cannot_be_asked_is_refused(tmp_path, name, text, template, cause):
    with pytest.raises(StartupError, match=re.escape(cause)):
        read(tmp_path, name, text, template=template)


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


def test_a_tables_settings_may_be_written_as_a_spreadsheet_has_them(tmp_path):
    (tmp_path / "q.csv").write_text("Prompt;Max tokens;Top-p\na;12;0,5")
    (row,) = read_prompt_file(tmp_path / "q.csv").prompts
    assert row.settings == {"max_tokens": 12, "top_p": 0.5}


def test_a_whole_number_may_have_a_point(tmp_path):
    (tmp_path / "q.jsonl").write_text('{"prompt": "a", "max_tokens": 12.0}')
    assert repr(read_prompt_file(tmp_path / "q.jsonl").prompts[0].settings) == "{'max_tokens': 12}"
