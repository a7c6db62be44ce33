import json
import shutil
import tomllib
from pathlib import Path

import pytest
from typer.testing import CliRunner

from antiphon.cli.lm.commands import app
from antiphon.clips import QUESTION, WALK
from antiphon.errors import AntiphonError
from antiphon.evaluation.weight_search import search_weights
from antiphon.speech.ctc.recognizer import CtcRecognizer
from antiphon.stored_lms.store import LmRecord, LmStore
from antiphon.system.digests import file_digest
from antiphon_kernels import LmError, NGramLM
from tests.kernels.lm.kenlm_files import binary
from tests.service.speech.tiny import save_wav2vec2


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_wav2vec2(tmp_path_factory.mktemp("model"))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, model):
    """A working folder whose configuration names a tiny speech model."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ANTIPHON_CACHE_DIR", str(tmp_path / "cache"))
    config = f'data_dir = "data"\n[speech.tiny]\nmodel = "{model}"\nruntime = "torch"\n'
    (tmp_path / "antiphon.toml").write_text(config)
    (tmp_path / "text.txt").write_text("Zoë has 2 cats. The cats sleep.\n")
    rows = [{"audio_filepath": str(clip.path), "text": clip.text} for clip in (QUESTION, WALK)]
    (tmp_path / "clips.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return tmp_path


def run(command):
    result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_build_spells_for_the_configured_model_or_for_none():
    assert "word 3-gram" in run("build text.txt --order 3 -o words.arpa.gz")
    assert NGramLM.load("words.arpa.gz").words[3:6] == ("ZOE", "HAS", "TWO")
    run("build text.txt --model none -o any.alm")
    assert NGramLM.load("any.alm").words[3:6] == ("zoë", "has", "2")


def test_a_token_lm_is_built_compiled_and_scored():
    run("build text.txt --unit token --prune 0,0,0 -o letters.arpa")
    assert "token 10-gram" in run("compile letters.arpa -o letters.alm")
    scores = [json.loads(run(f"score letters.{end} text.txt --json")) for end in ("arpa", "alm")]
    assert scores[0] == scores[1]
    assert scores[0]["length"] == len("ZOE HAS TWO CATS" + "THE CATS SLEEP")


def test_kenlm_binaries_are_scored_in_a_file_or_a_folder_and_only_a_trie_converts(folder):
    (folder / "w2v2/language_model").mkdir(parents=True)
    shutil.copy(binary("probing"), folder / "w2v2/language_model")
    assert "word 4-gram" in run(f"compile {binary('trie')} -o trie.arpa")
    scores = [json.loads(run(f"score {lm} text.txt --json")) for lm in ("trie.arpa", "w2v2")]
    assert scores[1]["perplexity"] == pytest.approx(scores[0]["perplexity"], rel=1e-5)
    with pytest.raises(LmError, match=r"probing\.bin: .* cannot be converted"):
        run("compile w2v2 -o probing.alm")


def test_score_lists_unknown_words(folder):
    run("build text.txt -o words.alm")
    (folder / "other.txt").write_text("The dogs sleep. Dogs!")
    report = run("score words.alm other.txt")
    assert "Unknown words  2 (50.00%)" in report
    assert "DOGS (2)" in report


def test_tune_runs_the_model_once_and_prints_a_table_for_the_file(folder, monkeypatch):
    run("build text.txt -o words.alm")
    (folder / "clips.jsonl").write_text((folder / "clips.jsonl").read_text().split("\n")[0])
    report = run("tune clips.jsonl --lm words.alm --beam-size 4")
    monkeypatch.delattr(CtcRecognizer, "encode")
    best = json.loads(run("tune clips.jsonl --lm words.alm --beam-size 4 --json"))
    assert best["wer"] == min(tried["wer"] for tried in best["tried"])
    table = tomllib.loads(report[report.index("[lms.") :])["lms"]["words"]
    weights = {key: best[key] for key in ("weight", "word_bonus")}
    assert table == {"path": str(folder / "words.alm"), **weights}


def upload(store, text):
    Path("upload.txt").write_text(text)
    run("build upload.txt --model none -o upload.alm")
    record = LmRecord(sha256=file_digest(Path("upload.alm")), unit="word", order=4, ngrams=9)
    store.put("mine", record, Path("upload.alm"))
    return record


@pytest.fixture
def store(folder):
    upload(store := LmStore(folder / "data"), "The cats sleep.")
    return store


def one_best(weights):
    return [int(weights != (0.8, 1))] * 5


def by_chance(weights):
    """Each of five weights helps one clip, and so none that was held out."""
    return [int(weights.weight != lucky) for lucky in (0.1, 0.2, 0.3, 0.4, 0.8)]


@pytest.fixture
def tune(monkeypatch):
    """`tune --save`, where a function gives five clips' errors in place of the decoder."""

    def tune(errors_at=one_best, meanwhile=lambda: None):
        def search(_, start, usual_weight):
            meanwhile()
            return search_weights(errors_at, start._replace(weight=0.5), 0.5)

        monkeypatch.setattr("antiphon.evaluation.weight_search.search_weights", search)
        return run("tune clips.jsonl --lm mine --beam-size 4 --save")

    return tune


def test_tune_saves_into_the_data_folder(store, tune, model):
    assert "Stored as the defaults of mine" in tune()
    record = store.records()["mine"]
    assert (record.weight, record.word_bonus, record.weights_model) == (0.8, 1, str(model))


@pytest.mark.parametrize("errors_at", [by_chance, lambda weights: [1] * 5])
def test_weights_that_are_no_better_are_not_saved(store, tune, errors_at):
    before = store.records()
    assert "no better than before: the LM keeps its old weights" in tune(errors_at)
    assert store.records() == before


def test_the_save_is_refused_if_the_lm_was_replaced_or_deleted_meanwhile(store, tune):
    uploads = []
    with pytest.raises(AntiphonError, match="replaced meanwhile"):
        tune(meanwhile=lambda: uploads.append(upload(store, "The dogs bark.")))
    assert store.records() == {"mine": uploads[0]}
    with pytest.raises(AntiphonError, match="deleted"):
        tune(meanwhile=lambda: store.delete("mine"))
    assert store.records() == {}


def test_a_damaged_stored_lm_says_to_upload_it_again(store):
    store.path("mine", store.record("mine").sha256).write_text("torn")
    with pytest.raises(AntiphonError, match="is damaged; upload it again"):
        run("score mine text.txt")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("build text.txt -o text.txt", "would be overwritten"),
        ("build text.txt -o absent/lm.arpa", "absent is not a writable folder"),
        ("build text.txt --prune x -o lm", "counts like 0,0,1"),
        ("build text.txt --base en_us -o lm", "neither a file nor the name of an LM.*en-us"),
        ("build text.txt --unit token --model none -o lm", "cannot be none"),
        ("tune clips.jsonl", "no LM to tune"),
        ("tune clips.jsonl --lm en-us --save", "--save is for an uploaded LM"),
    ],
)
def test_a_mistake_is_named_before_any_work(command, message):
    with pytest.raises(AntiphonError, match=message):
        run(command)
