"""The steps of docs/jargon.md, on a bundled clip."""

import json
import random

import pytest
from typer.testing import CliRunner

from antiphon.audio import read_audio
from antiphon.cli.main import app
from antiphon.clips import JARGON, JARGON_KEYWORDS
from antiphon.errors import InvalidRequest
from antiphon.evaluation.weight_search import WeightSearchResult
from antiphon_client import ApiError
from antiphon_client.types.live import Completed

CLIP = {"audio_filepath": str(JARGON.path), "text": JARGON.text, "keywords": JARGON_KEYWORDS}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("antiphon.evaluation.encoder_cache.cache_dir", lambda: tmp_path)
    (tmp_path / "antiphon.toml").write_text("[speech.english]\n")
    (tmp_path / "clips.jsonl").write_text(json.dumps(CLIP))
    (tmp_path / "notes.txt").write_text(f"{JARGON.text}\nAn echocardiogram needs no metoprolol.\n")
    return tmp_path


def run(command):
    return CliRunner().invoke(app, command.split(), catch_exceptions=False)


def facts(flags):
    return json.loads(run(f"eval clips.jsonl --json {flags}").stdout)


def test_eval_shows_what_keywords_mend(service):
    before = facts(f"--url {service.url} --keyword-weight 0")
    after = facts(f"--url {service.url} --keyword-weight 2")
    assert before["keywords_found"] < after["keywords_found"] <= after["keywords"] == 3
    assert after["wer"] < before["wer"]
    assert any("metoprolol" in entry["said"] for entry in before["keyword_confusions"])


def test_eval_goes_on_past_a_bad_clip_but_not_past_a_bad_lm(service, folder):
    rows = [{**CLIP, "audio_filepath": "notes.txt"}, {**CLIP, "offset": 0.1, "duration": 1}]
    (folder / "clips.jsonl").write_text("\n".join(map(json.dumps, rows)))
    result = run(f"eval clips.jsonl --url {service.url} -o heard.jsonl")
    assert result.exit_code == 1
    assert "Clips     1, with 14 words in 1 s" in result.stdout
    assert "notes.txt: the file is not audio" in result.stderr
    with pytest.raises(ApiError, match="no LM named 'absent'"):
        run(f"eval clips.jsonl --url {service.url} --lm absent -o heard.jsonl")
    assert "macist" in json.loads((folder / "heard.jsonl").read_text())["pred_text"]


def test_tuned_weights_become_the_uploaded_lms_defaults(service, client, monkeypatch):
    monkeypatch.setattr(WeightSearchResult, "is_better", True)  # which one clip may not show
    run("lm build notes.txt -o notes.alm")
    tune = f"lm tune clips.jsonl --lm notes.alm --save --url {service.url} --json"
    with pytest.raises(InvalidRequest, match="no uploaded copy"):
        run(tune)
    client.put_lm("tuned-notes", "notes.alm")
    best = json.loads(run(tune).stdout)
    measured = facts(f"--url {service.url} --lm tuned-notes")
    stored = client.delete_lm("tuned-notes")
    assert (stored.weight, stored.word_bonus) == (best["weight"], best["word_bonus"])
    # The service's reduced precision depends on its threads, which can change a word.
    assert measured["wer"] == pytest.approx(best["wer"], abs=101 / measured["words"])


@pytest.mark.slow
def test_eval_runs_the_model_itself_with_an_lm_built_on_en_us():
    run("lm build notes.txt --base en-us -o notes.alm")
    assert facts("--keyword-weight 0 --lm notes.alm")["wer"] < facts("--keyword-weight 0")["wer"]


def test_a_stored_list_of_20000_terms_gives_the_transcript_of_the_same_terms_inline(client):
    rng = random.Random(0)
    terms = {"".join(rng.choices("bcdfgklmnprstvz", k=9)): 1.0 for _ in range(19_998)}
    terms |= {"MetoproloL": 3.0, "echocardiogram": 3.0}
    assert len(client.put_keyword_list("clinic", terms).keyword_weights) == 20_000
    stored = client.transcribe(JARGON.path, keyword_list="clinic")
    assert "MetoproloL" in stored.text
    assert stored == client.transcribe(JARGON.path, keyword_weights=terms)
    client.put_keyword_list("clinic", {"METOPROLOL": 3})
    assert "METOPROLOL" in client.transcribe(JARGON.path, keyword_list="clinic").text
    audio = (read_audio(JARGON.path, 24_000) * 32767).astype("<i2").tobytes()
    with client.live([audio], keyword_list="clinic", turn_detection=None) as live:
        [final] = [event for event in live if isinstance(event, Completed)]
    assert "METOPROLOL" in final.transcript


def test_eval_compares_with_other_flags_or_with_an_earlier_run(service):
    def evaluated(*flags):
        arguments = ["eval", "clips.jsonl", "--url", service.url, "--json", *flags]
        return json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)

    evaluated("--keyword-weight", "0", "-o", "plain.jsonl")
    by_flag, by_file = (
        evaluated("--keyword-weight", "3", "--baseline", baseline)["comparison"]
        for baseline in ("keyword-weight=0", "plain.jsonl")
    )
    assert by_flag == by_file
    assert by_flag["wer_change"] < 0
    assert by_flag["baseline"]["terms"][0]["misses"] == [str(JARGON.path)]
