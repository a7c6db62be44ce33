import base64
import json

import numpy as np
import pytest
from openai.types.realtime import RealtimeServerEvent
from pydantic import TypeAdapter
from websockets.sync.client import connect

from antiphon.audio import read_audio
from antiphon.clips import JARGON, QUESTION, WALK
from tests.service.gateway.media import encoded, sndfile, tone

SERVER_EVENT = TypeAdapter(RealtimeServerEvent)
TRANSCRIPTION = "conversation.item.input_audio_transcription"


def pcm(clip, silence=0):
    samples = np.pad(read_audio(clip.path, 24_000), round(24_000 * silence))
    return (samples * 32767).astype("<i2").tobytes()


class Live:
    def __init__(self, socket):
        self.socket = socket
        self.created = self.until("session.created")[-1]

    def send(self, kind, **fields):
        self.socket.send(json.dumps({"type": kind, **fields}))

    def append(self, data, size=4801):
        for start in range(0, len(data), size):
            audio = base64.b64encode(data[start : start + size]).decode()
            self.send("input_audio_buffer.append", audio=audio)

    def update(self, **settings):
        self.send("session.update", session={"type": "transcription", "audio": {"input": settings}})
        return self.until("session.updated", "error")[-1]

    def commit(self, data):
        self.append(data)
        self.send("input_audio_buffer.commit")
        return self.until(f"{TRANSCRIPTION}.completed")[-1]["transcript"]

    def until(self, *kinds):
        events = []
        while not events or events[-1]["type"] not in kinds:
            events.append(json.loads(self.socket.recv(120)))
            if not events[-1]["type"].endswith(".partial"):
                SERVER_EVENT.validate_python(events[-1])
        return events


@pytest.fixture
def live(service):
    with connect(f"{service.socket_url}/v1/realtime?intent=transcription", proxy=None) as socket:
        yield Live(socket)


def test_the_sdk_hears_each_utterance_in_openais_order(service, sdk):
    sdk = sdk.with_options(websocket_base_url=f"{service.socket_url}/v1")
    events = []
    with sdk.realtime.connect(extra_query={"intent": "transcription"}) as connection:
        for _ in range(2):
            audio = base64.b64encode(pcm(QUESTION, silence=1)).decode()
            connection.input_audio_buffer.append(audio=audio)
        while sum(event.type == "conversation.item.done" for event in events) < 2:
            events.append(connection.recv())
    first, second = (event for event in events if event.type.endswith(".committed"))
    assert second.previous_item_id == first.item_id
    own = [e for e in events if getattr(e, "item_id", None) == second.item_id]
    steps = [event for event in own if not event.type.endswith(".delta")]
    kinds = [event.type.rpartition(".")[2] for event in steps]
    assert kinds == ["speech_started", "speech_stopped", "committed", "completed"]
    offset = len(pcm(QUESTION, silence=1)) / 48
    assert steps[0].audio_start_ms == pytest.approx(offset + 700, abs=200)
    assert steps[-1].transcript == "What is the capital of france"


def test_keywords_and_the_lm_change_in_mid_stream(live):
    assert live.update(turn_detection=None)["session"]["audio"]["input"]["turn_detection"] is None
    assert "Wednesday" not in live.commit(pcm(JARGON))
    changed = live.update(transcription={"keywords": ["Wednesday", "東京"], "lm": "none"})
    assert changed["session"]["audio"]["input"]["turn_detection"] is None
    assert changed["unspellable_keywords"] == ["東京"]
    assert "Wednesday" in live.commit(pcm(JARGON))


def test_partials_come_on_request_before_the_commit(live):
    live.update(turn_detection=None, transcription={"partials": True})
    live.append(pcm(WALK))
    assert live.until(f"{TRANSCRIPTION}.partial")[-1]["text"]


def test_telephone_audio_is_heard(live):
    live.update(turn_detection=None, format={"type": "audio/pcmu"})
    call = sndfile(read_audio(QUESTION.path, 8000), 8000, "RAW", subtype="ULAW")
    assert "capital of" in live.commit(call)


def test_mistakes_are_error_events_and_the_stream_goes_on(live):
    def error():
        return live.until("error")[-1]["error"]

    live.update(turn_detection=None)
    live.send("input_audio_buffer.commit", event_id="mine")
    empty = error()
    assert (empty["code"], empty["event_id"]) == ("input_audio_buffer_commit_empty", "mine")
    live.append(encoded(tone(0.1, 48_000), 48_000, "webm", "libopus"))
    assert "WebM" in (message := error()["message"]) and "audio/pcmu" in message
    live.send("input_audio_buffer.append", audio="not base64!")
    assert error()["param"] == "audio"
    live.send("response.create")
    assert error()["code"] == "invalid_event"
    live.socket.send("{")
    assert "not valid JSON" in error()["message"]
    live.socket.send(b"\0\0")
    assert "text frames" in error()["message"]
    assert live.update(transcription={"lm": "absent"})["error"]["code"] == "lm_not_found"
    assert live.update(transcription={"language": "de"})["error"]["param"] == "language"
    assert live.update(format={"type": "audio/opus"})["error"]["param"].endswith("format.type")
    live.append(pcm(WALK)[:40_000])
    live.send("input_audio_buffer.clear")
    live.until("input_audio_buffer.cleared")
    assert live.commit(pcm(QUESTION)) == "What is the capital of france"
