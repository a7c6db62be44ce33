"""Each kind of process loads only what its environment has. `.importlinter` holds the layers."""

import subprocess
import sys

import pytest

SPEECH_STACK = {"antiphon_kernels.lm", "antiphon_kernels.fusion", "onnxruntime", "av", "soundfile"}


@pytest.mark.parametrize(
    ("modules", "absent"),
    [
        ("antiphon.cli.main, antiphon.gateway.server, antiphon.gateway.lms.builder", {"torch"}),
        (
            "antiphon.worker.__main__, antiphon.chat.service",
            {*SPEECH_STACK, "fastapi", "pydantic_settings"},
        ),
    ],
    ids=["gateway", "chat worker"],
)
def test_a_process_loads_nothing_that_its_image_lacks(modules, absent):
    script = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-P", "-c", script], capture_output=True, text=True, check=True
    )
    assert absent.isdisjoint(loaded.stdout.split())
