"""A Realtime client for tests, which checks every event against the SDK's types."""

import base64
import json
from contextlib import contextmanager
from typing import Annotated

import numpy as np
from openai.types.realtime import RealtimeServerEvent
from pydantic import Field, TypeAdapter
from websockets.sync.client import connect

from antiphon.audio import read_audio

_EVENT = TypeAdapter(Annotated[RealtimeServerEvent, Field(discriminator="type")])


def pcm_of(clip, silence=0.0, rate=24_000):
    samples = np.append(read_audio(clip.path, rate), np.zeros(int(silence * rate)))
    return (samples * 32_767).astype("<i2").tobytes()


class Session:
    def __init__(self, socket):
        self.socket, self.events = socket, []

    def send(self, kind, **fields):
        self.socket.send(json.dumps({"type": kind, **fields}))

    def append(self, pcm):
        self.send("input_audio_buffer.append", audio=base64.b64encode(pcm).decode())

    def add(self, text, role="user", previous_item_id=None, **fields):
        content = [{"type": "output_text" if role == "assistant" else "input_text", "text": text}]
        item = {"type": "message", "role": role, "content": content, **fields}
        self.send("conversation.item.create", item=item, previous_item_id=previous_item_id)

    def update(self, **session):
        self.send("session.update", session={"type": "realtime", **session})
        return self.until("session.updated")["session"]

    def until(self, ending):
        """The next event whose type has this ending. An error that is not awaited fails."""
        while True:
            self.events.append(event := json.loads(text := self.socket.recv(120)))
            _EVENT.validate_json(text.replace('"rate":16000', '"rate":24000'))  # OpenAI's only one
            if event["type"].endswith(ending):
                return event
            assert event["type"] != "error", event

    def respond(self, **response):
        self.send("response.create", response=response)
        return self.until("response.done")["response"]

    def audio(self):
        deltas = (event for event in self.events if event["type"] == "response.output_audio.delta")
        return b"".join(base64.b64decode(event["delta"]) for event in deltas)


@contextmanager
def conversation(server, query="?model=gpt-realtime-2.1", **settings):
    with connect(f"{server.socket_url}/v1/realtime{query}", proxy=None, max_size=None) as socket:
        session = Session(socket)
        session.until("session.created")
        if settings:
            session.update(**settings)
        yield session
