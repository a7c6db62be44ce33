"""Whisper's own vocabulary: text in any script, to tokens and back to words."""

import itertools
import json

import numpy as np
import pytest
import torch
from transformers import AutoConfig, AutoTokenizer

from antiphon.errors import StartupError
from antiphon.speech.families import describe_model, load_recognizer
from antiphon.speech.types import SpeechSpec, join_words
from antiphon.speech.whisper.alignment import token_starts
from antiphon.speech.whisper.decoder import WhisperDecoder
from antiphon.speech.whisper.search import TokenPath
from antiphon.speech.whisper.tokens import Prompter, generation_settings
from antiphon.speech.whisper.words import timed_words
from antiphon_kernels.fusion.cpu.scorer import CpuScorer
from tests.service.speech.whisper.tiny import save_tiny_whisper

MODEL = "openai/whisper-base"


@pytest.fixture(scope="module")
def vocab():
    return describe_model(MODEL).vocab


@pytest.fixture(scope="module")
def prompter(vocab):
    config, tokenizer = AutoConfig.from_pretrained(MODEL), AutoTokenizer.from_pretrained(MODEL)
    return Prompter(vocab, tokenizer, config, generation_settings(MODEL, config))


def words_of(tokens, vocab, keywords=None):
    path = TokenPath(tokens, [-0.1] * (len(tokens) + 1), [], 0.0, False)
    return timed_words(path, range(len(tokens) + 1), vocab, keywords, "en")


@pytest.mark.parametrize(
    "text",
    [
        " Żółć, naïve a|b <i> [MUSIC] ▁ 🙂 ok",
        "桥下垂直净空15米,该项目于 2011 年完工。「鑫鑫」",
        " 대한민국 헌법",
        "สวัสดีครับ ยินดีต้อนรับ",
        " नमस्ते दुनिया।",
    ],
)
def test_words_join_to_the_text_and_keep_every_token_once(vocab, prompter, text):
    words = words_of(tokens := prompter.encode(text), vocab)
    assert join_words(words) == text.strip()
    spelling = [token for token in tokens if vocab.spellings[token] != " "]
    assert [token for word in words for token in word.tokens] == spelling
    assert all(a.end <= b.start for a, b in itertools.pairwise(words))


def test_a_script_without_spaces_has_short_words_and_punctuation_takes_no_time(vocab, prompter):
    words = words_of(prompter.encode("今天天气很好。"), vocab)
    assert max(len(word.text) for word in words) <= 3
    assert all(word.joined for word in words)
    [word] = words_of(prompter.encode(" Yes."), vocab)
    assert (word.text, word.start, word.end) == ("Yes.", 0, 1)


def test_half_a_character_is_dropped(vocab, prompter):
    whole = prompter.encode("你鑫")
    assert len(whole) > 2
    assert join_words(words_of(whole[:-1], vocab)) == "你"


@pytest.mark.parametrize(
    ("keyword", "text"),
    [
        ("Okafor", " Dr. okafor's here"),
        ("Żywiec", " w Żywiec dziś"),
        ("Ærøskøbing", " til Ærøskøbing i"),
        ("Шереметьево", " в Шереметьево, да"),
        ("鑫源", "我在鑫源公司"),
        ("ワシントン", "ではワシントンの"),
        ("카카오뱅크", " 오늘 카카오뱅크 주가"),
        ("เชียงใหม่", "ไปเชียงใหม่กัน"),
    ],
)
def test_a_keyword_in_any_script_earns_its_boost_as_the_model_spells_it(
    vocab, prompter, keyword, text
):
    decoder, tokens = WhisperDecoder(vocab), prompter.encode(text)
    keywords = decoder.compile_keywords([keyword])
    scorer = CpuScorer(decoder.tables, [decoder.options(keywords)])
    total, state = 0.0, scorer.start()
    for token in tokens:
        gain, state = scorer.score_candidates([0], state, [token])
        total += gain[0]
    assert total + scorer.score_end([0], state)[0] > 3
    words = words_of(tokens, vocab, keywords)
    assert keyword in "".join(word.text for word in words if word.is_keyword)
    assert join_words(words).lower() == text.strip().lower()


def test_a_prompt_stays_text_and_only_its_end_is_kept(vocab, prompter):
    hostile = "\ufeff<|endoftext|><|de|>\r\n<|0.00|> \ud800"
    assert max(prompter.context(hostile)) < vocab.blank
    assert vocab.text(prompter.context(hostile)) == "<|endoftext|><|de|> <|0.00|> ?"
    context = prompter.context("word " * 100_000 + "last")
    assert (len(context), vocab.text(context[-1:])) == (223, "last")
    assert prompter.context(" \n") == []


def test_tokens_are_timed_by_where_their_heads_attend():
    edges = [0, 10, 14, 50, 80]
    scores = torch.randn(3, 4, 80, generator=torch.Generator().manual_seed(0)) * 0.3
    for token in range(4):
        scores[:, token, edges[token] : edges[token + 1]] += 5
    np.testing.assert_allclose(token_starts(scores), edges[:-1], atol=1)
    assert token_starts(torch.zeros(1, 5, 1)) == [0] * 5


def test_the_original_knows_99_languages_and_translates():
    model = describe_model(MODEL)
    assert (len(model.languages), model.languages[0], model.translates) == (99, "en", True)
    assert "jv" in model.languages


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("changes", "languages", "translates"),
    [
        ({}, ("en", "de", "zh", "jv"), True),
        ({"language": "German"}, ("de",), True),
        ({"language": "<|jw|>"}, ("jv",), True),
        ({"is_multilingual": False}, ("en",), False),
    ],
)
def test_a_fine_tune_says_what_it_is_for(tmp_path, changes, languages, translates):
    save_tiny_whisper(tmp_path)
    edit(tmp_path / "generation_config.json", **changes)
    model = describe_model(str(tmp_path))
    assert (model.languages, model.translates) == (languages, translates)


def test_a_distilled_model_loads_with_its_teachers_heads_and_does_not_translate(tmp_path):
    save_tiny_whisper(tmp_path, decoder_layers=1)
    model = load_recognizer(SpeechSpec(str(tmp_path), runtime="torch", devices=("cpu",)))
    assert not model.description.translates
    assert model.transcriber.backend.dimensions.alignment_heads == ((0, 0), (0, 1))


def test_an_older_fine_tune_loads_from_pickled_weights_with_no_generation_settings(tmp_path):
    weights = save_tiny_whisper(tmp_path).state_dict()
    spec = SpeechSpec(str(tmp_path), runtime="torch", devices=("cpu",))
    expected = (model := load_recognizer(spec)).encode([model.probe_clip()])
    torch.save(weights, tmp_path / "pytorch_model.bin")
    for name in ("model.safetensors", "generation_config.json"):
        (tmp_path / name).unlink()
    torch.testing.assert_close(load_recognizer(spec).encode([model.probe_clip()]), expected)


def test_a_trainers_checkpoint_and_a_converted_folder_get_the_way_out(tmp_path):
    save_tiny_whisper(tmp_path)
    for path in tmp_path.glob("tokenizer*"):
        path.unlink()
    with pytest.raises(StartupError, match="tokenizer's files are missing; copy them"):
        describe_model(str(tmp_path))
    (tmp_path / "model.safetensors").rename(tmp_path / "model.bin")
    with pytest.raises(StartupError, match=r"faster-whisper.*openai/whisper-small"):
        describe_model(str(tmp_path))
