"""Spoken conversations with real speech, chat and voice models."""

import asyncio
import io
import signal
from itertools import groupby

import numpy as np
import soundfile

from antiphon.clips import NAME, QUESTION
from antiphon_client import AsyncClient
from antiphon_client.types import talk
from tests.service.realtime_client import conversation, pcm_of
from tests.service.running import ANTIPHON, Process

BRIEF = {"temperature": 0, "max_output_tokens": 30}
BY_HAND = {"input": {"turn_detection": None}}
HEARD = "input_audio_transcription.completed"

SOUNDDEVICE = """
import pathlib, threading, time

class PortAudioError(Exception): ...

class RawInputStream:
    samplerate = 24_000
    def __init__(self, *rate, callback, **settings): self.callback = callback
    def start(self): threading.Thread(target=self.run, daemon=True).start()
    def close(self): ...
    def run(self): self.callback(pathlib.Path("said.pcm").read_bytes())

class RawOutputStream(RawInputStream):
    def run(self):
        while not time.sleep(0.05):
            self.callback(buffer := bytearray(24_000))
            if any(buffer):
                print("[played]", flush=True)
"""


def test_a_spoken_question_gets_a_spoken_answer_in_the_protocols_order(service, client):
    with conversation(service, **BRIEF) as session:
        session.append(pcm_of(QUESTION, silence=1))
        response = session.until("response.done")["response"]
    kinds = [event["type"] for event in session.events if not event["type"].endswith("delta")]
    assert [kind for kind, _ in groupby(kinds)][2:] == [
        "input_audio_buffer.speech_started",
        "input_audio_buffer.speech_stopped",
        "input_audio_buffer.committed",
        "conversation.item.added",
        f"conversation.item.{HEARD}",
        "conversation.item.done",
        "response.created",
        "response.output_item.added",
        "conversation.item.added",
        "response.content_part.added",
        "response.output_audio.done",
        "response.output_audio_transcript.done",
        "response.content_part.done",
        "conversation.item.done",
        "response.output_item.done",
        "response.done",
    ]
    assert "Paris" in response["output"][0]["content"][0]["transcript"]
    soundfile.write(
        file := io.BytesIO(), np.frombuffer(session.audio(), "<i2"), 24_000, format="WAV"
    )
    assert "capital" in client.transcribe(file.getvalue()).text.lower()


def test_a_name_in_the_instructions_or_a_tool_is_heard_rightly(service):
    def heard(**settings):
        with conversation(service, audio=BY_HAND, **settings) as session:
            session.append(pcm_of(NAME))
            session.send("input_audio_buffer.commit")
            return session.until(HEARD)["transcript"]

    doctors = {"type": "object", "properties": {"doctor": {"enum": ["Okafor", "Lindqvist"]}}}
    assert "Okafor" not in heard()
    assert "Okafor" in heard(instructions="You answer the phone for Doctor Okafor.")
    assert "Okafor" in heard(tools=[{"type": "function", "name": "book", "parameters": doctors}])


def test_a_function_is_called_and_its_output_is_used(service):
    city = {"type": "object", "properties": {"city": {"enum": ["Oslo"]}}, "required": ["city"]}
    tool = {"type": "function", "name": "weather", "parameters": city}

    async def converse():
        options = {"tools": [tool], "output_modalities": ["text"], "temperature": 0}
        async with (
            AsyncClient(service.url) as client,
            client.talk(**options, tool_choice={"name": "weather"}) as session,
        ):
            await session.add_text("What is the weather in Oslo?")
            await session.respond()
            done = (event async for event in session if isinstance(event, talk.ResponseDone))
            (call,) = (first := await anext(done)).calls
            await session.add_output(call.call_id, "Sleet")
            await session.update(tool_choice="none", max_output_tokens=20)
            await session.respond()
            return call, first, await anext(done)

    call, first, second = asyncio.run(converse())
    assert (call.name, "Oslo" in call.arguments, bool(second.text)) == ("weather", True, True)
    assert not second.calls and second.usage.input_tokens > 0 and first.status == "completed"


def test_a_conversation_longer_than_the_context_goes_on(service):
    with conversation(service, model="tiny", output_modalities=["text"]) as session:
        for number in range(30):
            session.add("la " * 150, "assistant" if number % 2 else "user")
        session.add("And now?")
        assert session.respond(max_output_tokens=2)["status"] in ("completed", "incomplete")
        session.update(truncation="disabled")
        session.send("response.create")
        assert "too long" in session.until("error")["error"]["message"]
        assert session.until("response.done")["response"]["status"] == "failed"


def test_the_command_listens_and_answers_aloud(service, tmp_path):
    (tmp_path / "sounddevice.py").write_text(SOUNDDEVICE)
    (tmp_path / "said.pcm").write_bytes(pcm_of(QUESTION, silence=1))
    command = (*ANTIPHON, "talk", "--url", service.url)
    with Process(*command, cwd=tmp_path, env={"PYTHONPATH": str(tmp_path)}) as talking:
        talking.wait_for_line(r"(?s)You: What is the capital.*Assistant: .*\[played\]", 120)
        talking.process.send_signal(signal.SIGINT)
        assert talking.process.wait(30) == 0
