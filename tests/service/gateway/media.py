"""Makes small audio files."""

import base64
import io
import json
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


def encoded(
    samples, rate, container, codec, *, starts_at=0, video_seconds=0, layout="mono", **options
):
    file = io.BytesIO()
    with av.open(file, "w", format=container, options=options) as output:
        video = output.add_stream("mpeg4", rate=1, width=16, height=16) if video_seconds else None
        audio = output.add_stream(codec, rate=rate, layout=layout) if codec else None
        for _ in range(video_seconds):
            output.mux(video.encode(av.VideoFrame(16, 16, "yuv420p")))
        if video:
            output.mux(video.encode(None))
        if audio:
            frame = av.AudioFrame.from_ndarray(samples[None], format="flt", layout="mono")
            frame.sample_rate, frame.pts = rate, round(starts_at * rate)
            output.mux(audio.encode(frame) + audio.encode(None))
    return file.getvalue()


def with_tracks(*tracks, container="matroska", default=0):
    """Each track is its samples at 16 kHz, its language and its title."""
    file = io.BytesIO()
    with av.open(file, "w", format=container) as output:
        codec = "flac" if container == "matroska" else "aac"
        streams = [output.add_stream(codec, rate=16_000, layout="mono") for _ in tracks]
        for stream, (_, language, title) in zip(streams, tracks, strict=True):
            stream.metadata.update(language=language, title=title)
        streams[default].disposition = av.stream.Disposition.default.value
        for stream, (samples, _, _) in zip(streams, tracks, strict=True):
            frame = av.AudioFrame.from_ndarray(samples[None], format="flt", layout="mono")
            frame.sample_rate, frame.pts = 16_000, 0
            output.mux(stream.encode(frame) + stream.encode(None))
    return file.getvalue()


def send_silence(live, seconds):
    audio = base64.b64encode(bytes(48_000)).decode()
    for _ in range(seconds):
        live.send(json.dumps({"type": "input_audio_buffer.append", "audio": audio}))
