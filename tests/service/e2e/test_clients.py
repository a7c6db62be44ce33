"""Both clients against the real service."""

import pytest

from antiphon.audio import read_audio
from antiphon.cli.transcribe.microphone import show_captions
from antiphon.clips import QUESTION
from antiphon_client import Client, NotFound
from antiphon_client.types.live import Completed, SpeechStarted, Updated
from tests.client.twins import BlockingTwin
from tests.service.running import wait_for

HEARD = "What is the capital of France"
PCM = (read_audio(QUESTION.path, 16_000) * 32767).astype("<i2").tobytes()


@pytest.fixture(params=[Client, BlockingTwin], ids=["blocking", "async"])
def twin(request, service):
    with request.param(service.url) as client:
        yield client


def test_an_open_file_is_transcribed_as_a_stream(twin):
    with QUESTION.path.open("rb") as file:
        *deltas, done = twin.transcribe_stream(file, keywords="France")
    assert "".join(event.delta for event in deltas) == done.result.text == HEARD


def test_subtitles_come_in_the_format_that_is_asked_for(twin):
    vtt = twin.subtitles(QUESTION.path, "vtt", keywords="France")
    assert vtt.startswith("WEBVTT\n") and HEARD in vtt.splitlines()


def test_a_live_stream_ends_when_its_audio_has_run_out_and_been_heard(twin):
    with twin.live([PCM, bytes(32_000), PCM], sample_rate=16_000, keywords=["France"]) as live:
        events = list(live)
    assert [type(event) for event in events[:2]] == [Updated, SpeechStarted]
    assert [event.transcript for event in events if isinstance(event, Completed)] == [HEARD] * 2


def test_a_live_stream_can_be_driven_by_hand(twin):
    with twin.live(sample_rate=16_000, turn_detection=None) as live:
        live.update(keywords=["CAPITAL"])
        live.send(PCM)
        live.commit()
        live.finish()
        (completed,) = [event for event in live if isinstance(event, Completed)]
    assert completed.words[3].word == "CAPITAL"


def test_a_failure_of_the_audios_source_reaches_the_reader(twin):
    def unplugged():
        yield bytes(3200)
        raise OSError("the microphone was unplugged")

    with twin.live(unplugged()) as live, pytest.raises(OSError, match="unplugged"):
        list(live)


@pytest.mark.parametrize("socket", [False, True])
def test_a_chat_stream_is_the_plain_answer_and_leaving_it_cancels_the_work(twin, service, socket):
    options = {"model": "tiny", "temperature": 0, "max_tokens": 8}
    streamed = "".join(chunk.text for chunk in twin.chat_stream("Hi", socket=socket, **options))
    assert streamed == twin.chat("Hi", **options).text
    with pytest.raises(NotFound):
        next(twin.chat_stream("Hi", socket=socket, model="nobody"))
    for _ in twin.chat_stream("Hi", socket=socket, ignore_eos=True, max_tokens=5000):
        break
    wait_for(lambda: service.replicas("assistant")[0]["requests"] == 0, seconds=10)


def test_a_conversation_keeps_whole_turns_and_hears_speech(twin):
    conversation = twin.conversation("Answer briefly.", temperature=0, max_tokens=16)
    assert "Paris" in conversation.ask(audio=QUESTION.path)
    assert conversation.heard.lower() == HEARD.lower()
    for _ in conversation.stream("A turn that is given up"):
        break
    assert [message.role for message in conversation.messages] == ["system", "user", "assistant"]
    assert conversation.messages[1].content[0].text == conversation.heard
    conversation.reset()
    assert len(conversation.messages) == 1


def test_captions_print_each_utterance_on_a_line(client, capsys):
    show_captions(client, [PCM], {"sample_rate": 16_000, "keywords": ["France"]})
    assert capsys.readouterr().out == f"{HEARD}\n"
