"""The transcription route's own work: fields, formats, streams and channels."""

import json

import numpy as np
import pytest
from openai import OpenAI
from openai.types.audio import (
    Transcription,
    TranscriptionTextDeltaEvent,
    TranscriptionTextDoneEvent,
    TranscriptionVerbose,
)
from typer.testing import CliRunner

from antiphon.cli.main import app
from antiphon.speech import messages as m
from antiphon.speech.types import Segment, Word
from antiphon_client import Client
from tests.service.gateway.media import pitch_of, sndfile, tone, with_tracks
from tests.service.running import wait_for
from tests.service.scripted import ScriptedWorker

ROUTE = "/v1/audio/transcriptions"
TWO_TONES = sndfile(np.concatenate([tone(2, pitch=300), tone(2, pitch=500)]))
DUBBED = with_tracks((tone(1, pitch=300), "fre", "Québec"), (tone(1, pitch=500), "eng", ""))


async def names_pitches(job, inputs):
    """Hears one word in each piece that is not silent: its pitch."""
    seconds = 0
    async for piece in inputs:
        samples = np.frombuffer(piece.samples, np.float32)
        word = Word(f"{pitch_of(samples):.0f}", seconds, seconds + 1, 0.5, (7,))
        seconds += len(samples) / 16_000
        yield m.FinalSegments((Segment((word,)),) if samples.any() else (), seconds)
    yield m.FileSummary(
        unspellable=tuple(word for word in job.options.keywords if not word.isascii())
    )


@pytest.fixture(scope="module")
def worker(gateway):
    with ScriptedWorker(gateway, "pitches", "speech", names_pitches) as worker:
        yield worker


@pytest.fixture
def transcribe(gateway, worker):
    def post(audio=TWO_TONES, **fields):
        return gateway.http.post(ROUTE, files={"file": ("a.wav", audio)}, data=fields)

    return post


def test_bodies_are_valid_by_the_sdks_own_types(transcribe):
    plain = Transcription.model_validate(transcribe(**{"include[]": "logprobs"}).json())
    assert (plain.text, plain.usage.seconds, len(plain.logprobs)) == ("300 500", 4, 2)
    verbose = TranscriptionVerbose.model_validate(transcribe(response_format="verbose_json").json())
    assert (verbose.language, verbose.duration) == ("english", 4)
    assert [(word.word, word.start) for word in verbose.words] == [("300", 0), ("500", 2)]
    assert [segment.text for segment in verbose.segments] == ["300", "500"]


def test_text_and_subtitles_hold_the_same_words(transcribe):
    assert transcribe(response_format="text").text == "300 500\n"
    assert transcribe(response_format="srt").text == (
        "1\n00:00:00,000 --> 00:00:01,000\n300\n\n2\n00:00:02,000 --> 00:00:03,000\n500\n\n"
    )
    assert transcribe(response_format="vtt").text.startswith(
        "WEBVTT\n\n00:00:00.000 --> 00:00:01.000\n300\n\n"
    )


def test_the_deltas_of_a_stream_join_to_its_text(gateway, worker):
    sdk = OpenAI(base_url=f"{gateway.url}/v1", api_key="none")
    stream = sdk.audio.transcriptions.create(model="whisper-1", file=TWO_TONES, stream=True)
    *deltas, done = (event.to_dict() for event in stream)
    joined = "".join(TranscriptionTextDeltaEvent.model_validate(event).delta for event in deltas)
    assert joined == TranscriptionTextDoneEvent.model_validate(done).text == "300 500"
    assert [event["seconds_done"] for event in deltas][:2] == [2, 4]


def test_audio_far_longer_than_the_flow_window_arrives_whole(gateway, worker):
    result = Client(gateway.url).transcribe(sndfile(tone(190, 8000), 8000, "FLAC"))
    assert [word.start for word in result.words] == list(range(0, 190, 2))


