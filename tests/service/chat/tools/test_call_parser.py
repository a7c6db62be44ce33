import json
import random
from itertools import pairwise

import pytest

from antiphon.chat.tools.call_parser import ToolCallParser
from antiphon.chat.tools.calls import join_calls
from antiphon.chat.tools.formats import FORMATS, GRANITE, HERMES, INTERNLM2, LLAMA3

NESTED = {"where": {"city": 'Zü"rich }', "at": [1, {"z": None}]}, "note": "</tool_call> \\"}
CALLS = [("weather", NESTED), ("clock", {})]
every_format = pytest.mark.parametrize("tool_format", FORMATS.values(), ids=FORMATS)


def read(tool_format, pieces, truncated=False, **options):
    parser = ToolCallParser(tool_format, ("weather", "clock"), **options)
    reads = [*map(parser.feed, pieces), parser.flush(truncated=truncated)]
    calls = join_calls(call for each in reads for call in each.calls)
    assert len({call.id for call in calls}) == len(calls)
    return "".join(each.content for each in reads), [(c.name, c.arguments) for c in calls]


def as_text(calls):
    return [(name, json.dumps(arguments, ensure_ascii=False)) for name, arguments in calls]


@every_format
def test_a_nested_call_and_an_empty_one_may_be_split_anywhere(tool_format):
    text = tool_format.write(CALLS)
    for pieces in (text, *([text[:at], text[at:]] for at in range(len(text) + 1))):
        assert read(tool_format, pieces) == ("", as_text(CALLS))


@every_format
def test_a_call_cut_at_any_length_leaves_no_markup_in_the_content(tool_format):
    lead = "Let me see." if tool_format.before else ""
    text = lead + tool_format.write(CALLS)
    for length in range(len(lead), len(text)):
        content, calls = read(tool_format, text[:length], truncated=True)
        assert content == lead
        for (name, part), (whole_name, whole) in zip(calls, as_text(CALLS), strict=False):
            assert name == whole_name
            assert whole.startswith(part)


@pytest.mark.parametrize(
    ("tool_format", "text", "content"),
    [
        (
            HERMES,
            'Sure.\n<tool_call>\n{"name": "clock", "arguments": {"a": 1}}\n</tool_call>\n',
            "Sure.",
        ),
        (HERMES, '<tool_call>{"arguments": {"a": 1}, "name": "clock"}</tool_call>Done', "Done"),
        (HERMES, '<tool_call>{"name":"clock","arguments":"{\\"a\\": 1}"}', ""),
        (HERMES, '<tool_call>{"name": "clock", "arguments": {"a": 1}</tool_call>', ""),
        (HERMES, ' {"name": "clock", "arguments": {"a": 1}}', ""),
        (
            LLAMA3,
            '<|python_tag|>{"type": "function", "name": "clock", "parameters": {"a": 1}};',
            "",
        ),
        (GRANITE, '<tool_call>[{"arguments": {"a": 1}, "name": "clock"}]', ""),
        (
            INTERNLM2,
            "Sure.<|action_start|> <|plugin|>\n"
            '{"name": "clock", "parameters": {"a": 1}}<|action_end|>',
            "Sure.",
        ),
    ],
)
def test_calls_are_read_as_models_really_write_them(tool_format, text, content):
    assert read(tool_format, text) == (content, [("clock", '{"a": 1}')])


@every_format
@pytest.mark.parametrize(
    "text",
    [
        '{"name": "Ada", "age": 36}',
        '[{"age": 36}]',
        "[1, 2] <tool",
        " a < b \n",
        "{ x }",
        '{"na',
        "[",
    ],
)
def test_an_answer_that_only_resembles_a_call_is_kept_whole(tool_format, text):
    assert read(tool_format, text) == (text, [])


def test_what_follows_a_marker_is_content_if_it_is_no_call():
    assert read(HERMES, "<tool_call>clock()</tool_call>") == ("clock()", [])
    assert read(HERMES, '<tool_call>{"tool": 1}</tool_call>') == ('{"tool": 1}', [])


def test_missing_arguments_are_an_empty_object():
    assert read(HERMES, '<tool_call>{"name": "other"}') == ("", [("other", "{}")])


@every_format
def test_without_parallel_calls_the_first_is_the_last(tool_format):
    assert read(tool_format, tool_format.write(CALLS), parallel=False) == ("", as_text(CALLS[:1]))


def random_value(rng, depth=0):
    kind = rng.randrange(4 if depth < 3 else 2)
    if kind == 0:
        return rng.choice([None, True, -1.5e9, 7])
    if kind == 1:
        return "".join(rng.choices(['"', "\\", "{", "}", "]", "<", ",", ":", " ", "\n", "龜"], k=4))
    items = [random_value(rng, depth + 1) for _ in range(rng.randrange(3))]
    return items if kind == 2 else dict(zip(["name", "arguments"], items, strict=False))


def random_pieces(rng, text):
    cuts = sorted(rng.choices(range(len(text) + 1), k=rng.randrange(12)))
    return [text[start:end] for start, end in pairwise([0, *cuts, len(text)])]


@every_format
def test_any_calls_that_are_written_are_read_back(tool_format):
    rng = random.Random(0)
    for _ in range(200):
        calls = [("clock", {"a": random_value(rng)}) for _ in range(rng.randint(1, 3))]
        pieces = random_pieces(rng, tool_format.write(calls))
        assert read(tool_format, pieces) == ("", as_text(calls))


@every_format
@pytest.mark.parametrize("truncated", [False, True])
def test_any_text_reads_the_same_however_it_is_split(tool_format, truncated):
    rng = random.Random(1)
    scraps = [
        *tool_format.markers,
        '{"name": "clock"',
        ', "arguments": {',
        '"a"',
        *'{}[]"<,: \nx\\',
    ]
    for _ in range(500):
        text = "".join(rng.choices(scraps, k=rng.randrange(14)))
        whole = read(tool_format, [text], truncated)
        assert read(tool_format, random_pieces(rng, text), truncated) == whole, text
        assert read(tool_format, text, truncated) == whole, text
