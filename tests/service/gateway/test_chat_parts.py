"""Images, audio and tools on the wire: a real gateway, and scripted workers."""

import base64
import itertools
import time

import httpx
import pytest
from openai import OpenAI
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from antiphon.chat.messages import Generated
from antiphon.chat.types import ChatDelta, Image, PluginStep, Tool, ToolCall, ToolCallDelta, Usage
from antiphon.clips import QUESTION
from antiphon.errors import InvalidRequest
from antiphon.gateway.chat.images import check_host
from antiphon.gateway.context_hints import find_names
from antiphon.speech import messages as m
from tests.service.pictures import BLUE, RED, data_url, header_only
from tests.service.scripted import ScriptedWorker, start_gateway
from tests.service.web import web_server

CONFIG = """
[http]
image_hosts = ["{host}"]

[limits]
image_bytes = 5000
image_seconds = 1
audio_parts = 2
"""
STEP = PluginStep("calculate", '{"expression": "1+1"}', "2")


async def calls_two_tools(job, inputs):
    yield Generated(ChatDelta(plugin_steps=(STEP,)))
    yield Generated(ChatDelta(tool_calls=(ToolCallDelta(0, '{"a"', "call_a", "f"),)))
    calls = (ToolCallDelta(0, ": 1}"), ToolCallDelta(1, "{}", "call_b", "g"))
    yield Generated(ChatDelta(tool_calls=calls, finish_reason="tool_calls", usage=Usage(1, 1)))


async def hears_nothing(job, inputs):
    async for _ in inputs:
        pass
    yield m.FileSummary()


def drip():
    while True:
        yield b"x"
        time.sleep(0.05)


@pytest.fixture(scope="module")
def other_host():
    with web_server(lambda _: (200, {}, BLUE)) as server:
        yield server


@pytest.fixture(scope="module")
def host(other_host):
    pages = {
        "/blue": lambda: (200, {}, BLUE),
        "/moved": lambda: (302, {"Location": "/blue"}, b""),
        "/away": lambda: (302, {"Location": other_host.url}, b""),
        "/circle": lambda: (307, {"Location": "/circle"}, b""),
        "/endless": lambda: (200, {}, itertools.repeat(b"x" * 1000)),
        "/slow": lambda: (200, {}, drip()),
        "/gone": lambda: (404, {}, b""),
    }
    with web_server(lambda request: pages[request.path]()) as server:
        yield server


@pytest.fixture(scope="module")
def gateway(host):
    with start_gateway(CONFIG.format(host=host.host)) as server:
        yield server
        assert "Traceback" not in server.log


@pytest.fixture(scope="module")
def worker(gateway):
    with ScriptedWorker(gateway, "bot", "chat", calls_two_tools, images=True) as worker:
        yield worker


@pytest.fixture
def post(gateway, worker):
    def post(*parts, **fields):
        body = {"messages": [{"role": "user", "content": list(parts)}], **fields}
        return gateway.http.post("/v1/chat/completions", json=body)

    return post


def image(url):
    return {"type": "image_url", "image_url": {"url": url, "detail": "auto"}}


def text(words):
    return {"type": "text", "text": words}


def audio(data):
    return {"type": "input_audio", "input_audio": {"data": data, "format": "wav"}}


def test_images_keep_their_places_in_the_text(post, worker, host):
    wrapped = "DATA:image/jpeg;BASE64," + base64.encodebytes(RED).decode().rstrip("=\n")
    post(
        text("a"), text("b"), image(wrapped), text("c"), image(f"{host.url}/moved")
    ).raise_for_status()
    (message,) = worker.jobs[-1].request.messages
    assert (message.content, message.images) == ("a\nbc", (Image(RED, 3), Image(BLUE, 4)))


