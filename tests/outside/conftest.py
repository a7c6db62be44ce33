"""The real service, for clients that live in an environment of their own: see `run`."""

import os
import re
import sys
from pathlib import Path

import pytest

from antiphon.clips import JARGON
from tests.service.running import Process

ROOT = Path(__file__).parents[2]
KEY = "key-of-the-outside-tests"
STAY_AT_HOME = {
    "GRADIO_ANALYTICS_ENABLED": "False",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_AUTOROUTER_PRESETS": "True",
    "LITELLM_LOCAL_BLOG_POSTS": "True",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_POLICY_TEMPLATES": "True",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
}
_other_hosts = []


def _refuse_other_hosts(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] not in ("127.0.0.1", b"127.0.0.1"):
        _other_hosts.append(arguments[0])
        raise OSError(f"these tests may not look up {arguments[0]}")


if Path(sys.prefix).name == ".venv-clients":
    os.environ.update(STAY_AT_HOME)
    sys.addaudithook(_refuse_other_hosts)
else:
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture(scope="session")
def url(tmp_path_factory):
    """The address of a service with wav2vec2 and SmolLM2-135M, which needs `key`."""
    folder = tmp_path_factory.mktemp("service")
    command = (ROOT / ".venv/bin/antiphon", "serve", "--port", 0, "--data-dir", folder)
    command += ("--speech-model", "facebook/wav2vec2-base-960h")
    command += ("--chat-model", "HuggingFaceTB/SmolLM2-135M-Instruct")
    with Process(*command, "--api-key", KEY, cwd=folder) as server:
        yield server.wait_for_line(r"ready at (http://[\w.:]+)\n")[1]
        assert "Traceback" not in server.log
    assert not _other_hosts


@pytest.fixture(scope="session")
def key():
    return KEY


@pytest.fixture
def documented(url):
    """Runs the code under a heading of the manual against the service, and gives its names."""

    def run(heading, file="openai.md"):
        page = (ROOT / "docs" / file).read_text()
        code = re.search(rf"^### {heading}\n.*?```python\n(.*?)```", page, re.M | re.S)[1]
        assert "127.0.0.1:8000" in code
        code = code.replace("127.0.0.1:8000", url.removeprefix("http://")).replace("unused", KEY)
        names = {"__name__": "documented"}
        exec(code.replace("call.mp3", str(JARGON.path)), names)
        return names

    return run
