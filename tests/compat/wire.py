"""Calls every route as a program with no client does, and lists what each reply holds."""

import base64
import json
import wave
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families
from websockets.sync.client import connect

from tests.compat import schemas
from tests.compat.running import API_KEY

CLIP = Path(__file__).parent / "question.wav"  # "What is the capital of France?"
_NAMES = ("type", "object", "code", "param", "role", "task")  # programs switch on their values
_OPAQUE = ("paths", "shard", "notes", "top_logprobs", "keyword_weights")  # no fixed keys

_DECODING = {"language": "en", "prompt": "Paris, Lyon", "lm": "harbour", "beam_size": 4}
_DECODING |= {"model": "english", "lm_weight": 0.1, "word_bonus": 0.2}
_SAMPLING = {
    **{"model": "assistant", "max_tokens": 2, "temperature": 0.5, "top_p": 0.9, "top_k": 20},
    **{"repetition_penalty": 1.1, "presence_penalty": 0.1, "frequency_penalty": 0.1, "seed": 1},
    **{"logit_bias": {"100": -5}, "n": 2, "stop": ["###"], "ignore_eos": True},
}
_STREAMED = {"stream": True, "stream_options": {"include_usage": True}}
_CHAT = {"model": "assistant", "messages": [{"role": "user", "content": "Hello"}]}
_NO_ARGUMENTS = {"type": "object", "properties": {}, "additionalProperties": False}


def facts(value, path=""):
    """A JSON value's fields, each with its type. A later reply may hold more of them."""
    key = path.rpartition(".")[2]
    if path:
        yield path
    if isinstance(value, dict):
        for name, item in value.items() if key.removesuffix("[]") not in _OPAQUE else ():
            yield from facts(item, f"{path}.{name}")
    elif isinstance(value, list):
        for item in value if key != "notes" else ():
            yield from facts(item, f"{path}[]")
    elif isinstance(value, str):
        yield f"{path} = {value}" if key in _NAMES else f"{path}: string"
    elif value is not None:
        yield f"{path}: {'boolean' if isinstance(value, bool) else 'number'}"


def _event_facts(events):
    return {fact for event in events for fact in facts(event, f"<{event.get('type', 'chunk')}>")}


def _reply_facts(response):
    media_type = response.headers["content-type"].partition(";")[0]
    found = {f"status {response.status_code}", f"content-type {media_type}"}
    found |= {f"header {h}" for h in ("x-request-id", "antiphon-warnings") if h in response.headers}
    if media_type == "application/json":
        found |= {*facts(response.json(), "body")}
    elif media_type == "text/event-stream":
        *data, last = (line[6:] for line in response.text.splitlines() if line[:6] == "data: ")
        found |= {*_event_facts(map(json.loads, data)), f"ends with {last}"}
    return found


def _transcriptions(http):
    def post(**fields):
        return http.post("/v1/audio/transcriptions", files={"file": CLIP.read_bytes()}, data=fields)

    everything = _DECODING | {
        **{"languages[]": "en", "keywords[]": ["France", "東京"], "n_best": 2, "temperature": 0},
        **{"keyword_weights": '{"France": 2}', "channels": "separate", "include[]": "logprobs"},
        **{"timestamp_granularities[]": ["word", "segment"], "response_format": "verbose_json"},
    }
    return {
        "transcription": post(model="whisper-1", unheard_of="1"),
        "transcription with every field": post(**everything),
        "transcription streamed": post(**everything, stream="true"),
        "transcription as text": post(model="ears", response_format="text", lm="none"),
        "transcription with no such model": post(model="missing"),
        "transcription with a bad field": post(model="english", beam_size=0),
    }


def _answers(http):
    chat = _CHAT | _SAMPLING | {"logprobs": True, "top_logprobs": 1, "chat_template_kwargs": {}}
    completion = _SAMPLING | {"prompt": "One, two,", "logprobs": 1}
    tool = {"type": "function", "function": {"name": "tide", "parameters": _NO_ARGUMENTS}}
    calling = _CHAT | {"tools": [tool], "tool_choice": "required", "parallel_tool_calls": False}
    calling |= {"temperature": 0, "max_completion_tokens": 60, "plugins": []}
    schema = {"type": "json_schema", "json_schema": {"name": "empty", "schema": _NO_ARGUMENTS}}
    audio = {"data": base64.b64encode(CLIP.read_bytes()).decode(), "format": "wav"}
    spoken = {"role": "user", "content": [{"type": "input_audio", "input_audio": audio}]}
    hearing = {"model": "english", "lm": "none", "keywords": ["France"]}
    bodies = {
        "chat": chat,
        "chat streamed": chat | _STREAMED,
        "chat with a tool": calling,
        "chat with a tool streamed": calling | _STREAMED,
        "chat with a schema": _CHAT | {"response_format": schema, "max_tokens": 2},
        "chat with audio": chat | {"messages": [spoken], "transcription": hearing},
        "chat beyond the context": _CHAT | {"messages": [{"role": "user", "content": "a " * 2000}]},
    }
    return {name: http.post("/v1/chat/completions", json=body) for name, body in bodies.items()} | {
        "completion": http.post("/v1/completions", json=completion),
        "completion streamed": http.post("/v1/completions", json=completion | _STREAMED),
    }


