import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest

from tests.kernels.gpu.interpreting import start_interpreter


@pytest.fixture(scope="session")
def interpreted():
    """Runs a check, on the device "cpu", in a process that interprets Triton."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, start_interpreter) as process:
        yield lambda check, *args, **options: process.submit(
            check, "cpu", *args, **options
        ).result()
