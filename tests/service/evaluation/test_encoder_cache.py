"""What `lm tune` decodes."""

import json
from dataclasses import replace

import pytest

from antiphon.evaluation import encoder_cache
from antiphon.speech.recognizer import DecodeConfig
from antiphon.speech.types import DecodeOptions, SpeechSpec
from antiphon_kernels.disk_cache import FOLDER_BYTES
from tests.service.speech.harness import speller_model, spoken, transcribed, words_of


@pytest.fixture
def encoder(tmp_path, monkeypatch):
    monkeypatch.setenv("ANTIPHON_CACHE_DIR", str(tmp_path))
    (tmp_path / "model").mkdir()
    (tmp_path / "model/config.json").write_text(json.dumps({}))
    return lambda model: encoder_cache.CachingEncoder(model, SpeechSpec(str(tmp_path / "model")))


def test_a_long_clip_has_the_services_windows_and_words(encoder):
    (model, speller), audio = speller_model(), spoken("THE CAT SAT ON THE MAT " * 40)
    served = words_of(transcribed(model, audio))
    windows = sorted(seconds for batch in speller.batches for seconds in batch)
    speller.batches.clear()
    encoded = encoder(model).encode(audio)
    assert len(encoded) > 2
    assert sorted(seconds for batch in speller.batches for seconds in batch) == windows
    config = DecodeConfig(DecodeOptions(), model.make_decoder(None, DecodeOptions()), None, None)
    decode = model.window_decoder(0.0).decode
    words = [word for each in encoded for word in decode(*each, config).final]
    assert words == [replace(word, text=word.text.upper()) for word in served]


def test_a_damaged_encoding_is_made_again(encoder, tmp_path):
    model, audio = speller_model()[0], spoken("THE CAT")
    [(_, first)] = encoder(model).encode(audio)
    [file] = tmp_path.glob("encodings/*")
    content = file.read_bytes()
    file.write_bytes(content[:1000] + b"torn" + content[1004:])
    [(_, again)] = encoder(model).encode(audio)
    assert (again == first).all()


def test_the_encodings_are_bounded_in_bytes(encoder, tmp_path, monkeypatch):
    monkeypatch.setitem(FOLDER_BYTES, "encodings", 20_000)
    monkeypatch.setattr(encoder_cache, "_ROOM_BYTES", 5_000)
    caching = encoder(speller_model()[0])
    for letter in "ABCDEFGHIJKL":
        caching.encode(spoken(f"THE {letter}AT"))
        assert 0 < sum(file.stat().st_size for file in tmp_path.glob("encodings/*")) <= 20_000
