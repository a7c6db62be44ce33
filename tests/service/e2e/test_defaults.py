"""The default speech models, with tiny ones under their ids in a hub cache that is offline."""

import json
import shutil

import numpy as np
import pytest
from typer.testing import CliRunner

from antiphon.cli.main import app
from antiphon.clips import QUESTION
from antiphon.evaluation.weight_search import WeightSearchResult
from antiphon_client import ApiError, Client
from antiphon_client.types.live import Completed, Updated
from antiphon_client.types.service import ModelWeights
from antiphon_kernels import NGramLM
from tests.compat.snapshots import RELEASES
from tests.service.running import Server, wait_for
from tests.service.speech.tiny import save_transducer, save_wav2vec2

PARAKEET, WAV2VEC2 = "nvidia/parakeet-tdt-0.6b-v3", "facebook/wav2vec2-base-960h"
TEXT = b"A bad cab had a bead. He fed a deaf hedge."


def cached(hub, model, save):
    repository, revision = hub / f"models--{model.replace('/', '--')}", "0" * 40
    (folder := repository / "snapshots" / revision).mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(revision)
    save(folder)
    return folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With the data folder of the first release, whose token LM is over wav2vec2's letters."""
    folder = tmp_path_factory.mktemp("defaults")
    card = cached(folder / "hub", PARAKEET, save_transducer) / "README.md"
    card.write_text("---\nlanguage: [de, fr]\n---\n")
    cached(folder / "hub", WAV2VEC2, save_wav2vec2)
    shutil.copytree(RELEASES[0] / "data", folder / "data")
    return folder


@pytest.fixture(scope="module")
def server(folder):
    variables = {"HF_HUB_CACHE": str(folder / "hub"), "HF_HUB_OFFLINE": "1"}
    variables["ANTIPHON_CACHE_DIR"] = str(folder / "cache")
    with Server("", "--chat-model", "none", folder=folder, env=variables) as server:
        yield server
        assert "Traceback" not in server.log


@pytest.fixture(scope="module")
def client(server):
    with Client(server.url, retries=0) as client:
        yield client


@pytest.fixture
def commands(folder, monkeypatch):
    """Runs a command in this process, with the same models."""
    monkeypatch.chdir(folder)
    monkeypatch.setenv("ANTIPHON_CACHE_DIR", str(folder / "cache"))
    monkeypatch.setenv("ANTIPHON_DATA_DIR", str(folder / "data"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(folder / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    (folder / "text.txt").write_bytes(TEXT)
    clip = {"audio_filepath": str(QUESTION.path), "text": "a cab", "duration": 0.6}
    (folder / "clips.jsonl").write_text(json.dumps(clip))
    return lambda line: CliRunner().invoke(app, line.split(), catch_exceptions=False).stdout


def listed(client, name):
    return next(model for model in client.models() if model.id == name)


def test_the_first_default_answers_and_the_second_is_known_without_being_loaded(server, client):
    assert client.transcribe(QUESTION.path, model="whisper-1", n_best=2).model == PARAKEET
    assert client.transcribe(QUESTION.path, lm="tides", language="de").model == PARAKEET
    fields = {"response_format": "srt"}
    files = {"file": QUESTION.path.read_bytes()}
    response = server.http.post("/v1/audio/transcriptions", files=files, data=fields)
    assert response.headers["Antiphon-Model"] == PARAKEET

    wait_for(lambda: listed(client, WAV2VEC2).languages == ["en"])
    with pytest.raises(ApiError, match="does not know the language 'ja'"):
        client.transcribe(QUESTION.path, language="ja")
    first, second = listed(client, PARAKEET), listed(client, WAV2VEC2)
    assert (first.state, first.default_lm) == ("loaded", "none")
    assert (second.state, second.default_lm) == ("unloaded", "en-us")


def test_a_live_stream_moves_to_the_model_that_its_token_lm_fits(client):
    noise = np.random.default_rng(0).integers(-9000, 9000, 8000, np.int16).tobytes()
    with client.live([noise], sample_rate=16_000, lm="letters.v2", turn_detection=None) as live:
        models = [event.model for event in live if isinstance(event, Updated | Completed)]
    assert len(models) >= 2
    assert set(models) == {WAV2VEC2}


def test_a_file_goes_to_the_first_model_that_fits_its_lm_and_knows_its_language(client):
    assert client.transcribe(QUESTION.path, lm="letters.v2").model == WAV2VEC2
    assert client.transcribe(QUESTION.path, language="en").model == WAV2VEC2
    with pytest.raises(ApiError, match="cannot be used"):
        client.transcribe(QUESTION.path, lm="letters.v2", model=PARAKEET)


def test_an_upload_is_checked_on_the_model_that_it_fits(client):
    (letters,) = RELEASES[0].glob("data/lms/files/letters.*")
    assert client.put_lm("letters", letters).unit == "token"
    client.put_lm("pieces", TEXT, unit="token")
    assert client.transcribe(QUESTION.path, lm="pieces").model == PARAKEET


def test_the_lm_commands_choose_their_model_as_a_request_does(client, commands):
    commands("lm build text.txt --unit token -o pieces.arpa")
    commands(f"lm build text.txt --unit token --model {WAV2VEC2} -o letters.arpa")
    for name, mark in (("pieces", "▁a"), ("letters", "|")):
        commands(f"lm compile {name}.arpa -o {name}.alm")
        assert mark in NGramLM.load(f"{name}.alm").words


def test_tuning_stores_weights_for_the_transducer_and_keeps_the_released_ones(
    server, client, commands, monkeypatch
):
    monkeypatch.setattr(WeightSearchResult, "is_better", True)  # which one clip may not show
    tune = f"lm tune clips.jsonl --lm tides --beam-size 2 --save --json --url {server.url}"
    best = json.loads(commands(tune))
    tides = next(lm for lm in client.lms() if lm.name == "tides")
    assert (tides.weight, tides.word_bonus) == (0.75, -0.5)
    assert best["model"] == PARAKEET
    assert best["before"]["weight"] < 0.75
    assert tides.model_weights == {
        PARAKEET: ModelWeights(weight=best["weight"], word_bonus=best["word_bonus"])
    }
