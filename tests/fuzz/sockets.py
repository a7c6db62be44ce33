"""Damaged events on the sockets. None may close the socket, hang it or cause a server error."""

import base64
import json
import random

from websockets.sync.client import connect

from tests.fuzz.mutation import mutate_json, mutate_text
from tests.fuzz.runner import Target

PATIENCE = 60
NOISE = base64.b64encode(random.Random(0).randbytes(12_000)).decode()
JSON_PIECES = (*'{}[]",:\\\0', "NaN", "1e999", "\\ud800", "\ufeff")


def _update(**fields):
    return {"type": "session.update", "event_id": "a", "session": {"audio": {"input": fields}}}


APPEND = {"type": "input_audio_buffer.append", "audio": NOISE}
COMMIT = {"type": "input_audio_buffer.commit", "event_id": "b"}
VAD = {"type": "server_vad", "threshold": 0.1, "prefix_padding_ms": 30, "silence_duration_ms": 50}
LIVE_EVENTS = [
    APPEND,
    COMMIT,
    {"type": "input_audio_buffer.clear"},
    _update(format={"type": "audio/pcm", "rate": 8001}, turn_detection=None),
    _update(format={"type": "audio/pcmu"}, turn_detection=VAD),
    _update(transcription={"model": "ear", "language": "en", "prompt": "Ann, Bo", "lm": "none"}),
    _update(transcription={"keywords": ["cat"], "keyword_weights": {"a b": 2.0}, "partials": True}),
    _update(transcription={"beam_size": 4, "lm_weight": 0.5, "word_bonus": 1.0}),
    {"type": "session.update", "session": {"include": ["item.input_audio_transcription.logprobs"]}},
]

QUESTION = {"role": "user", "content": "Hi"}
SCHEMA = {
    "type": "object",
    "properties": {"a": {"type": "integer", "minimum": 1}},
    "required": ["a"],
}
TOOLS = [{"type": "function", "function": {"name": "f", "description": "", "parameters": SCHEMA}}]
CALL = {"id": "c", "type": "function", "function": {"name": "f", "arguments": '{"a": 1}'}}
CALLED = [
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c", "content": "2"},
]
PARTS = [
    {"type": "text", "text": "Hi"},
    {"type": "input_audio", "input_audio": {"data": "UklGRg==", "format": "wav"}},
    {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}},
]
CHAT_FIELDS = [
    {"temperature": 0.5, "top_p": 0.5, "top_k": 5, "seed": 1, "n": 2},
    {"repetition_penalty": 1.1, "presence_penalty": 0.5, "logit_bias": {"5": 1.0}},
    {"stop": ["a", "bc"], "logprobs": True, "top_logprobs": 2, "ignore_eos": True},
    {"stream_options": {"include_usage": True}, "chat_template_kwargs": {"a": 1}, "plugins": []},
    {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMA}}},
    {"tools": TOOLS, "tool_choice": "required", "parallel_tool_calls": False},
    {"tools": TOOLS, "messages": [QUESTION, *CALLED]},
    *({"messages": [{"role": "user", "content": [part]}]} for part in PARTS),
]


def _item(**item):
    return {"type": "conversation.item.create", "item": item}


def _said(role, **part):
    return {"type": "message", "role": role, "content": [part]}


