"""A real service on loopback, with tiny models. It has no image hosts and no search endpoint."""

import re

from tests.service.chat.models import save_tiny_llama
from tests.service.running import Server
from tests.service.speech.tiny import save_wav2vec2

SPEECH = '[speech.ear]\nmodel = "{}"\nlm = "none"\nvad_filter = false\nthreads = 1\n'
CHAT = '[chat.tiny]\nmodel = "{}"\nthreads = 1\n'
USUAL_KERNELS = {"NUMBA_BOUNDSCHECK": "0", "NUMBA_CACHE_DIR": ""}


def tiny_service(folder):
    config = SPEECH.format(save_wav2vec2(folder / "ear"))
    config += CHAT.format(save_tiny_llama(folder / "tiny"))
    return Server(config, folder=folder, env=USUAL_KERNELS)


def tracebacks(log):
    """As findings, one for each place that raised."""
    traces = re.findall(r"(Traceback.*(?:\n .*)*)\n(.*)", log)
    return {frames[-200:]: f"in the log: {frames[-1200:]}\n{error}\n" for frames, error in traces}
