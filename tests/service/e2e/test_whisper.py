"""Translation, routing by language and written text, through a real service and real clients."""

import subprocess

import numpy as np
import openai
import pytest

from antiphon.audio import read_audio
from antiphon.clips import JARGON, QUESTION, WALK
from antiphon_client import ApiError, Client
from antiphon_client.types.live import Completed
from tests.service.running import ANTIPHON, Server

CONFIG = """
[speech.english]
lm = "none"

[speech.whisper]
model = "openai/whisper-base"
load = "on_demand"
"""


@pytest.fixture(scope="module")
def server():
    with Server(CONFIG) as server:
        yield server
        assert "Traceback" not in server.log


@pytest.fixture(scope="module")
def client(server):
    with Client(server.url) as client:
        yield client


@pytest.fixture(scope="module")
def sdk(server):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused", max_retries=0)


def test_a_translation_or_another_language_goes_to_whisper(client):
    assert client.transcribe(QUESTION.path).model == "english"
    assert client.transcribe(QUESTION.path, language="Swahili").model == "whisper"
    result = client.translate(QUESTION.path)
    assert (result.model, result.task, result.text) == ("whisper", "translate", QUESTION.text)
    assert {model.id: model.translates for model in client.models()}["whisper"]


def test_a_model_that_cannot_translate_says_which_can(client):
    with pytest.raises(ApiError, match=r"'english' cannot translate.*whisper-small") as caught:
        client.translate(QUESTION.path, model="english")
    assert caught.value.code == "unsupported_task"


def test_the_sdk_translates_in_every_format(sdk):
    def translate(form):
        with QUESTION.path.open("rb") as file:
            return sdk.audio.translations.create(file=file, model="whisper-1", response_format=form)

    assert translate("json").text == translate("text").strip() == QUESTION.text
    assert f"\n{QUESTION.text}\n" in translate("srt")
    verbose = translate("verbose_json")
    openai.types.audio.TranslationVerbose.model_validate(verbose.model_dump())
    assert verbose.language == "english"


def test_the_sdk_gets_french_speech_in_english(sdk, client, test_data):
    path = test_data / "speech" / "fleurs" / "fr-0.ogg"
    assert client.transcribe(path, model="whisper").language == "french"
    with path.open("rb") as file:
        assert (
            "accident took place"
            in sdk.audio.translations.create(file=file, model="whisper-1").text
        )


def test_a_word_lm_can_be_uploaded_and_steers_whisper(client, tmp_path):
    (tmp_path / "notes.txt").write_text(f"{JARGON.text}\nShe takes metoprolol daily.\n" * 5)
    client.put_lm("notes", tmp_path / "notes.txt")
    assert "metoprolol" not in client.transcribe(JARGON.path, model="whisper").text.lower()
    steered = client.transcribe(JARGON.path, model="whisper", lm="notes", lm_weight=1.5)
    assert "metoprolol" in steered.text.lower()


def test_too_wide_a_beam_is_refused_and_the_model_goes_on(client):
    with pytest.raises(ApiError, match="beam_size is at most 16"):
        client.transcribe(QUESTION.path, model="whisper", beam_size=32)
    assert client.transcribe(QUESTION.path, model="whisper", temperature=0.1).text == QUESTION.text


def test_a_live_stream_gets_each_utterance_when_it_ends(client):
    utterance = np.pad(read_audio(QUESTION.path, 16_000), 16_000)
    with client.live(model="whisper", sample_rate=16_000) as live:
        live.send((np.tile(utterance, 2) * 32767).astype("<i2").tobytes())
        finals = (event.transcript for event in live if isinstance(event, Completed))
        assert [next(finals), next(finals)] == [QUESTION.text] * 2


def test_the_command_translates_into_subtitles_of_the_size_asked_for(server):
    flags = ["--translate", "--format", "vtt", "--max-line-width", "20", "--max-line-count", "1"]
    command = [*ANTIPHON, "transcribe", WALK.path, "--url", server.url, *flags]
    cues = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split("\n\n")
    lines = [cue.partition("\n")[2] for cue in cues[1:-1]]
    assert max(map(len, lines)) <= 20
    assert " ".join(lines).startswith("The morning train was late again")
