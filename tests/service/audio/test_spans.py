"""Part of a long file, read without decoding the rest."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from antiphon.audio import read_audio
from antiphon.audio.ffmpeg import FfmpegSource
from antiphon.errors import InvalidRequest
from tests.service.gateway.media import encoded, sndfile, speech

MAKERS = {
    "wav": lambda s: sndfile(s, 22_050),
    "wav-adpcm": lambda s: sndfile(s, subtype="IMA_ADPCM"),
    "flac": lambda s: sndfile(s, format="FLAC"),
    "vorbis": lambda s: sndfile(s, format="OGG"),
    "mp3": lambda s: encoded(s, 16_000, "mp3", "libmp3lame"),
    "m4a": lambda s: encoded(s, 16_000, "mp4", "aac"),
    "opus": lambda s: encoded(s, 16_000, "ogg", "libopus"),
    "adts": lambda s: encoded(s, 16_000, "adts", "aac"),
    "webm": lambda s: encoded(s, 16_000, "webm", "libopus", live="1"),
    "late-in-a-video": lambda s: encoded(
        s, 16_000, "matroska", "flac", starts_at=2, video_seconds=3
    ),
    "broadcast": lambda s: encoded(s, 16_000, "mpegts", "mp2"),
}


@pytest.mark.parametrize("kind", MAKERS)
def test_a_span_is_that_part_of_the_whole(tmp_path, caplog, kind):
    path = tmp_path / "talk"
    path.write_bytes(MAKERS[kind](np.resize(speech("walk"), 6 * 16_000)))
    whole = read_audio(path, 16_000)
    for offset, duration in [(0, 1), (2.5, 1.25), (4.125, None), (5, 60), (60, 1)]:
        expected = whole[round(offset * 16_000) :][: duration and round(duration * 16_000)]
        span = read_audio(path, 16_000, offset, duration)
        slack = 160 if kind in ("vorbis", "webm") else 0  # their timestamps are coarse
        assert len(span) == pytest.approx(len(expected), abs=slack)
        if len(expected):
            middle = expected[slack : len(expected) - 2 * slack]
            shifted = sliding_window_view(span, len(middle))[: 2 * slack + 1]
            assert np.square(shifted - middle).sum(1).min() <= 0.01 * np.square(middle).sum()
    assert not caplog.records


@pytest.mark.parametrize("kind", ["flac", "mp3", "vorbis"])
def test_a_span_decodes_little_more_than_itself(tmp_path, monkeypatch, kind):
    path = tmp_path / "talk"
    path.write_bytes(MAKERS[kind](np.resize(speech("walk"), 20 * 16_000)))
    decoded, frames = [], FfmpegSource._frames

    def counted(source):
        for frame in frames(source):
            decoded.append(frame.samples / frame.sample_rate)
            yield frame

    monkeypatch.setattr(FfmpegSource, "_frames", counted)
    assert len(read_audio(path, 16_000, 12, 2)) == 32_000
    assert 2 < sum(decoded) < 7


def test_a_channel_that_the_file_lacks_is_refused(tmp_path):
    (tmp_path / "mono").write_bytes(sndfile(speech("walk")))
    with pytest.raises(InvalidRequest, match="no channel 1"):
        read_audio(tmp_path / "mono", 16_000, channel=1)
