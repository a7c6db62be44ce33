"""Makes small audio files."""

import io
from importlib.resources import files

import av
import numpy as np
import soundfile


def tone(seconds, rate=16_000, pitch=440):
    time = np.arange(round(seconds * rate)) / rate
    return (0.5 * np.sin(2 * np.pi * pitch * time)).astype(np.float32)


def speech(name):
    """A bundled clip, at 16 kHz."""
    return soundfile.read(files("antiphon") / "clips" / f"{name}.flac", dtype="float32")[0]


def pitch_of(samples, rate=16_000):
    return np.abs(np.fft.rfft(samples)).argmax() * rate / len(samples)


def sndfile(samples, rate=16_000, format="WAV", **options):
    """`samples` is [frames] or [frames, channels]."""
    file = io.BytesIO()
    soundfile.write(file, samples, rate, format=format, **options)
    return file.getvalue()


def encoded(samples, rate, container, codec, *, starts_at=0, video_seconds=0, **options):
    file = io.BytesIO()
    with av.open(file, "w", format=container, options=options) as output:
        video = output.add_stream("mpeg4", rate=1, width=16, height=16) if video_seconds else None
        audio = output.add_stream(codec, rate=rate, layout="mono") if codec else None
        for _ in range(video_seconds):
            output.mux(video.encode(av.VideoFrame(16, 16, "yuv420p")))
        if video:
            output.mux(video.encode(None))
        if audio:
            frame = av.AudioFrame.from_ndarray(samples[None], format="flt", layout="mono")
            frame.sample_rate, frame.pts = rate, round(starts_at * rate)
            output.mux(audio.encode(frame) + audio.encode(None))
    return file.getvalue()
