"""LMDeploy's failures, and TurboMind as far as it goes without a GPU. Runs under its own Python."""

from unittest.mock import MagicMock

import pytest
from transformers import AutoConfig, AutoProcessor

from antiphon.chat.engines.external.model_info import ExternalModelInfo
from antiphon.chat.engines.external.startup_checks import configure
from antiphon.chat.engines.hf.vision.image_processor import ImageProcessor, _PixtralProcessor
from antiphon.chat.engines.lmdeploy import settings
from antiphon.chat.types import ChatSpec
from antiphon.errors import StartupError, Unavailable
from tests.service.chat.engines import test_contract as contract
from tests.service.chat.engines.test_contract import random_prompt, serving
from tests.service.chat.models import CONTEXT
from tests.service.chat.vision_models import drawing, save_tiny_family

pytestmark = pytest.mark.engines


def test_a_crash_in_the_model_fails_the_request_and_the_check(tiny_llama, monkeypatch):
    from tests.engines.lmdeploy_shim import PagedAttention

    with serving(model=tiny_llama) as served:
        monkeypatch.setattr(PagedAttention, "forward", lambda *_, **__: 1 / 0)
        with pytest.raises(Unavailable, match="engine loop has stopped"):
            served.ids(random_prompt(8), max_tokens=4)
        with pytest.raises(Unavailable):
            served.engine.check()


def test_its_own_check_for_cuda_ends_in_a_message_and_not_an_exit(tiny_llama, monkeypatch):
    monkeypatch.setattr("lmdeploy.pytorch.envs.enable_check_env", True)
    with pytest.raises(StartupError, match="GPU or its driver"), serving(model=tiny_llama):
        pass


def test_a_small_cache_lowers_the_context_unless_that_is_set(tiny_llama, monkeypatch):
    monkeypatch.setitem(contract.OVERRIDES, "kv_cache_bytes", 3 << 20)
    with serving(model=tiny_llama) as served:
        length = served.engine.capabilities.context_length
        assert CONTEXT / 2 < length < CONTEXT
        assert len(served.ids(random_prompt(length - 5), max_tokens=5)) == 5
    with (
        pytest.raises(StartupError, match=f"is {CONTEXT}, but the KV cache holds {length}"),
        serving(model=tiny_llama, context_length=CONTEXT),
    ):
        pass


@pytest.mark.parametrize("dynamic_ntk", [False, True])
def test_turbominds_converter_reads_our_rope_scaling(tiny_llama, dynamic_ntk, monkeypatch):
    monkeypatch.setattr("lmdeploy.turbomind._tm", MagicMock())  # the native part needs a driver
    from lmdeploy import TurbomindEngineConfig
    from lmdeploy.turbomind.converter import _apply_hf_overrides
    from lmdeploy.turbomind.models.utils import parse_rope_param

    fields = {"tp": 2, "rope_scaling_factor": 3.0, "dynamic_ntk": dynamic_ntk}
    spec = ChatSpec(tiny_llama, "lmdeploy", engine_args={"backend": "turbomind"}, **fields)
    memory = settings.RankMemory(total=80 << 30, free=80 << 30, weights=1 << 30)
    config = configure(
        TurbomindEngineConfig,
        settings.engine_config(spec, ExternalModelInfo.read(spec), memory, {}),
    )
    assert (config.tp, config.devices, config.session_len) == (2, [0, 1], 3 * CONTEXT)

    changed = _apply_hf_overrides(AutoConfig.from_pretrained(tiny_llama), config.hf_overrides)
    rope, _ = parse_rope_param(changed, head_dim=64)
    assert (rope.type, rope.factor, rope.base) == ("dynamic" if dynamic_ntk else "linear", 3, 1e4)


def test_turbomind_without_a_driver_names_the_missing_library(tiny_llama, monkeypatch):
    from lmdeploy import turbomind

    if turbomind.is_available():
        pytest.skip("this machine has a CUDA driver")
    monkeypatch.setitem(contract.OVERRIDES, "engine_args", {"backend": "turbomind"})
    with pytest.raises(StartupError, match=r"TurboMind .*libcuda"), serving(model=tiny_llama):
        pass


def test_the_hf_engines_pixtral_processor_gives_what_transformers_own_does(tmp_path):
    """Here, because this environment has the torchvision that the latter needs."""
    save_tiny_family(tmp_path, "mistral3")
    images = [drawing("red"), drawing("blue", "square", (50, 300))]
    processors = (_PixtralProcessor(str(tmp_path)), AutoProcessor.from_pretrained(tmp_path))
    (ids, pixels, _), (their_ids, theirs, _) = (ImageProcessor(each)(images) for each in processors)
    assert (ids, pixels.keys()) == (their_ids, theirs.keys())
    assert pixels["image_sizes"].tolist() == theirs["image_sizes"].tolist()
    assert (pixels["pixel_values"] - theirs["pixel_values"]).abs().mean() < 0.01
