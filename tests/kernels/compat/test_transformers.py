"""The decoder inside `Wav2Vec2ProcessorWithLM`, which imports pyctcdecode for itself."""

import json
import sys
from multiprocessing.pool import ThreadPool
from types import SimpleNamespace

import numpy as np
import pytest
from transformers import Wav2Vec2CTCTokenizer, Wav2Vec2FeatureExtractor, Wav2Vec2ProcessorWithLM

from antiphon_kernels.compat import BeamSearchDecoderCTC, build_ctcdecoder
from tests.kernels.compat.cases import LABELS, lm_score, say


@pytest.fixture
def parts(arpa, tmp_path):
    vocab = tmp_path / "vocab.json"
    vocab.write_text(json.dumps({label: index for index, label in enumerate(LABELS)}))
    tokenizer = Wav2Vec2CTCTokenizer(str(vocab), eos_token="<s>")
    return Wav2Vec2FeatureExtractor(), tokenizer, build_ctcdecoder(LABELS, arpa)


def test_decode_gives_n_best_texts_scores_and_offsets(parts):
    processor = Wav2Vec2ProcessorWithLM(*parts)
    found = processor.decode(
        say("the (c/h)at"), n_best=2, output_word_offsets=True, alpha=0.1, hotwords=["cat"]
    )
    assert found.text == ["the cat"]
    found = processor.decode(say("the (c/h)at"), n_best=2, output_word_offsets=True)
    assert found.text == ["the cat", "the hat"]
    assert found.word_offsets[1][1] == {"word": "hat", "start_offset": 8, "end_offset": 13}
    fused = np.subtract(found.lm_score, found.logit_score)
    assert fused == pytest.approx([lm_score(text, alpha=0.1) for text in found.text], abs=1e-3)


def test_batch_decode_leaves_out_padding(parts):
    processor = Wav2Vec2ProcessorWithLM(*parts)
    logits = np.stack([say("the cat"), say("a hat a")])
    logits[1, 10:] = -100.0
    with ThreadPool(1) as pool:
        found = processor.batch_decode(logits, pool, output_word_offsets=True)
    assert found.text == ["the cat", "a hat"]
    assert found.word_offsets[1][-1] == {"word": "hat", "start_offset": 4, "end_offset": 9}


def test_a_parameter_set_on_the_processors_lm_is_used_and_saved(parts, tmp_path):
    processor, logits = Wav2Vec2ProcessorWithLM(*parts), say("cat")
    before = processor.decode(logits).lm_score
    processor.language_model.beta += 2.0
    assert processor.decode(logits).lm_score == pytest.approx(before + 2.0)
    processor.save_pretrained(tmp_path / "saved")
    loaded = BeamSearchDecoderCTC.load_from_dir(tmp_path / "saved")
    assert loaded.decode_beams(logits)[0][-1] == pytest.approx(before + 2.0)


def test_it_passes_for_the_class_of_an_installed_pyctcdecode(parts, monkeypatch):
    installed = SimpleNamespace(BeamSearchDecoderCTC=type("BeamSearchDecoderCTC", (), {}))
    monkeypatch.setitem(sys.modules, "pyctcdecode", installed)
    assert Wav2Vec2ProcessorWithLM(*parts).decode(say("cat")).text == "cat"
    assert isinstance(parts[2], BeamSearchDecoderCTC)
