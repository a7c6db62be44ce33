"""From whatever people send to mono float32 samples at a model's rate."""

from antiphon.audio.reader import AudioReader, read_audio
from antiphon.audio.tracks import TrackChoice

__all__ = ["AudioReader", "TrackChoice", "read_audio"]