def _others(service):
    http, words = service.http, [{"word": "Good", "start": 0.2, "end": 0.4, "channel": 0}]
    subtitles = {"phrases": [words], "duration": 1, "response_format": "vtt"}
    building = {"unit": "word", "order": 2, "prune": "0,0", "base": "harbour", "model": "english"}
    building |= {"weight": 0.5, "word_bonus": 0.1}
    text = (service.folder / "harbour.txt").read_bytes()
    pages = ("/", "/docs", "/health", "/ready", "/v1/status", "/v1/models", "/v1/models/ears")
    return {f"GET {path}": http.get(path) for path in (*pages, "/v1/lms")} | {
        "subtitles": http.post("/v1/subtitles", json=subtitles),
        "PUT an LM": http.put("/v1/lms/scratch", params=building, content=text),
        "GET an LM": http.get("/v1/lms/scratch"),
        "PATCH an LM": http.patch("/v1/lms/scratch", json={"weight": 0.6, "word_bonus": None}),
        "DELETE an LM": http.delete("/v1/lms/scratch"),
        "no such LM": http.get("/v1/lms/scratch"),
        "a wrong key": http.get("/v1/lms", headers={"Authorization": "Bearer wrong"}),
        "no admin key": http.delete("/v1/lms/any", headers={"Authorization": f"Bearer {API_KEY}"}),
    }


def _converse(service, path, *steps, **options):
    """Each step is some messages to send, and the end of the type of the event to wait for."""
    events = []
    with connect(service.url.replace("http", "ws", 1) + path, proxy=None, **options) as socket:
        for messages, awaited in steps:
            for message in messages:
                socket.send(json.dumps(message))
            events.append(json.loads(socket.recv(120)))
            while not events[-1]["type"].endswith(awaited):
                assert events[-1]["type"] != "error", events[-1]
                events.append(json.loads(socket.recv(120)))
    return _event_facts(events)


def _realtime(service):
    def append(data):
        return {"type": "input_audio_buffer.append", "audio": base64.b64encode(data).decode()}

    with wave.open(str(CLIP)) as clip:
        speech = clip.readframes(clip.getnframes())
    vad = {"type": "server_vad", "threshold": 0.5, "prefix_padding_ms": 300}
    transcription = _DECODING | {"keywords": ["France", "東京"], "keyword_weights": {"France": 2}}
    settings = {
        "format": {"type": "audio/pcm", "rate": 16000},
        "transcription": transcription | {"languages": ["en"], "partials": True},
        "turn_detection": vad | {"silence_duration_ms": 800},
    }
    session = {"type": "transcription", "audio": {"input": settings}}
    session["include"] = ["item.input_audio_transcription.logprobs"]
    manual = {"audio": {"input": {"turn_detection": None, "format": {"type": "audio/pcmu"}}}}
    return _converse(
        service,
        "/v1/realtime?intent=transcription&model=english",
        ([], "session.created"),
        ([{"type": "session.update", "session": session}], "session.updated"),
        ([append(speech)], ".partial"),
        ([append(bytes(64000))], "item.done"),
        ([{"type": "session.update", "session": manual}], "session.updated"),
        ([append(b"\xff" * 4000), {"type": "input_audio_buffer.commit"}], "item.done"),
        ([{"type": "input_audio_buffer.clear"}], ".cleared"),
        ([{"type": "input_audio_buffer.commit", "event_id": "mine"}], "error"),
        subprotocols=["realtime", f"openai-insecure-api-key.{API_KEY}"],
    )


def _chat_socket(service):
    def request(name, **fields):
        return {"type": "request", "id": name, "body": _CHAT | fields}

    return _converse(
        service,
        "/v1/chat/ws",
        ([request("a", max_tokens=2)], "done"),
        ([request("b", max_tokens=900, ignore_eos=True)], "chunk"),
        ([{"type": "cancel", "id": "b"}], "cancelled"),
        ([request("c", top_p=7)], "error"),
        additional_headers={"Authorization": f"Bearer {API_KEY}"},
    )


def exchanges(service):
    replies = _transcriptions(service.http) | _answers(service.http) | _others(service)
    found = {name: _reply_facts(response) for name, response in replies.items()}
    found |= {"realtime": _realtime(service), "chat socket": _chat_socket(service)}
    return {name: sorted(each) for name, each in found.items()}


def metrics(service):
    """Each metric's name and type, and its samples' names and labels."""
    found = set()
    for family in text_string_to_metric_families(service.http.get("/metrics").text):
        found.add(f"{family.name} is a {family.type}")
        for sample in family.samples:
            found |= {f"{sample.name} has the label {label}" for label in sample.labels}
    return sorted(each for each in found if each.startswith("antiphon_"))


def routes(service):
    """Each route's schemas in the OpenAPI document, by what they describe."""
    document, found = service.http.get("/openapi.json").json(), {}
    for path, methods in document["paths"].items():
        for method, route in methods.items():
            query = [each for each in route.get("parameters", ()) if each["in"] == "query"]
            required = [each["name"] for each in query if each.get("required")]
            fields = {each["name"]: each["schema"] for each in query}
            parts = {"takes a query": {"properties": fields, "required": required}}
            for verb, body in (
                ("takes", route.get("requestBody", {})),
                ("gives", route["responses"].get("200", {})),
            ):
                for media_type, content in body.get("content", {}).items():
                    parts[f"{verb} {media_type}"] = content.get("schema", {})
            for part, schema in parts.items():
                found[f"{method.upper()} {path} {part}"] = schemas.expand(schema, document)
    return found
