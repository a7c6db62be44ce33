"""Speech from text, through a real service and real clients."""

import asyncio
import base64
import io
import json
import subprocess

import av
import openai
import pytest
import soundfile

from antiphon_client import AsyncClient
from tests.service.running import ANTIPHON

TEXT = "Good morning. The train is late."


def seconds_of(data):
    with av.open(io.BytesIO(data)) as file:
        return file.format.name, sum(frame.samples / frame.rate for frame in file.decode(audio=0))


@pytest.mark.parametrize(
    ("form", "container"),
    [("mp3", "mp3"), ("opus", "ogg"), ("aac", "aac"), ("flac", "flac"), ("wav", "wav")],
)
def test_each_format_streams_and_decodes(sdk, form, container):
    create = sdk.audio.speech.with_streaming_response.create
    request = {"model": "gpt-4o-mini-tts", "voice": "ash", "instructions": "Sound glad."}
    with create(**request, input=TEXT, response_format=form, stream_format="audio") as response:
        pieces = list(response.iter_bytes())
    found, seconds = seconds_of(b"".join(pieces))
    assert (found, 1.2 < seconds < 4, len(pieces) > 1) == (container, True, True)


@pytest.mark.parametrize("form", ["flac", "wav"])
def test_a_plain_request_gives_a_file_that_libsndfile_reads(sdk, form):
    text = "Yes. No."
    audio = sdk.audio.speech.create(model="tts-1", voice="ash", input=text, response_format=form)
    samples, rate = soundfile.read(io.BytesIO(audio.content))
    assert len(samples) / rate == pytest.approx(seconds_of(audio.content)[1])


def test_what_is_spoken_is_heard_again_without_its_markup(client):
    audio = client.speak("It costs **$25**, [[or]] so.\n- Thank you")
    assert soundfile.info(io.BytesIO(audio)).duration == pytest.approx(seconds_of(audio)[1])
    heard = client.transcribe(audio, text_format="verbatim").text
    assert "five dollar" in heard and "asterisk" not in heard


def test_speed_changes_the_length(service):
    async def lengths():
        async with AsyncClient(service.url) as client:
            assert [voice.id for voice in await client.voices()][:2] == ["linda", "tts-1"]
            streams = (client.speak_stream(TEXT, speed=speed) for speed in (0.25, 1, 4))
            return [sum([len(piece) async for piece in stream]) for stream in streams]

    slow, usual, fast = asyncio.run(lengths())
    assert (slow / usual, usual / fast) == pytest.approx((4, 4), rel=0.25)


def test_events_carry_the_file_and_the_usage(service):
    body = {"input": TEXT, "voice": {"id": "linda"}, "stream_format": "sse"}
    lines = service.http.post("/v1/audio/speech", json=body).text.split("\n\n")
    *deltas, done = (json.loads(line[6:]) for line in lines[:-2])
    assert seconds_of(b"".join(base64.b64decode(delta["audio"]) for delta in deltas))[1] > 1
    assert (done["type"], done["usage"]["input_tokens"]) == ("speech.audio.done", len(TEXT))
    assert (
        'antiphon_spoken_seconds_total{model="linda"} 0.0' not in service.http.get("/metrics").text
    )


def test_a_text_with_no_words_gives_a_short_silence(client):
    assert seconds_of(client.speak("… ***", "mp3"))[1] < 0.3


@pytest.mark.parametrize(
    ("fields", "status", "cause"),
    [
        ({"voice": "lindy"}, 404, "no voice model named 'lindy'; this service has 'linda'"),
        ({"model": "english"}, 400, "is a speech model"),
        ({"input": " \n"}, 400, "there is no text"),
        ({"input": "a" * 50_001}, 413, "limits.spoken_characters"),
        ({"speed": 5}, 400, "speed"),
    ],
    ids=["voice", "model", "empty", "long", "speed"],
)
def test_a_bad_request_names_its_cause(sdk, fields, status, cause):
    with pytest.raises(openai.APIStatusError, match=cause) as refusal:
        sdk.audio.speech.create(**{"model": "tts-1", "voice": "alloy", "input": TEXT} | fields)
    assert refusal.value.status_code == status


def test_the_command_reads_out_a_file(service, tmp_path):
    (tmp_path / "note.txt").write_text(f"{TEXT}\r\n", encoding="utf-16")
    command = [*ANTIPHON, "speak", "--file", "note.txt", "-o", "note.FLAC", "--url", service.url]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert 1.2 < soundfile.info(tmp_path / "note.FLAC").duration < 4
