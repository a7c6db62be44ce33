"""The default settings on Parakeet TDT v3. The first run computes the encoder's output."""

import numpy as np
import pytest
from transformers import AutoFeatureExtractor, ParakeetForTDT

from antiphon.evaluation.manifest import read_manifest
from antiphon_kernels import TransducerDecoder
from antiphon_kernels.lm import build_lm
from benchmarks import transcript_scores as scores
from benchmarks.encodings import (
    DEFAULT_MODEL,
    SAMPLE_RATE,
    cpu_encoder,
    load_encodings,
    load_transducer,
)
from benchmarks.logits import pad
from benchmarks.transducer import never_said
from tests.kernels.transducer.speaking import transformers_tokens

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def model():
    yield load_transducer()
    cpu_encoder.cache_clear()


@pytest.fixture(scope="module")
def earnings(test_data):
    folder = test_data / "speech" / "earnings"
    return read_manifest(folder / "manifest.jsonl", keywords_file=folder / "terms.txt")


def transcribe(decoder, clips, keywords=None):
    results = decoder.decode(*pad(load_encodings(clips)), keywords=keywords)
    return [result.text for result in results]


def wer(clips, texts):
    return scores.word_error_rate([clip.text for clip in clips], texts)


def test_greedy_search_gives_the_tokens_of_transformers(model, earnings, test_data):
    theirs = ParakeetForTDT.from_pretrained(DEFAULT_MODEL).eval()
    extractor = AutoFeatureExtractor.from_pretrained(DEFAULT_MODEL)
    clips = earnings[:6] + read_manifest(test_data / "speech" / "fleurs" / "manifest.jsonl")[1::12]
    outputs = [transformers_tokens(theirs, extractor, clip.samples(SAMPLE_RATE)) for clip in clips]
    expected, frames = zip(*outputs, strict=True)
    decoder = TransducerDecoder(*model)
    assert tuple(result.tokens for result in decoder.decode(*pad(frames))) == expected
    assert decoder.host_backend == "cpu"


def test_terms_and_lms_help_and_words_that_are_never_said_do_no_harm(model, earnings, test_data):
    decoder, terms = TransducerDecoder(*model), [clip.keywords for clip in earnings]
    references = [clip.text for clip in earnings]
    plain = wer(earnings, transcribe(decoder, earnings))
    counts = scores.count_keywords(references, transcribe(decoder, earnings, terms), terms)
    assert counts.found >= 22 and counts.false <= 3
    assert wer(earnings, transcribe(decoder, earnings, never_said(references))) <= plain + 0.2
    for unit in ("word", "token"):
        lm = build_lm(test_data / "earnings-text.txt", vocab=model[0], unit=unit)
        assert wer(earnings, transcribe(TransducerDecoder(*model, lm), earnings)) < plain


def test_lists_find_rare_words(model, test_data):
    folder = test_data / "speech" / "librispeech"
    clips = read_manifest(folder / "manifest.jsonl", keywords_file=folder / "keywords.jsonl")[::2]
    texts = transcribe(TransducerDecoder(*model), clips, [clip.keywords for clip in clips])
    assert wer(clips, texts) <= 2.7
    assert scores.score_keywords(clips, texts, folder / "keywords.jsonl").found >= 180


@pytest.mark.parametrize("weight", [1, 5, 1000])
def test_no_keyword_is_written_for_silence_noise_or_hum(model, weight):
    times = np.arange(8 * SAMPLE_RATE) / SAMPLE_RATE
    noise = np.random.default_rng(0).normal(0, 0.02, len(times))
    sounds = [0 * times, noise, 0.1 * np.sin(2 * np.pi * 60 * times) + noise / 200]
    frames = cpu_encoder().encode([sound.astype(np.float32) for sound in sounds])
    keywords = dict.fromkeys(["Google", "Oliver", "Stefan"], weight)
    results = TransducerDecoder(*model).decode(*pad(frames), keywords=keywords)
    assert [result.text for result in results] == ["", "", ""]
