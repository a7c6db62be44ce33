import pytest

from tests.service.scripted import start_gateway

SMALL_LIMITS = """
[workers]
timeout_seconds = 3
retry_wait_seconds = 20

[limits]
audio_bytes = "8MiB"
audio_seconds = 200
json_bytes = "1MiB"
json_values = 10000
socket_message_bytes = "1MiB"
buffer_bytes = "128MiB"
spool_bytes = "24MiB"
keywords = 50
keyword_length = 20
queued_requests = 4
live_streams = 2
idle_stream_seconds = 3
stall_seconds = 2
lm_bytes = "1MiB"
"""


@pytest.fixture(scope="session")
def gateway():
    """A real gateway with small limits and no workers: each test brings its own."""
    with start_gateway(SMALL_LIMITS) as server:
        yield server
        assert "Traceback" not in server.log
