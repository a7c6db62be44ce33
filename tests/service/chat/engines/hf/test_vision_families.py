"""Current image-text families, whose processors in transformers ask for torchvision."""

import json
import shutil

import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download
from transformers import AutoConfig, AutoModelForImageTextToText

from antiphon.chat.engines.hf.vision.image_processor import (
    load_without_videos,
    open_image_processor,
)
from tests.service.chat.engines.hf.driving import request, serving
from tests.service.chat.engines.hf.test_vision import BLUE, RED, own_answer, showing
from tests.service.chat.models import generate
from tests.service.chat.vision_models import FAMILIES, save_tiny_family, save_tiny_llava


@pytest.mark.parametrize(
    "family",
    [
        name if name == "qwen2_5_vl" else pytest.param(name, marks=pytest.mark.slow)
        for name in FAMILIES
    ],
)
def test_a_family_answers_text_and_images_as_transformers_does(tmp_path, family):
    model, ids = save_tiny_family(tmp_path, family)
    processor = open_image_processor(str(tmp_path))._processor
    with serving(str(tmp_path)) as served:
        *answers, plain = served.together(
            [*(showing(ids, [i]) for i in (RED, BLUE)), request([9, 70])]
        )
    assert plain.tokens == generate(model, [9, 70], 6)
    for answer, image in zip(answers, (RED, BLUE), strict=True):
        text = processor.tokenizer.decode(ids)
        inputs = processor(
            text=[text], images=[[image]], add_special_tokens=False, return_tensors="pt"
        )
        if family == "mistral3":  # that processor takes only images
            inputs["input_ids"] = torch.tensor([[ids[0], *inputs["input_ids"][0], *ids[2:]]])
        expected = model.generate(**inputs, max_new_tokens=8, do_sample=False)
        assert answer.tokens == expected[0, -8:].tolist()
    assert answers[0].tokens != answers[1].tokens


@pytest.mark.parametrize("activation", ["silu", "gelu"], ids=["decoder", "generate"])
@pytest.mark.parametrize("processor", [None, "Lfm2VlImageProcessor"])
def test_a_model_whose_processor_cannot_be_had_still_answers_text(
    tmp_path, caplog, activation, processor
):
    if processor and transformers.utils.is_torchvision_available():
        pytest.skip("relies on there being no torchvision")
    folder = save_tiny_llava(tmp_path, hidden_act=activation)
    (tmp_path / "processor_config.json").unlink()
    if processor:
        settings = {"image_processor_type": processor, "processor_class": "Lfm2VlProcessor"}
        (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    with serving(folder) as served:
        assert served.engine.capabilities.image_token is None
        assert len(served.together([request([9, 70])])[0].tokens) == 6
    assert ("torchvision" if processor else "no preprocessor_config") in caplog.text.lower()


@pytest.mark.slow
def test_smolvlm2_with_its_own_files_gives_transformers_tokens(tmp_path, monkeypatch):
    name = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
    for part in ("tokenizer", "tokenizer_config", "preprocessor_config", "processor_config"):
        shutil.copy(hf_hub_download(name, f"{part}.json"), tmp_path)
    config = AutoConfig.from_pretrained(name, dtype="float32")
    config.text_config.update({"num_hidden_layers": 1, "intermediate_size": 32})
    config.vision_config.update(
        {"num_hidden_layers": 1, "hidden_size": 24, "intermediate_size": 32}
    )
    torch.manual_seed(0)
    model = AutoModelForImageTextToText.from_config(config, dtype=torch.float32).eval()
    model.save_pretrained(tmp_path)
    image, text = BLUE, "<|im_start|>User:<image>What is it?<end_of_utterance>\nAssistant:"
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    with serving(str(tmp_path)) as served:
        (answer,) = served.together([showing(tokenizer.encode(text), [image])])

    # Its own processor, with a stand-in for the package that only videos need.
    monkeypatch.setattr("transformers.models.smolvlm.processing_smolvlm.num2words", str)
    own = load_without_videos(transformers.SmolVLMProcessor, tmp_path)
    assert answer.tokens == own_answer(model, own, text, [image], 8)[0]
    assert open_image_processor(str(tmp_path))([image])[0] == own([image], "<image>").input_ids[0]
