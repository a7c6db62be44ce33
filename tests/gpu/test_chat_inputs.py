"""Images and schemas beside plain requests, under CUDA graphs."""

import json
from dataclasses import replace

import pytest
from transformers import AutoModelForImageTextToText, AutoProcessor

from antiphon.chat.types import Grammar
from tests.service.chat.engines.hf.driving import request, serving
from tests.service.chat.models import byte_tokenizer, save_tiny_llama
from tests.service.chat.vision_models import drawing, picture, save_tiny_llava

pytestmark = pytest.mark.gpu

GPU = {"devices": ("cuda:0",), "max_batch_size": 4, "dtype": "float32", "kv_cache_bytes": 1 << 26}


def test_llava_gives_transformers_tokens_for_each_image(tmp_path):
    pytest.importorskip("cachetools")
    folder = save_tiny_llava(tmp_path, eos_token_id=None)
    model = AutoModelForImageTextToText.from_pretrained(folder).eval()
    processor = AutoProcessor.from_pretrained(folder)
    images, text = [drawing("red"), drawing("blue", "square")], "<image> Is?"
    ids = processor.tokenizer.encode(text)
    with serving(folder, **GPU) as served:
        assert served.path == "triton+graph"
        answers = served.together([replace(request(ids), images=(picture(i),)) for i in images])
    for image, answer in zip(images, answers, strict=True):
        inputs = processor(text=text, images=[image], return_tensors="pt")
        expected = model.generate(**inputs, max_new_tokens=6, do_sample=False)[0, -6:]
        assert answer.tokens == expected.tolist()


def test_a_schema_is_enforced(tmp_path):
    pytest.importorskip("llguidance")
    schema = json.dumps({"enum": [{"pet": "cat"}, {"pet": "dog"}]})
    with serving(save_tiny_llama(tmp_path), **GPU) as served:
        held = replace(
            request((1, 70, 90), 40, temperature=1.0, seed=0), grammar=Grammar("json", schema)
        )
        answer, _ = served.together([held, request((1, 80, 90), 40)])
    assert json.loads(byte_tokenizer().decode(answer.tokens))["pet"] in ("cat", "dog")
