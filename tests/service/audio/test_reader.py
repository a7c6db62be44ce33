import csv
import socket
from itertools import pairwise

import numpy as np
import pytest
import soundfile

from antiphon.audio import read_audio
from antiphon.audio.pcm import PcmDecoder
from antiphon.errors import InvalidRequest, TooLarge
from antiphon_client.types.realtime import AudioFormat
from tests.service.audio.decoding import decode
from tests.service.gateway.media import encoded, pitch_of, sndfile, tone

MAKERS = {
    "wav": lambda s: sndfile(tone(s, 44_100), 44_100),
    "wav-8bit": lambda s: sndfile(tone(s, 8000), 8000, subtype="PCM_U8"),
    "wav-big-endian": lambda s: sndfile(tone(s), endian="BIG"),
    "wav-adpcm": lambda s: sndfile(tone(s), subtype="IMA_ADPCM"),
    "aiff": lambda s: sndfile(tone(s, 22_050), 22_050, "AIFF"),
    "au-g721": lambda s: sndfile(tone(s, 8000), 8000, "AU", subtype="G721_32"),
    "flac-6-channels": lambda s: sndfile(np.tile(tone(s, 96_000)[:, None], 6), 96_000, "FLAC"),
    "flac-8-channels": lambda s: sndfile(np.tile(tone(s)[:, None], 8), 16_000, "FLAC"),
    "mp3": lambda s: encoded(tone(s, 44_100), 44_100, "mp3", "libmp3lame"),
    "m4a": lambda s: encoded(tone(s, 48_000), 48_000, "mp4", "aac"),
    "opus": lambda s: encoded(tone(s, 48_000), 48_000, "ogg", "libopus"),
    "webm-live": lambda s: encoded(tone(s, 48_000), 48_000, "webm", "libopus", live="1"),
    "video": lambda s: encoded(tone(s, 48_000), 48_000, "mp4", "aac", video_seconds=9),
}


@pytest.mark.parametrize("kind", MAKERS)
def test_every_format_gives_its_sound_and_duration(kind):
    samples, reader = decode(MAKERS[kind](3))
    assert reader.duration == pytest.approx(3, abs=0.06)  # codecs pad to whole blocks
    assert len(samples) / 16_000 == pytest.approx(reader.duration, abs=0.001)
    assert pitch_of(samples) == pytest.approx(440, abs=1)
    assert samples.std() == pytest.approx(0.5 / np.sqrt(2), rel=0.1)
    assert reader.warnings == []


