"""Models loaded from their folders, as a worker loads them."""

import asyncio
import itertools
import json
import re
from dataclasses import replace

import numpy as np
import pytest
import tokenizers
import torch
import transformers
from safetensors.torch import save_file

from antiphon.errors import StartupError
from antiphon.speech import messages
from antiphon.speech.describe import describe
from antiphon.speech.families import describe_model
from antiphon.speech.service import open_service
from antiphon.speech.types import SpeechSpec
from tests.service.speech.harness import text_of, transcribe, words_of
from tests.service.speech.tiny import (
    CASED_PIECES,
    LETTERS,
    PIECES,
    save_parakeet,
    save_transducer,
    save_wav2vec2,
    tiny_transducer,
)

pytestmark = pytest.mark.usefixtures("empty_cache")


def served(spec, clips, device="cpu"):
    async def main():
        service = await open_service("tiny", replace(spec, devices=(device,)), None)
        try:
            return service, await asyncio.gather(*(transcribe(service, clip) for clip in clips))
        finally:
            await service.close()

    return asyncio.run(main())


def greedy_text(folder, clip):
    model = transformers.AutoModelForCTC.from_pretrained(folder)
    extractor = transformers.AutoFeatureExtractor.from_pretrained(folder)
    with torch.inference_mode():
        labels = model(**extractor(clip, sampling_rate=16_000, return_tensors="pt")).logits[0]
    return describe_model(folder).vocab.text(
        [k for k, _ in itertools.groupby(labels.argmax(1).tolist())]
    )


@pytest.mark.parametrize(
    ("save", "tokens", "blank", "frame_seconds", "path"),
    [
        (save_wav2vec2, LETTERS, 0, 0.02, "onnx-fp32"),
        (save_parakeet, PIECES, len(PIECES) - 1, 0.08, "onnx-fp32"),
        (lambda folder: save_wav2vec2(folder, "WavLM"), LETTERS, 0, 0.02, "torch-fp32"),
    ],
    ids=["wav2vec2", "parakeet", "wavlm"],
)
def test_a_model_is_served_as_its_own_files_describe_it(
    tmp_path, noises, save, tokens, blank, frame_seconds, path
):
    folder = save(tmp_path)
    clips = [noises[0][:48_200], noises[0][2000:49_700], noises[3][:31_000]]
    service, results = served(SpeechSpec(folder, runtime="onnx", vad_filter=False), clips)
    info, [rank] = service.info, service.ranks()
    assert (info.tokens, info.blank, info.sample_rate) == (tuple(tokens), blank, 16_000)
    assert (info.default_lm, info.languages) == ("none", ())
    assert (rank.device, rank.paths) == ("cpu", {"acoustic": path, "decoder": "cpu"})
    assert bool(rank.notes) == (path == "torch-fp32")
    for clip, events in zip(clips, results, strict=True):
        assert text_of(events).lower() == greedy_text(folder, clip).lower() != ""
        assert isinstance(events[-1], messages.FileSummary)
        for word in words_of(events):
            assert word.start / frame_seconds == pytest.approx(round(word.start / frame_seconds))
            assert word.start < word.end <= len(clip) / 16_000
            assert 0 < word.confidence <= 1


@pytest.mark.parametrize("kind", ["TDT", "RNNT"])
def test_a_transducer_is_served_with_the_tokens_that_transformers_gives(tmp_path, noises, kind):
    loudness = np.random.default_rng(0).uniform(0.05, 1, 200).astype(np.float32).repeat(400) ** 2
    folder = save_transducer(tmp_path, kind)
    clips = [noise * loudness[: len(noise)] for noise in (noises[0], noises[3])]
    service, results = served(
        SpeechSpec(folder, beam_size=1, runtime="torch", vad_filter=False), clips
    )
    assert (service.info.tokens, service.info.default_lm) == (tuple(CASED_PIECES), "none")
    model, extractor = tiny_transducer(kind)
    for clip, events in zip(clips, results, strict=True):
        inputs = extractor(clip, sampling_rate=16_000, return_tensors="pt")
        tokens = model.generate(**inputs, max_new_tokens=500).sequences[0].tolist()
        assert text_of(events) == describe_model(folder).vocab.text(tokens) != ""


@pytest.mark.parametrize(
    ("card", "languages"),
    [
        ("---\nlanguage: de\n---\n# Model", ("de",)),
        ("\ufeff---\r\nlanguage:\r\n- no\r\n- sv-SE\r\n- SV\r\n---\r\n", ("no", "sv")),
        ("---\nlanguage: [en, multilingual]\n---\n", ()),
        ("---\nlanguage: [\n---\n", ()),
        ("No header.", ()),
    ],
)
def test_languages_come_from_the_models_card(tmp_path, card, languages):
    (tmp_path / "README.md").write_bytes(card.encode())
    assert describe_model(save_wav2vec2(tmp_path)).languages == languages


def test_the_vocabulary_needs_no_weights_and_has_a_token_for_every_output(tmp_path):
    folder = save_wav2vec2(tmp_path)
    (tmp_path / "model.safetensors").unlink()
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"vocab_size": 34}))
    assert describe_model(folder).vocab.spellings[-3:] == ("Z", "", "")


