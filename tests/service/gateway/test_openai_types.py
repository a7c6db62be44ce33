"""Every field, value and model name in the installed SDK's types: taken, or refused for a reason.

A new field in a new SDK fails here until somebody decides which it is.
"""

import base64
import json
import re
from collections.abc import Iterable
from types import NoneType, UnionType
from typing import Literal, Required, Union, get_args, get_origin

import pytest
from openai import APIStatusError, NotFoundError, OpenAI
from openai.types import completion_create_params as completions
from openai.types.audio import transcription_create_params as transcriptions
from openai.types.chat import completion_create_params as chat
from openai.types.realtime import RealtimeTranscriptionSessionCreateRequestParam
from typing_extensions import get_type_hints, is_typeddict
from websockets.sync.client import connect

from antiphon.clips import QUESTION
from antiphon.speech import messages as m
from tests.service.gateway.chat_scripts import says
from tests.service.pictures import RED, data_url
from tests.service.scripted import ScriptedWorker

AUDIO = QUESTION.path.read_bytes()
# For the fields whose type allows more than their meaning does.
EXAMPLES = {
    "model": "default",
    "url": data_url(RED),
    "data": base64.b64encode(AUDIO).decode(),
    "language": "en",
    "languages": "en",
    "logit_bias": {"1": 1},
    "top_logprobs": 0,
    "tools": {"type": "function", "function": {"name": "word"}},
}
PLAIN = {str: "word", int: 1, float: 0.5, bool: True, object: {}}

# A pattern for the field and its value, and what the refusal must say.
UNSUPPORTED = r"(audio|moderation|functions|web_search_options)\b|verbosity=(low|high)"
CHAT_REFUSALS = {
    rf"{UNSUPPORTED}|modalities=audio|function_call\.": "is not supported",
    r"messages<function>": "role: Input should be 'system'",
    r"messages<assistant>\.audio": "no spoken answer is stored",
    r"messages<assistant>\.function_call": "use tool_calls",
    r".*<custom>": "(?i)type.* should be '?function",
    r".*<file>": "type should be text, image_url or input_audio",
    r"response_format<json_schema>(?!.*\.schema\b)": "schema: Field required",
}
COMPLETION_REFUSALS = {r"suffix": "is not supported"}
TRANSCRIPTION_REFUSALS = {r"response_format=diarized_json": "has no speaker model"}
SESSION_REFUSALS = {r".*<semantic_vad>": "should be 'server_vad'"}


def values(kind, name=""):
    """Pairs of a path and a value of this type, which between them hold each field and literal."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType, Required):
        for member in arguments:
            if member is not NoneType:
                yield from values(member, name)
    elif origin is Literal:
        yield from ((f"={value}", value) for value in arguments)
    elif is_typeddict(kind):
        yield from objects(kind)
    elif origin is dict:
        yield "", EXAMPLES.get(name, {})
    elif origin and issubclass(origin, Iterable):
        yield from ((path, [value]) for path, value in values(arguments[0], name))
    else:
        yield "", EXAMPLES.get(name, PLAIN[kind])


def objects(kind, skipped=()):
    fields = get_type_hints(kind, include_extras=True)
    choices = {name: [*values(fields[name], name)] for name in fields if name not in skipped}
    least = {name: choices[name][0][1] for name in choices if get_origin(fields[name]) is Required}
    tag = least.get("role") or least.get("type")
    for name, pairs in choices.items():
        for path, value in pairs:
            yield f"{f'<{tag}>' if tag else ''}.{name}{path}", least | {name: value}


def check_all(kind, send, refusals, skipped=()):
    """`send` gives the message of a refusal, or None."""
    wrong, unused = {}, set(refusals)
    for path, body in objects(kind, skipped):
        path = path.removeprefix(".")
        pattern = next((pattern for pattern in refusals if re.match(pattern, path)), None)
        unused.discard(pattern)
        said = send(body)
        if not (re.search(refusals[pattern], said or "") if pattern else said is None):
            wrong[path] = said
    assert (wrong, unused) == ({}, set())


def refusal(response):
    assert response.status_code < 500, response.text
    return None if response.is_success else response.json()["error"]["message"]


async def listens(job, inputs):
    async for piece in inputs:
        if isinstance(piece, m.ConfigureStream):
            yield m.StreamConfigured()
    yield m.FileSummary()


@pytest.fixture(scope="module")
def bot(gateway):
    with (
        ScriptedWorker(gateway, "ear", "speech", listens),
        ScriptedWorker(gateway, "bot", "chat", says("Hi"), images=True) as worker,
    ):
        yield worker


def test_chat_completions(gateway, bot):
    def send(body):
        messages = [*body["messages"], {"role": "user", "content": "Hi"}]
        return refusal(
            gateway.http.post("/v1/chat/completions", json=body | {"messages": messages})
        )

    check_all(chat.CompletionCreateParamsStreaming, send, CHAT_REFUSALS)


def test_completions(gateway, bot):
    def send(body):
        return refusal(gateway.http.post("/v1/completions", json=body))

    check_all(completions.CompletionCreateParamsStreaming, send, COMPLETION_REFUSALS)


def test_transcriptions(gateway, bot):
    client = OpenAI(base_url=f"{gateway.url}/v1", api_key="unused")

    def send(body):
        try:
            response = client.audio.transcriptions.with_raw_response.create(file=AUDIO, **body)
        except APIStatusError as error:
            return refusal(error.response)
        return response.text if "is unknown" in response.text else None

    kind = transcriptions.TranscriptionCreateParamsNonStreaming
    check_all(kind, send, TRANSCRIPTION_REFUSALS, skipped=("file",))


def test_realtime_sessions(gateway, bot):
    with connect(f"{gateway.socket_url}/v1/realtime", proxy=None) as socket:
        socket.recv(30)

        def send(body):
            socket.send(json.dumps({"type": "session.update", "session": body}))
            return json.loads(socket.recv(30)).get("error", {}).get("message")

        check_all(RealtimeTranscriptionSessionCreateRequestParam, send, SESSION_REFUSALS)


def test_an_assistants_refusal_is_its_text_and_the_effort_reaches_the_worker(gateway, bot):
    messages = [
        {"role": "assistant", "content": [{"type": "refusal", "refusal": "No."}]},
        {"role": "assistant", "content": None, "refusal": "Never."},
    ]
    body = {"messages": messages, "reasoning_effort": "none"}
    gateway.http.post("/v1/chat/completions", json=body).raise_for_status()
    request = bot.jobs[-1].request
    assert [message.content for message in request.messages] == ["No.", "Never."]
    assert request.reasoning_effort == "none"


def test_any_name_that_a_request_may_give_can_be_retrieved(gateway, bot):
    models = OpenAI(base_url=f"{gateway.url}/v1", api_key="unused").models
    parents = {"default": "bot", "o3-mini": "bot", "gpt-4o-mini-transcribe-2025-12-15": "ear"}
    found = [models.retrieve(name) for name in parents]
    assert {model.id: model.parent for model in found} == parents
    with pytest.raises(NotFoundError):
        models.retrieve("o3x")
