"""Settings and data that all tests share. Imports nothing that a bare GPU machine lacks."""

import os
import signal
from pathlib import Path

import pytest

import antiphon  # noqa: F401  (switches telemetry off before any test imports a library)

os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
os.environ.setdefault("VLLM_HOST_IP", "127.0.0.1")
# A shell's background job ignores Ctrl-C, and so would every process that a test starts.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def test_data():
    """The folder of public speech, text and LMs. Tests that need it skip without it."""
    folder = os.environ.get("ANTIPHON_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("ANTIPHON_TEST_DATA does not name a folder")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def oracle():
    """A token LM with NeMo 3.0.0's results on it."""
    return Path(__file__).parent / "data" / "oracle"


@pytest.fixture
def tf32():
    """Lets torch multiply matrices in TF32, as a program around the library may have."""
    import torch

    matmul = torch.backends.cuda.matmul
    before, matmul.fp32_precision = matmul.fp32_precision, "tf32"
    yield
    matmul.fp32_precision = before
