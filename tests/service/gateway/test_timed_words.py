"""Timed words in a stream's deltas, and subtitles made from them."""

import pytest

from antiphon.speech import messages as m
from antiphon.speech.types import Segment, Word
from antiphon_client import Client
from tests.service.gateway.media import sndfile, tone
from tests.service.scripted import ScriptedWorker

AUDIO = sndfile(tone(12))
LONG = tuple(Word(f"word{n}", n / 2, n / 2 + 0.4, n / 20) for n in range(20))
SHORT = (Word("<i>R&D", 11.5, 11.7, 1.0),)


async def says_two_phrases(job, inputs):
    async for _ in inputs:
        pass
    yield m.FinalSegments((Segment(LONG),), 10)
    yield m.FinalSegments((), 11)
    yield m.FinalSegments((Segment(SHORT),), 12)
    yield m.FileSummary()


@pytest.fixture(scope="module")
def client(gateway):
    with ScriptedWorker(gateway, "phrases", "speech", says_two_phrases):
        yield Client(gateway.url)


def word(start, end, text="a"):
    return {"word": text, "start": start, "end": end}


def test_the_deltas_words_and_segments_join_to_the_results(client):
    *deltas, done = client.transcribe_stream(AUDIO)
    assert [len(delta.words) for delta in deltas][:3] == [20, 0, 1]
    assert [word for delta in deltas for word in delta.words] == done.result.words
    assert [segment for delta in deltas for segment in delta.segments] == done.result.segments


@pytest.mark.parametrize("form", ["srt", "vtt"])
def test_subtitles_from_words_are_those_from_the_audio(gateway, client, form):
    words = [word.model_dump() for word in client.transcribe(AUDIO).words]
    body = {"phrases": [words[:20], words[20:]], "duration": 12, "response_format": form}
    from_words = gateway.http.post("/v1/subtitles", json=body)
    from_audio = gateway.http.post(
        "/v1/audio/transcriptions", files={"file": AUDIO}, data={"response_format": form}
    )
    assert from_words.text == from_audio.text
    assert from_words.text.count(" --> ") == 3
    assert from_words.headers["content-type"] == from_audio.headers["content-type"]


def test_with_no_duration_the_last_subtitle_stays_long_enough_to_read(gateway):
    response = gateway.http.post("/v1/subtitles", json={"phrases": [[word(2, 2.1)]]})
    assert response.text == "1\n00:00:02,000 --> 00:00:03,000\na\n\n"


@pytest.mark.parametrize(
    ("phrase", "param"),
    [
        ([word(2, 3), word(1, 2)], "phrases[0][1]"),
        ([word(2, 1)], "phrases[0][0]"),
        ([word(2, 11)], "phrases[0][0]"),
        ([word(-1, 1)], "phrases[0][0].start"),
        ([word(0, 1, " \n")], "phrases[0][0].word"),
        ([], "phrases[0]"),
        ([word(0, 1)] * 101, "phrases[0]"),
    ],
)
def test_a_word_that_cannot_be_a_subtitle_is_named(gateway, phrase, param):
    response = gateway.http.post("/v1/subtitles", json={"phrases": [phrase], "duration": 10})
    assert (response.status_code, response.json()["error"]["param"]) == (400, param)
