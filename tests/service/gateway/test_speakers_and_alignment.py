"""The edges of the stages after recognition, with scripted workers."""

import asyncio
import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soundfile

from antiphon.clips import QUESTION
from antiphon.speech import messages as m
from antiphon.speech.speakers.messages import SpeakerNames
from antiphon.speech.types import Segment, Word
from tests.service.running import wait_for
from tests.service.scripted import ScriptedWorker, start_gateway


async def hears_hello(job, inputs):
    async for _ in inputs:
        pass
    yield m.FinalSegments((Segment((Word("Hello.", 0.2, 0.6, 1),)),), 1)
    yield m.FileSummary()


@pytest.fixture
def ear(gateway):
    with ScriptedWorker(gateway, "ear", "speech", hears_hello) as worker:
        yield worker


def post(gateway, route="transcriptions", audio=None, **fields):
    files = {"file": audio or QUESTION.path.read_bytes()}
    return gateway.http.post(f"/v1/audio/{route}", files=files, data=fields)


def test_with_no_speaker_model_a_request_is_told_how_to_get_one_before_any_work(gateway, ear):
    response = post(gateway, speakers="Auto")
    error = response.json()["error"]
    assert (response.status_code, error["code"], ear.jobs) == (400, "no_speaker_model", [])
    assert "--speaker-model" in error["message"] and "huggingface.co" in error["message"]


def test_one_speaker_and_separate_channels_need_no_model(gateway, ear):
    assert post(gateway, speakers=1).json()["text"] == "[A] Hello."
    soundfile.write(file := io.BytesIO(), np.zeros((16_000, 2)), 16_000, format="WAV")
    call = {"audio": file.getvalue(), "channels": "separate"}
    assert post(gateway, **call).json()["text"] == "[channel 0] Hello.\n[channel 1] Hello."
    turns = post(gateway, **call, response_format="diarized_json", known_speaker_names="Agent")
    assert [(turn["speaker"], turn["channel"]) for turn in turns.json()["segments"]] == [
        ("Agent", 0),
        ("A", 1),
    ]
    name = {"speakers": 2, "known_speaker_names": "<i>\n\n1 --> 2"}
    srt = post(gateway, **call, **name, response_format="srt").text
    assert (srt.count("-->"), srt.count("\n\n"), "<i>" in srt) == (2, 2, False)


def test_the_diarising_name_alone_gives_a_plain_transcript(gateway, ear):
    body = post(gateway, model="gpt-4o-transcribe-diarize", known_speaker_names="Ann").json()
    assert body["text"] == "Hello." and "needs `speakers`" in body["warnings"][0]


def test_an_alignment_has_the_callers_text_with_the_recognised_times(gateway, ear):
    body = post(gateway, "alignments", text="HELLO!").json()
    assert (body["text"], [(w["word"], w["start"]) for w in body["words"]]) == (
        "HELLO!",
        [("HELLO!", 0.2)],
    )


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"speakers": 0}, "auto, or a number from 1 to 100"),
        ({"speakers": "two"}, "auto, or a number from 1 to 100"),
        ({"speakers": 2, "known_speaker_names": "Ann"}, "1 known_speaker_names need as many"),
        ({"speakers": 2, "known_speaker_names": "A\x1b[0m"}, "no control characters"),
        ({"speakers": 2, "known_speaker_names": ["A"] * 33}, "at most 32"),
        (
            {"speakers": 2, "known_speaker_names": "A", "known_speaker_references": "a.wav"},
            "base64",
        ),
        ({"route": "alignments"}, "needs a `text` part"),
        ({"route": "alignments", "text": "..."}, "no words"),
        ({"route": "alignments", "text": "a\0"}, "not text"),
        ({"route": "alignments", "text": "word " * 200_001}, "limits.text_characters"),
        ({"route": "alignments", "text": "word", "response_format": "text"}, "response_format"),
    ],
    ids=lambda value: str(value)[:50],
)
def test_bad_fields_are_named(gateway, ear, fields, cause):
    response = post(gateway, **fields)
    assert response.is_client_error and cause in response.json()["error"]["message"]


def test_the_loss_of_the_speaker_worker_does_not_lose_the_transcript():
    async def hangs(job, inputs):
        if job.excerpts:
            await asyncio.Future()
        yield SpeakerNames(())

    async def names(job, inputs):
        yield SpeakerNames(("Z",) * len(job.excerpts))

    with (
        start_gateway() as gateway,
        ScriptedWorker(gateway, "ear", "speech", hears_hello) as listener,
        ThreadPoolExecutor() as pool,
    ):
        with ScriptedWorker(gateway, "who", "speakers", hangs) as first:
            response = pool.submit(post, gateway, speakers="auto")
            wait_for(lambda: len(first.jobs) == 2)
        with ScriptedWorker(gateway, "who", "speakers", names):
            assert (response.result().json()["text"], len(listener.jobs)) == ("[Z] Hello.", 1)