def test_byte_level_tokens_are_read_as_text_and_a_named_blank_beats_the_padding_token(tmp_path):
    tokens = ["<s>", "<pad>", "Ġthe", "Ã©", "Ġ"]
    backend = tokenizers.Tokenizer(tokenizers.models.BPE({t: i for i, t in enumerate(tokens)}, []))
    backend.decoder = tokenizers.decoders.ByteLevel()
    transformers.ParakeetTokenizer(tokenizer_object=backend).save_pretrained(tmp_path)
    config = transformers.ParakeetCTCConfig(vocab_size=5, pad_token_id=1, blank_token_id=0)
    config.save_pretrained(tmp_path)
    transformers.ParakeetFeatureExtractor().save_pretrained(tmp_path)
    vocab = describe_model(str(tmp_path)).vocab
    assert (vocab.spellings, vocab.blank) == (("", "", " the", "é", " "), 0)


@pytest.fixture(scope="module")
def mms(tmp_path_factory):
    """As facebook/mms-1b-all is laid out: English is built in, and the card lists all languages."""
    folder = tmp_path_factory.mktemp("mms")
    settings = {"adapter_attn_dim": 4, "do_stable_layer_norm": True, "feat_extract_norm": "layer"}
    save_wav2vec2(folder, **settings)
    letters = {"eng": LETTERS, "fra": [*LETTERS[:5], *"éèçaeiou"]}
    letters |= dict.fromkeys(["srp-script_latin", "srp-script_cyrillic"], LETTERS)
    vocabs = {name: {token: i for i, token in enumerate(each)} for name, each in letters.items()}
    (folder / "vocab.json").write_text(json.dumps(vocabs))
    tokenizer = transformers.Wav2Vec2CTCTokenizer(str(folder / "vocab.json"), target_lang="eng")
    tokenizer.save_pretrained(folder)
    config = transformers.AutoConfig.from_pretrained(folder, vocab_size=len(letters["fra"]))
    french = transformers.Wav2Vec2ForCTC(config)._get_adapters()
    weights = {name: torch.randn_like(weight) for name, weight in french.items()}
    save_file(weights, folder / "adapter.fra.safetensors")
    (folder / "README.md").write_text("---\nlanguage: [en, fr, sr]\n---\n")
    return str(folder)


def test_mms_knows_only_the_language_whose_adapter_it_loads(mms, noises):
    assert describe_model(mms).languages == ("en",)
    spec = SpeechSpec(mms, runtime="torch", vad_filter=False, target_language="fr")
    service, [events] = served(spec, noises[3:4])
    assert service.info == describe("tiny", replace(spec, target_language="fra"))
    assert service.info.languages == ("fr",)

    processor = transformers.Wav2Vec2Processor.from_pretrained(mms)
    processor.tokenizer.set_target_lang("fra")
    model = transformers.Wav2Vec2ForCTC.from_pretrained(mms)
    model.load_adapter("fra")
    logits = model(**processor(noises[3], sampling_rate=16_000, return_tensors="pt")).logits
    expected = re.sub("<.*?>", "", processor.decode(logits[0].argmax(-1)))
    assert text_of(events).lower().split() == expected.split() != []


@pytest.mark.parametrize(
    ("language", "cause"),
    [("frx", "Did you mean `fra`"), ("sr", "srp-script_cyrillic")],
)
def test_a_target_language_that_is_unknown_or_ambiguous_is_refused(mms, language, cause):
    with pytest.raises(StartupError, match=cause):
        describe_model(mms, target_language=language)


def test_target_language_is_refused_for_a_model_without_adapters(tmp_path):
    with pytest.raises(StartupError, match="target_language is for models with an adapter"):
        describe_model(save_wav2vec2(tmp_path), target_language="fr")


@pytest.mark.skipif(transformers.utils.is_torchaudio_available(), reason="relies on its absence")
def test_a_model_that_needs_another_package_names_it(tmp_path):
    save_parakeet(tmp_path)
    transformers.AutoConfig.for_model("granite_speech5_ctc").save_pretrained(tmp_path)
    extractor = {"feature_extractor_type": "GraniteSpeech5FeatureExtractor"}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(extractor))
    with pytest.raises(StartupError, match=r"pip install torchaudio$"):
        describe_model(str(tmp_path))


def without_head(folder):
    transformers.AutoModel.from_pretrained(folder).save_pretrained(folder)


@pytest.mark.parametrize(
    ("damage", "device", "cause"),
    [
        (lambda folder: folder.rename(folder.with_name("moved")), "cpu", "no such folder"),
        (lambda folder: (folder / "model.safetensors").write_text("cut"), "cpu", "header"),
        (lambda folder: transformers.GPT2Config().save_pretrained(folder), "cpu", "not a CTC"),
        (without_head, "cpu", "not fine-tuned for CTC"),
        (lambda folder: None, "cuda:99", "no device cuda:99"),
        (lambda folder: None, "gpu", "auto, cpu or cuda:N"),
    ],
)
def test_a_model_that_cannot_load_gives_one_clear_line(tmp_path, damage, device, cause):
    folder = save_wav2vec2(tmp_path / "model")
    damage(tmp_path / "model")
    with pytest.raises(StartupError, match=cause) as caught:
        served(SpeechSpec(folder), [], device)
    assert "\n" not in caught.value.message


def test_a_proxy_that_cannot_be_used_is_named_and_not_the_model(monkeypatch):
    def refuse(*_, **__):
        raise ImportError("Using SOCKS proxy, but the 'socksio' package is not installed.")

    monkeypatch.setattr("transformers.configuration_utils.cached_file", refuse)
    with pytest.raises(StartupError, match="'org/absent': Using SOCKS proxy"):
        describe_model("org/absent")