def test_separate_channels_are_merged_in_time_order(gateway, worker):
    quiet = np.zeros(32_000, np.float32)
    left = np.concatenate([tone(2, pitch=300), quiet, quiet, tone(2, pitch=400)])
    right = np.concatenate([quiet, tone(2, pitch=700), tone(2, pitch=800), quiet])
    call = sndfile(np.stack([left, right], axis=1))
    *deltas, done = Client(gateway.url).transcribe_stream(call, channels="separate")
    assert done.text == "[channel 0] 300\n[channel 1] 700 800\n[channel 0] 400"
    assert "".join(event.delta for event in deltas) == done.text
    assert [word.channel for word in done.result.words] == [0, 1, 1, 0]


def test_an_audio_track_is_picked_by_number_or_by_language(gateway, worker):
    client = Client(gateway.url)
    for options, text in [({"audio_track": 0}, "300"), ({"language": "English"}, "500")]:
        result = client.transcribe(DUBBED, **options)
        assert (result.text, result.warnings) == (text, None)


def test_the_tracks_that_were_left_out_are_named_in_every_format(gateway, transcribe):
    (warning,) = transcribe(DUBBED).json()["warnings"]
    assert "track 0 (fre, 'Québec')" in warning
    assert warning.endswith("1 (eng)")
    for form in ("verbose_json", "text", "srt", "vtt"):
        header = transcribe(DUBBED, response_format=form).headers["antiphon-warnings"]
        assert json.loads(header) == [warning]
    *_, done = Client(gateway.url).transcribe_stream(DUBBED)
    assert done.result.warnings == [warning]
    with pytest.warns(UserWarning, match="only audio track 0"):
        Client(gateway.url).subtitles(DUBBED)


def test_the_commands_pick_a_track_and_show_the_warning(gateway, worker, tmp_path, caplog):
    film, manifest = tmp_path / "film.mkv", tmp_path / "clips.jsonl"
    film.write_bytes(DUBBED)
    command = ["transcribe", str(film), "--url", gateway.url]
    done = CliRunner().invoke(app, [*command, "--audio-track", "1"])
    assert (done.stdout, done.stderr.strip()) == ("500\n", "")
    done = CliRunner().invoke(app, command)
    assert done.stdout == "300\n"
    assert "film.mkv: warning: only audio track 0" in done.stderr
    manifest.write_text('{"audio_filepath": "film.mkv", "text": "300"}')
    CliRunner().invoke(app, ["eval", str(manifest), "--url", gateway.url], catch_exceptions=False)
    assert "film.mkv: only audio track 0" in caplog.text


def test_a_warning_too_long_for_the_header_is_shortened(transcribe):
    film = with_tracks(*[(tone(0.1), "jpn", "語" * 40)] * 12)
    header = transcribe(film, response_format="text").headers["antiphon-warnings"]
    assert len(header) <= 2000
    assert json.loads(header)[0].startswith("only audio track 0")


def test_the_sdks_fields_reach_the_worker(gateway, worker):
    OpenAI(base_url=f"{gateway.url}/v1", api_key="none").audio.transcriptions.create(
        model="gpt-4o-transcribe",
        file=TWO_TONES,
        language="en-GB",
        prompt="A call",
        keywords=["Risdon", "Le Havre"],
        chunking_strategy={"type": "server_vad"},
        extra_body={"lm": "en-us", "beam_size": 8, "keyword_weights": {"um": -2}},
    )
    options = worker.jobs[-1].options
    assert (options.keywords, options.prompt) == (("Risdon", "Le Havre"), "A call")
    assert (options.lm.name, options.beam_size, options.keyword_weights) == ("en-us", 8, {"um": -2})


def test_a_keyword_that_looks_like_a_list_is_pointed_out(transcribe):
    (warning,) = transcribe(keywords="Goodman, Barclays").json()["warnings"]
    assert "'Goodman, Barclays' looks like a list" in warning
    assert not transcribe(keywords=["Acme, Inc.", "1,000 Guineas"]).json().get("warnings")


