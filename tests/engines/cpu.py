"""How each engine is made to run on a CPU. To test one: `python -m tests.engines.cpu vllm`."""

import json
import os
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
CACHE_BYTES = 128 << 20

# Fields of ChatSpec.
SPECS = {
    "vllm": {"kv_cache_bytes": CACHE_BYTES, "engine_args": {"enforce_eager": True}},
    "lmdeploy": {
        "dtype": "auto",  # which the shim makes float32
        "kv_cache_bytes": CACHE_BYTES,
        "engine_args": {"eager_mode": True, "num_cpu_blocks": 1},
    },
}
VARIABLES = {
    "VLLM_TARGET_DEVICE": "cpu",
    "TORCHDYNAMO_DISABLE": "1",
    "OMP_NUM_THREADS": "1",
    "HUMMING_DISABLE_PARALLEL_BUILD": "1",  # or each vLLM rank starts compiling GPU launchers
}
PLUGINS = {"vllm": [], "lmdeploy": ["-p", "tests.engines.lmdeploy_shim"]}


def python(engine):
    return ROOT / f".venv-{engine}" / "bin" / "python"


def run_tests(engine, *arguments):
    """Become pytest under the engine's Python, on the contract suite and the engine's own tests."""
    files = [
        "tests/service/chat/engines/test_contract.py",
        "tests/engines/test_features.py",
        "tests/engines/test_schemas_and_images.py",
        f"tests/engines/test_{engine}.py",
    ]
    chosen = {"ANTIPHON_TEST_ENGINE": engine, "ANTIPHON_TEST_SPEC": json.dumps(SPECS[engine])}
    command = [python(engine), "-m", "pytest", "-m", "", *PLUGINS[engine], *files, *arguments]
    os.chdir(ROOT)
    os.execve(command[0], command, os.environ | VARIABLES | chosen)


if __name__ == "__main__":
    run_tests(*sys.argv[1:])
