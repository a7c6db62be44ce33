"""The threads on which all but the encoder runs. A job's cost is its seconds of audio."""

from antiphon.speech.batcher import SHORT_SECONDS
from antiphon.system.fair_share import FairThreads
from antiphon.system.resources import usable_cores

# Half of the cores, for the encoder wants them too. A second caller gets threads beyond these.
_THREADS = max(2, usable_cores() // 2)

vad_threads = FairThreads("vad", _THREADS)
decoding_threads = FairThreads("decode", _THREADS, size_classes=(SHORT_SECONDS,))