def test_warnings_reach_the_body_and_a_header(transcribe):
    response = transcribe(keywords="東京\r\nX: y", beamsize="4")
    assert response.json()["unspellable_keywords"] == ["東京\r\nX: y"]
    assert "Did you mean `beam_size`?" in response.json()["warnings"][0]
    assert "東京" in json.loads(response.headers["antiphon-warnings"])[0]
    assert "x" not in response.headers


@pytest.mark.parametrize(
    ("fields", "status", "param", "cause"),
    [
        ({"model": "nobody"}, 404, "model", "'pitches'"),
        ({"lm": "en_us"}, 404, "lm", "Did you mean `en-us`"),
        ({"language": "fr"}, 400, "language", "it knows: en"),
        ({"lm_weight": "nan"}, 400, "lm_weight", "finite"),
        ({"lm_weight": "heavy"}, 400, "lm_weight", "number"),
        ({"beam_size": "0"}, 400, "beam_size", "greater than or equal to 1"),
        ({"beam_size": "129"}, 400, "beam_size", "limits.beam_size"),
        ({"beam_size": "2", "n_best": "3"}, 400, "n_best", "at least 3"),
        ({"response_format": "pdf"}, 400, "response_format", "'srt'"),
        ({"keyword_weights": "[1]"}, 400, None, "keyword_weights must be a JSON object"),
        ({"keyword_weights": '{"a": "b"}'}, 400, "keyword_weights.a", "number"),
        ({"keywords[]": list(map(str, range(51)))}, 400, "keywords", "limits.keywords"),
        ({"prompt": "a, " * 51}, 400, "prompt", "limits.keywords"),
        ({"keywords[]": "x" * 21}, 400, "keywords", "limits.keyword_length"),
        ({"audio": DUBBED, "audio_track": "2"}, 400, "audio_track", "'Québec'), 1 (eng)"),
        ({"audio_track": "-1"}, 400, "audio_track", "greater than or equal to 0"),
        ({"audio": b"not audio", "stream": "true"}, 400, "file", "not audio"),
        ({"audio": sndfile(tone(0)), "stream": "true"}, 400, "file", "no audio samples"),
        ({"audio": sndfile(tone(201, 1000), 1000)}, 413, "file", "limits.audio_seconds"),
        ({"audio": bytes(9 << 20)}, 413, None, "limits.audio_bytes"),
        ({"audio": sndfile(np.ones((9, 9))), "channels": "separate"}, 400, "channels", "at most 8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_gets_openais_error_with_the_cause(
    transcribe, worker, fields, status, param, cause
):
    response = transcribe(**fields)
    error = response.json()["error"]
    assert (response.status_code, error["param"]) == (status, param)
    assert cause in error["message"]
    wait_for(lambda: worker.running == 0)


@pytest.mark.parametrize(
    ("request_fields", "cause"),
    [
        ({"json": {"file": "a.wav"}}, "multipart/form-data"),
        ({"files": {"audio": b"x"}}, "`file` part"),
        ({"content": b"x", "headers": {"content-type": "multipart/form-data"}}, "boundary"),
    ],
)
def test_a_malformed_form_is_refused(gateway, request_fields, cause):
    response = gateway.http.post(ROUTE, **request_fields)
    assert response.status_code == 400
    assert cause in response.json()["error"]["message"]


def test_a_speech_model_cannot_chat(gateway, worker):
    body = {"model": "pitches", "messages": [{"role": "user", "content": "Hi"}]}
    response = gateway.http.post("/v1/chat/completions", json=body)
    assert "is a speech model" in response.json()["error"]["message"]


def test_the_client_sends_the_extension_that_telephone_audio_needs(gateway, worker, tmp_path):
    (path := tmp_path / 'a "call".sln16').write_bytes(
        (tone(2, pitch=300) * 3e4).astype("<i2").tobytes()
    )
    with Client(gateway.url) as client:
        assert client.transcribe(path).text == "300"
