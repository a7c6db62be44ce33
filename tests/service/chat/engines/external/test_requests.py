import asyncio
import json

import pytest

from antiphon.chat.engines.external import conversion
from antiphon.chat.engines.external.model_info import ExternalModelInfo
from antiphon.chat.engines.interface import EngineRequest, Sampling, open_engine
from antiphon.chat.engines.lmdeploy import json_schemas as schemas
from antiphon.chat.engines.lmdeploy import settings as lmdeploy
from antiphon.chat.types import ChatSpec
from antiphon.errors import InvalidRequest, StartupError
from tests.service.chat.vision_models import save_tiny_llava


@pytest.mark.parametrize("engine", ["vllm", "lmdeploy"])
@pytest.mark.parametrize(
    "setting", [{"llava": "folder"}, {"visual_encoder": "clip"}, {"visual_select_layer": -1}]
)
def test_xtuners_llava_is_refused_by_name(engine, setting):
    (name,) = setting
    with pytest.raises(StartupError, match=f'cannot apply {name}: .*engine = "hf"'):
        asyncio.run(open_engine(ChatSpec("model", engine, **setting)))


def test_lmdeploy_takes_images_on_its_pytorch_engine_alone(tmp_path, tiny_llama):
    def image_token(folder, **engine_args):
        spec = ChatSpec(folder, "lmdeploy", engine_args=engine_args)
        return lmdeploy.image_token(spec, ExternalModelInfo.read(spec))

    llava = save_tiny_llava(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    assert image_token(llava) == config["image_token_index"]
    assert image_token(llava, backend="turbomind") is None
    assert image_token(llava, language_model_only=True) is None
    assert image_token(tiny_llama) is None


def test_under_a_schema_eos_ends_the_answer_and_ordinary_text_does_not():
    request = EngineRequest((1,), Sampling(8, stop_ids=frozenset({5, 70})))
    ended = conversion.ending_with_grammar(request, eos_id=2, specials=frozenset({1, 2, 5}))
    assert ended.sampling.stop_ids == {2, 5}


@pytest.mark.parametrize(
    ("inner", "named"),
    [
        ({"type": "integer", "multipleOf": 3}, "multipleOf"),
        ({"type": "array", "uniqueItems": True}, "uniqueItems"),
        ({"allOf": [{"type": "integer"}, {"minimum": 1}]}, "allOf"),
        ({"type": "string", "pattern": "a+", "maxLength": 3}, "length"),
    ],
)
def test_lmdeploy_refuses_a_keyword_that_it_would_pass_over(inner, named):
    with pytest.raises(InvalidRequest, match=named):
        schemas.refuse_unenforced({"properties": {"a": {"anyOf": [{"items": inner}]}}})
    schemas.refuse_unenforced({"properties": {named: {"const": inner}}, "uniqueItems": False})
