"""One real service for all end-to-end tests: wav2vec2, SmolLM2-135M and a tiny chat model."""

import pytest
from openai import OpenAI

from antiphon_client import Client
from tests.service.chat.models import save_tiny_llama
from tests.service.running import Server
from tests.service.speech.speaker_models import save_band_model

CONFIG = """
[speech.english]

[chat.assistant]

[chat.tiny]
model = "{tiny}"
adapter_dir = "adapters"
max_loras = 2
threads = 1

[voice.linda]

[speakers.bands]
model = "{bands}"
"""


@pytest.fixture(scope="session")
def tiny_llama(tmp_path_factory):
    return save_tiny_llama(tmp_path_factory.mktemp("tiny-llama"))


@pytest.fixture(scope="session")
def service(tiny_llama, tmp_path_factory):
    bands = save_band_model(tmp_path_factory.mktemp("speakers") / "bands.onnx")
    with Server(CONFIG.format(tiny=tiny_llama, bands=bands)) as server:
        yield server
        assert "Traceback" not in server.log


@pytest.fixture(scope="session")
def client(service):
    with Client(service.url) as client:
        yield client


@pytest.fixture(scope="session")
def sdk(service):
    return OpenAI(base_url=f"{service.url}/v1", api_key="unused", max_retries=0)
