"""Default weights belong to the pair of LM and speech model."""

import json
import shutil

import pytest

from antiphon.config import LmSpec, LmWeights, Settings
from antiphon.link.messages import ModelInfo
from antiphon.speech.types import DEFAULT_SPEECH_MODEL, SpeechSpec
from antiphon.stored_lms.store import LmRecord, LmStore
from antiphon.stored_lms.weights import configured_model_weights, weights_for
from tests.compat.snapshots import RELEASES

CTC = ModelInfo("english", "speech", "org/ctc", family="CTC")
WAV2VEC2 = ModelInfo("old", "speech", DEFAULT_SPEECH_MODEL, family="CTC")
TRANSDUCER = ModelInfo("best", "speech", "org/tdt", family="transducer")
RECORD = LmRecord(sha256="0" * 64, unit="word", order=3, ngrams=9, weight=0.6)


def taken(record):
    models, general = (WAV2VEC2, CTC, TRANSDUCER), record.general_weights
    return [weights_for(model, general, record.model_weights).weight for model in models]


def test_a_released_record_keeps_its_weights_for_ctc_when_a_transducer_gets_its_own(tmp_path):
    store = LmStore(shutil.copytree(RELEASES[0] / "data", tmp_path / "data"))
    file = tmp_path / "data/lms/tides.json"
    released, record = json.loads(file.read_text()), store.records()["tides"]
    assert taken(record) == [0.75, 0.75, None]

    tuned = record.with_weights({"weight": 0.2}, TRANSDUCER, is_named=True)
    store.update("tides", record.sha256, lambda _: tuned)
    assert taken(store.records()["tides"]) == [0.75, 0.75, 0.2]
    assert json.loads(file.read_text()).items() >= (released | {"version": 2}).items()


@pytest.mark.parametrize("is_named", [False, True])
def test_weights_set_for_one_ctc_model_do_not_reach_another(is_named):
    new = LmRecord(sha256="0" * 64, unit="word", order=3, ngrams=9)
    tuned = new.with_weights({"weight": 0.9}, WAV2VEC2, is_named=is_named)
    assert (tuned.weight, taken(tuned)) == (0.9, [0.9, None, None])
    both = tuned.with_weights({"weight": 0.2}, CTC, is_named=True)
    assert (both.weight, taken(both)) == (0.9, [0.9, 0.2, None])
    assert tuned.with_weights({"weight": None}, WAV2VEC2, is_named=is_named) == new


@pytest.mark.parametrize(
    ("model", "is_named", "reported", "expected"),
    [
        (None, False, 0.3, [0.3, 0.3, None]),
        (CTC, False, 0.3, [None, 0.3, None]),
        (CTC, True, 0.6, [0.6, 0.3, None]),
        (TRANSDUCER, False, 0.3, [0.6, None, 0.3]),
        (TRANSDUCER, True, 0.6, [0.6, 0.6, 0.3]),
    ],
)
def test_a_change_to_a_released_record_reaches_the_model_that_it_is_for(
    model, is_named, reported, expected
):
    changed = RECORD.with_weights({"weight": 0.3}, model, is_named=is_named)
    assert (changed.weight, taken(changed)) == (reported, expected)


def test_a_tables_weights_are_for_the_models_that_it_plainly_means():
    def by_model(**speech):
        lm = LmSpec("lm.arpa", 0.2, model_weights={"org/b": LmWeights(word_bonus=1)})
        return configured_model_weights("mine", Settings(speech=speech, lms={"mine": lm}))

    assert by_model(a=SpeechSpec("org/a"))["a"] == LmWeights(0.2)
    both = by_model(a=SpeechSpec("org/a"), b=SpeechSpec("org/b", lm="mine"))
    assert (both.get("a"), both["b"]) == (None, LmWeights(0.2, 1))