SAID = _said("user", type="input_text", text="Ask Ann")
RESPOND = {"type": "response.create"}
SPEAK = {"output_modalities": ["audio"], "instructions": "Say exactly: Yes, I do.", "input": []}
ANSWERING = [
    {"instructions": "Be Bo.", "temperature": 0.5, "reasoning": {"effort": "low"}},
    {"tools": [TOOLS[0]["function"]], "tool_choice": {"type": "function", "name": "f"}},
    {"audio": {"output": {"format": {"type": "audio/pcma"}, "voice": "ash", "speed": 1.5}}},
]
CONVERSATION_EVENTS = [
    *LIVE_EVENTS,
    _update(turn_detection={"type": "semantic_vad", "eagerness": "high"}),
    *({"type": "session.update", "session": fields} for fields in ANSWERING),
    *(RESPOND | {"response": fields} for fields in (*ANSWERING, SPEAK)),
    RESPOND | {"response": {"conversation": "none", "input": [SAID], "metadata": {"a": "b"}}},
    RESPOND | {"response": {"input": [{"type": "item_reference", "id": "i"}]}},
    {"type": "response.cancel"},
    _item(**SAID, id="i"),
    _item(**_said("assistant", type="output_audio", transcript="So")) | {"previous_item_id": "i"},
    _item(**_said("system", type="input_text", text="No")) | {"previous_item_id": "root"},
    _item(**_said("user", type="input_audio", audio=NOISE)),
    _item(**_said("user", type="input_image", image_url="data:image/png;base64,AAAA")),
    _item(type="function_call", call_id="c", name="f", arguments="{}"),
    _item(type="function_call_output", call_id="c", output="2"),
    *(
        {"type": f"conversation.item.{action}", "item_id": "i", "audio_end_ms": 10}
        for action in ("retrieve", "truncate", "delete")
    ),
]


def realtime(server):
    def generate(rng):
        damaged = [_frame(rng, event) for event in rng.choices(LIVE_EVENTS, k=rng.randint(1, 3))]
        valid = map(json.dumps, (*rng.choices(LIVE_EVENTS, k=2), APPEND, APPEND, COMMIT))
        return [*damaged, *valid] if rng.random() < 0.5 else [*valid, *damaged]

    def check(frames):
        with connect(f"{server.socket_url}/v1/realtime", proxy=None, max_size=None) as socket:
            # The worker must answer the update before the gateway refuses the last event.
            for frame in (*frames, json.dumps(_update()), '{"event_id": "last"}'):
                socket.send(frame)
            ended, committed, completed = False, 0, 0
            while not ended or completed < committed:
                event = _receive(socket)
                ended |= event["type"] == "error" and event["error"]["event_id"] == "last"
                committed += event["type"] == "input_audio_buffer.committed"
                completed += event["type"] == "conversation.item.done"
        return "transcribed" if completed else "silent"

    return Target(generate, check)


def conversation(server):
    settings = {"output_modalities": ["text"], "max_output_tokens": 3}
    opening = json.dumps({"type": "session.update", "session": settings})

    def generate(rng):
        damaged = rng.choices(CONVERSATION_EVENTS, k=rng.randint(1, 3))
        valid = (*rng.choices(CONVERSATION_EVENTS, k=5), APPEND, COMMIT, RESPOND)
        frames = [*(_frame(rng, event) for event in damaged), *map(json.dumps, valid)]
        return rng.sample(frames, len(frames))

    def check(frames):
        address = f"{server.socket_url}/v1/realtime?model=gpt-realtime"
        with connect(address, proxy=None, max_size=None) as socket:
            for frame in (opening, *frames, '{"event_id": "last"}'):
                socket.send(frame)
            ended, created, statuses = False, 0, []
            while not ended or len(statuses) < created:
                event = _receive(socket)
                ended |= event["type"] == "error" and event["error"]["event_id"] == "last"
                created += event["type"] == "response.created"
                if event["type"] == "response.done":
                    statuses.append(event["response"]["status"])
        return statuses[-1] if statuses else "silent"

    return Target(generate, check)


def chat_socket(server):
    def generate(rng):
        body = {"messages": [QUESTION], "max_tokens": 3} | rng.choice(CHAT_FIELDS)
        return _frame(rng, {"type": "request", "id": "a", "body": body})

    def check(frame):
        with connect(f"{server.socket_url}/v1/chat/ws", proxy=None, max_size=None) as socket:
            socket.send(frame)
            for _ in range(20):  # then the socket is left in the middle of the answer
                if (event := _receive(socket))["type"] != "chunk":
                    break
        return event["type"]

    return Target(generate, check)


def _frame(rng, event):
    if rng.random() < 0.02:
        return json.dumps(event).encode()
    if rng.random() < 0.1:
        return mutate_text(rng, json.dumps(event), JSON_PIECES)[:500_000]
    return json.dumps(mutate_json(rng, event))


def _receive(socket):
    event = json.loads(socket.recv(PATIENCE))
    if error := event.get("error"):
        assert error["type"] == "invalid_request_error", error["message"]
    return event
