"""From whatever people send to mono float32 samples at a model's rate."""

from antiphon.audio.reader import AudioReader, read_audio

__all__ = ["AudioReader", "read_audio"]
