"""Who spoke, through a real service and real clients."""

import base64
import io
import json
import random
import subprocess

import numpy as np
import pytest
import soundfile
from openai.types import audio as openai_types
from pydantic import TypeAdapter

from antiphon.clips import JARGON, MEDICINES, NAME, QUESTION, WALK
from antiphon_client import ApiError, Client
from tests.service.running import ANTIPHON, Server
from tests.service.speech.speaker_models import campplus, over_a_line

DIARIZED = {"model": "gpt-4o-transcribe-diarize", "response_format": "diarized_json"}
PAUSE = np.zeros(8000, np.float32)


def wav(samples):
    soundfile.write(file := io.BytesIO(), samples, 16_000, format="WAV")
    return file.getvalue()


def data_url(audio):
    return f"data:audio/wav;base64,{base64.b64encode(audio).decode()}"


@pytest.fixture(scope="module")
def call():
    turns = [over_a_line(WALK, 0), over_a_line(MEDICINES, 1), over_a_line(QUESTION, 0)]
    return wav(np.concatenate([part for turn in turns for part in (turn, PAUSE)]))


def test_words_segments_and_text_say_who_spoke(client, call):
    events = list(client.transcribe_stream(call, speakers="auto"))
    result = events[-1].result
    lines = result.text.splitlines()
    assert [line[:4] for line in lines] == ["[A] ", "[B] ", "[A] "] and "What is" in lines[2]
    assert "".join(event.delta for event in events[:-1]) == result.text
    assert [word.speaker for word in result.words if word.word.lower() == "morning"] == ["A", "B"]
    assert {segment.speaker for segment in result.segments} == {"A", "B"}
    worker = client.status().other_models[-1]
    assert (worker.kind, worker.state, worker.load) == ("speakers", "loaded", "on_demand")


def test_the_sdk_gets_turns_with_known_names_plainly_and_streamed(sdk, call):
    known = {
        "known_speaker_names": ["Dr. Ruiz"],
        "known_speaker_references": [data_url(wav(over_a_line(JARGON, 1)))],
        "chunking_strategy": "auto",
    }
    create = sdk.audio.transcriptions.with_raw_response.create
    body = json.loads(create(file=call, **DIARIZED, **known).text)
    result = openai_types.TranscriptionDiarized.model_validate(body)
    assert [turn.speaker for turn in result.segments] == ["A", "Dr. Ruiz", "A"]
    edges = [edge for turn in result.segments for edge in (turn.start, turn.end)]
    assert edges == sorted(edges) and edges[-1] <= result.duration and "warnings" not in body

    stream = sdk.audio.transcriptions.create(file=call, stream=True, **DIARIZED, **known)
    validate = TypeAdapter(openai_types.TranscriptionStreamEvent).validate_python
    *events, done = (validate(event.to_dict()) for event in stream)
    turns = [event for event in events if event.type == "transcript.text.segment"]
    deltas = [event for event in events if event.type == "transcript.text.delta" and event.delta]
    assert [turn.to_dict() for turn in turns] == body["segments"]
    assert [delta.segment_id for delta in deltas] == [turn.id for turn in turns]
    assert "".join(delta.delta for delta in deltas) == done.text == result.text


def test_the_command_writes_subtitles_whose_names_stay_text(service, call, tmp_path):
    (tmp_path / "call.wav").write_bytes(call)
    (tmp_path / "ruiz.wav").write_bytes(wav(over_a_line(JARGON, 1)))
    flags = ["--url", service.url, "--speakers", "2", "--known-speaker", "<b>R & D=ruiz.wav"]
    command = [*ANTIPHON, "transcribe", "call.wav", *flags, "-o", "call.vtt", "--resume"]
    subprocess.run(command, cwd=tmp_path, check=True)
    text = (tmp_path / "call.vtt").read_text()
    assert "<v A>The morning" in text and "<v &lt;b&gt;R &amp; D>" in text


def test_silence_has_no_turns_and_cannot_be_a_reference(sdk, client):
    silence = wav(np.zeros(32_000))
    assert sdk.audio.transcriptions.create(file=silence, **DIARIZED).segments == []
    for clip, cause in (
        (silence, "'Ann' has too little speech"),
        (b"no audio", r"references\[0\]"),
    ):
        with pytest.raises(ApiError, match=cause) as refusal:
            client.transcribe(
                NAME.path, speakers=2, known_speaker_names=["Ann"], known_speaker_references=[clip]
            )
        assert (refusal.value.status, refusal.value.param) == (400, "known_speaker_references[0]")


@pytest.mark.slow
@pytest.mark.parametrize("model", ["facebook/wav2vec2-base-960h", "openai/whisper-base"])
def test_readers_are_told_apart_by_a_trained_model_with_any_family(test_data, model):
    from benchmarks.speakers import choose_voices, score_words, taking_turns

    flags = ("--speech-model", model, "--chat-model", "none", "--speaker-model", campplus())
    rng = random.Random(7)
    with Server("", *flags) as server, Client(server.url) as client:
        for count in (1, 2, 3, 4):
            audio, turns = taking_turns(choose_voices(test_data / "speech", count, rng), rng)
            words = client.transcribe(audio, speakers="auto").words
            found, right = score_words(words, turns)
            assert (found, right >= 0.97 * len(words)) == (count, True)