@pytest.mark.parametrize("kind", ["wav", "aiff", "flac-6-channels", "mp3", "opus"])
def test_a_file_that_breaks_off_gives_what_it_held_with_a_warning(kind):
    content = MAKERS[kind](6)
    samples, reader = decode(content[: len(content) * 6 // 10])
    assert 2 < reader.duration < 4
    assert pitch_of(samples) == pytest.approx(440, abs=1)
    assert "breaks off" in reader.warnings[-1]


@pytest.mark.parametrize("size", [b"\0\0\0\0", b"\xff\xff\xff\xff"])
def test_a_wav_from_a_recorder_that_could_not_seek_is_read_whole(size):
    wav = sndfile(tone(1))
    _, reader = decode(wav[:4] + size + wav[8:40] + size + wav[44:])
    assert (reader.duration, reader.warnings) == (pytest.approx(1), [])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"Dear diary, this is no audio. " * 50, "not audio or video"),
        (np.random.default_rng(0).bytes(50_000), "not audio or video"),
        (sndfile(tone(0)), "no audio samples"),
        (encoded(None, 0, "mp4", None, video_seconds=1), "no audio track"),
        (sndfile(tone(100, 1), 1), "sample rate of 1 Hz"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_holds_no_audio_is_refused_with_the_cause(content, cause):
    with pytest.raises(InvalidRequest, match=cause):
        decode(content)


def test_a_playlist_opens_no_file_and_no_url(tmp_path):
    (tmp_path / "private.wav").write_bytes(sndfile(tone(1)))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/a.ts"
        for target in (url, tmp_path / "private.wav"):
            hls = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{target}\n#EXT-X-ENDLIST\n"
            for playlist in (hls, f"ffconcat version 1.0\nfile '{target}'\n"):
                with pytest.raises(InvalidRequest, match="not audio or video"):
                    decode(playlist.encode())
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_samples_that_are_not_numbers_become_silence():
    spoiled = tone(1, 8000)
    spoiled[[100, 200, 300]] = np.nan, np.inf, 1e30
    samples, reader = decode(sndfile(spoiled, 8000, subtype="FLOAT"))
    assert np.abs(samples).max() < 1
    assert "not numbers" in reader.warnings[0]


def test_channels_can_be_read_apart():
    call = sndfile(np.stack([tone(1, pitch=300), tone(1, pitch=700)], axis=1))
    assert [pitch_of(decode(call, channel=side)[0]) for side in (0, 1)] == [300, 700]


def test_channels_in_opposite_phase_do_not_cancel():
    samples, _ = decode(sndfile(np.stack([tone(1), -tone(1)], axis=1)))
    assert samples.std() > 0.3


def test_sound_that_starts_late_in_a_video_keeps_its_time():
    film = encoded(tone(1, 48_000), 48_000, "matroska", "flac", starts_at=2, video_seconds=3)
    samples, _ = decode(film)
    assert np.flatnonzero(np.abs(samples) > 0.1)[0] / 16_000 == pytest.approx(2, abs=0.01)


@pytest.mark.parametrize("kind", ["wav", "webm-live"])
def test_audio_beyond_the_limit_is_refused_whether_or_not_it_states_its_length(kind):
    with pytest.raises(TooLarge, match="audio_seconds"):
        decode(MAKERS[kind](3), longest=2)


def test_every_public_file_gives_its_true_duration(test_data):
    folder = test_data / "audio-formats"
    with (folder / "probe.tsv").open() as table:
        rows = list(csv.DictReader(table, delimiter="\t"))
    assert rows
    for row in rows:
        probed = [float(v) for v in (row["pyav_seconds"], row["soundfile_seconds"]) if v != "error"]
        content = (folder / row["file"]).read_bytes()
        if probed and not any(probed):
            with pytest.raises(InvalidRequest, match="no audio samples"):
                decode(content)
            continue
        _, reader = decode(content)
        expected = probed[0] if probed else reader.stated_duration
        assert reader.duration == pytest.approx(expected, abs=0.005), row["file"]
        assert bool(reader.warnings) == ("early-eof" in row["file"]), row["file"]


def test_a_whole_file_can_be_read_by_its_path(tmp_path):
    (tmp_path / "misnamed.mp3").write_bytes(sndfile(tone(5)))
    np.testing.assert_allclose(read_audio(tmp_path / "misnamed.mp3", 16_000), tone(5), atol=1e-4)


@pytest.mark.parametrize(("kind", "subtype"), [("audio/pcmu", "ULAW"), ("audio/pcma", "ALAW")])
def test_g711_matches_libsndfile_on_every_code(tmp_path, kind, subtype):
    (tmp_path / "codes").write_bytes(bytes(range(256)))
    expected, _ = soundfile.read(
        tmp_path / "codes", format="RAW", subtype=subtype, samplerate=8000, channels=1
    )
    decoded = PcmDecoder(8000).feed(bytes(range(256)), AudioFormat(type=kind))
    np.testing.assert_array_equal(decoded, expected)


def test_live_pcm_is_the_same_however_it_is_sliced():
    data = (tone(1, 24_000) * 32767).astype("<i2").tobytes()

    def through(cuts):
        decoder = PcmDecoder(16_000)
        pieces = [decoder.feed(data[start:end], AudioFormat()) for start, end in pairwise(cuts)]
        return np.concatenate([*pieces, decoder.flush()])

    whole = through([0, len(data)])
    assert len(whole) == 16_000
    np.testing.assert_allclose(through([0, 1, 1, 4, 777, 20_001, len(data)]), whole, atol=1e-6)


def test_tags_that_are_not_utf8_do_no_harm():
    content = MAKERS["m4a"](1)
    assert b"Lavf" in content
    _, reader = decode(content.replace(b"Lavf", b"\xff\xfe\xe9f"))
    assert reader.duration == pytest.approx(1, abs=0.06)
