from typing import Any, NamedTuple

import pytest
import torch

from tests.service.chat.engines.hf.models import make_model


class Saved(NamedTuple):
    folder: Any
    model: Any


@pytest.fixture(autouse=True)
def one_thread():
    """Tiny models gain nothing from more, and an engine's setting must not reach other tests."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    return Saved(folder, make_model(folder, num_hidden_layers=5))