@pytest.mark.parametrize(
    ("url", "status", "cause"),
    [
        ("{other}/blue", 400, "http.image_hosts"),
        ("http://{name}@{other_name}/blue", 400, "http.image_hosts"),
        ("{host}/away", 400, "http.image_hosts"),
        ("{host}/circle", 400, "limits.image_redirects"),
        ("{host}/endless", 413, "limits.image_bytes"),
        ("{host}/slow", 400, "limits.image_seconds"),
        ("{host}/gone", 400, "status 404"),
        ("{file}", 400, "must begin with"),
        ("file://{file}", 400, "must begin with"),
        ("data:image/png;base64,@@", 400, "base64"),
        (data_url(b"words"), 400, "not an image"),
        (data_url(RED + bytes(5000)), 413, "limits.image_bytes"),
        (data_url(header_only(1, 201)), 400, "200 times the other"),
        (data_url(header_only(8000, 8000)), 413, "limits.image_pixels"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_an_image_is_refused_with_its_cause(post, host, other_host, tmp_path, url, status, cause):
    (file := tmp_path / "red.png").write_bytes(RED)
    names = {"name": host.host, "other_name": other_host.host}
    response = post(
        text("a"), image(url.format(host=host.url, other=other_host.url, file=file, **names))
    )
    error = response.json()["error"]
    assert (response.status_code, error["param"]) == (status, "messages[0].content[1]")
    assert cause in error["message"]
    assert other_host.requests == []


def test_an_entry_allows_one_host_or_a_domain_on_one_port():
    def allows(url):
        try:
            check_host(httpx.URL(url), ["a.example", "*.b.example", "c.example:8080"])
        except InvalidRequest:
            return False
        return True

    assert all(
        map(allows, ["https://A.example:443/x", "http://x.b.example", "http://c.example:8080"])
    )
    others = ["http://a.example:22", "ftp://a.example", "http://xa.example", "http://xb.example"]
    assert not any(map(allows, [*others, "http://c.example", "http://a.example.d.example"]))


def test_too_many_parts_are_refused_before_any_is_fetched(post, host):
    fetched = len(host.requests)
    assert "limits.images" in post(*[image(f"{host.url}/blue")] * 9).text
    assert "limits.audio_parts" in post(*[audio("")] * 3).text
    assert len(host.requests) == fetched


def test_audio_is_heard_with_the_conversation_and_bad_audio_is_refused(post, gateway):
    clip = audio(base64.b64encode(QUESTION.path.read_bytes()).decode())
    assert post(clip).json()["error"]["param"] == "transcription.model"
    with ScriptedWorker(gateway, "ears", "speech", hears_nothing) as ears:
        heard = post(text("Ask Okafor"), clip, transcription={"keywords": ["Oslo"]}).json()
        assert [(each["message"], each["part"]) for each in heard["transcripts"]] == [(0, 1)]
        assert (ears.jobs[0].options.prompt, ears.jobs[0].options.keywords) == (
            "Ask Okafor",
            ("Oslo", "Okafor"),
        )
        assert post(clip).json()["error"]["code"] == "no_speech"
        for data in ("", "@", "AAAA"):
            assert post(audio(data)).json()["error"]["param"] == "messages[0].content[0]"


def test_names_are_told_from_other_capitals():
    said = (
        "Ask Dr. Okafor or Zoë Müller-Lind. Then WAIT.\n# How To Book Rooms\nSee the Desk, a desk."
    )
    assert find_names(said) == ["Müller-Lind", "Okafor"]
    assert find_names("Ich habe mit Frau Okafor über die neuen Preise gesprochen.") == ["Okafor"]


def test_calls_and_steps_are_the_same_plain_and_streamed(gateway, worker):
    completions = OpenAI(base_url=f"{gateway.url}/v1", api_key="unused").chat.completions
    messages = [{"role": "user", "content": "Hi"}]
    tools = [{"type": "function", "function": {"name": "f"}}]
    plain = completions.create(model="bot", messages=messages, tools=tools)
    message = ChatCompletion.model_validate(plain.to_dict()).choices[0].message
    assert (message.content, plain.choices[0].finish_reason) == (None, "tool_calls")
    assert message.plugin_steps == [vars(STEP)]

    messages += [
        plain.choices[0].message,
        {"role": "tool", "tool_call_id": "call_a", "content": [text("1")]},
    ]
    choice = {"type": "function", "function": {"name": "f"}}
    with completions.stream(
        model="bot", messages=messages, tools=tools, tool_choice=choice
    ) as stream:
        for event in stream:
            if event.type == "chunk":
                ChatCompletionChunk.model_validate(event.chunk.to_dict())
        streamed = stream.current_completion_snapshot.choices[0].message
    calls = (ToolCall("call_a", "f", '{"a": 1}'), ToolCall("call_b", "g", "{}"))
    for each in (message, streamed):
        assert (
            tuple(ToolCall(c.id, c.function.name, c.function.arguments) for c in each.tool_calls)
            == calls
        )
    assert streamed.plugin_steps == [vars(STEP)]
    request = worker.jobs[-1].request
    assert (request.tools, request.tool_choice, request.allowed_tools) == (
        (Tool("f"),),
        "required",
        ("f",),
    )
    assert (request.messages[1].tool_calls, request.messages[2].tool_call_id) == (calls, "call_a")


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"response_format": {"type": "json_schema"}}, "response_format.json_schema"),
        (
            {"response_format": {"type": "json_schema", "json_schema": {"type": "object"}}},
            "response_format.json_schema.schema",
        ),
        (
            {
                "response_format": {
                    "type": "json_schema",
                    "json_schema": {"schema": {"maximum": 10**30}},
                }
            },
            None,
        ),
        ({"tools": [{"type": "function", "function": {"name": "a b"}}]}, "tools[0].function.name"),
        ({"tool_choice": "always"}, "tool_choice"),
        ({"tool_choice": {"type": "function", "function": {}}}, "tool_choice.function.name"),
        ({"messages": [{"role": "user"}]}, "messages[0].content"),
        (
            {"messages": [{"role": "system", "content": [image(data_url(RED))]}]},
            "messages[0].content",
        ),
        ({"messages": [{"role": "user", "content": [{"type": "file"}]}]}, "messages[0].content[0]"),
        (
            {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}]},
            "messages[0].content[0].image_url.url",
        ),
    ],
)
def test_a_malformed_field_is_named(post, fields, param):
    response = post(text("Hi"), **fields)
    assert (response.status_code, response.json()["error"]["param"]) == (400, param)
