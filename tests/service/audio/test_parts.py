"""Wrong headers, trailing tags and joined files."""

import struct

import numpy as np
import pytest

from antiphon.audio.parts import OVERRUN, find_parts
from antiphon.audio.source import BROKEN_OFF, FileView
from antiphon.errors import InvalidRequest, TooLarge
from tests.service.audio.decoding import decode
from tests.service.gateway.media import encoded, sndfile, speech

SPEECH = speech("question")
FIRST, SECOND = SPEECH[:12_000], SPEECH[12_000:]
PICTURE = np.random.default_rng(0).bytes(16_383)
ID3V1 = b"TAG" + b"A title".ljust(90) + b"1999" + bytes(31)
ID3V2 = b"ID3\x03\0\0\0\0\x7f\x7f" + PICTURE
APE = b"APETAGEX" + struct.pack("<4I8x", 2000, len(PICTURE) + 32, 1, 0xA000_0000)
APE += PICTURE + APE[:23] + b"\x80" + APE[24:]
LIST = b"LIST" + struct.pack("<I", len(PICTURE)) + PICTURE + b"\0"

# The options that write it, and its size field: what precedes it, how far, and its format.
HEADERS = {
    "wav": ({}, b"data", 4, "<I"),
    "wav-float": ({"subtype": "FLOAT"}, b"data", 4, "<I"),
    "wav-adpcm": ({"subtype": "IMA_ADPCM"}, b"data", 4, "<I"),
    "rifx": ({"endian": "BIG"}, b"data", 4, ">I"),
    "rf64": ({"format": "RF64"}, b"ds64", 16, "<Q"),
    "w64": ({"format": "W64"}, b"data", 16, "<Q"),
    "aiff": ({"format": "AIFF"}, b"SSND", 4, ">I"),
    "caf": ({"format": "CAF"}, b"data", 4, ">Q"),
    "au": ({"format": "AU"}, b".snd", 8, ">I"),
    "au-little-endian": ({"format": "AU", "endian": "LITTLE"}, b"dns.", 8, "<I"),
}


def with_size(kind, size, samples=SPEECH):
    options, mark, distance, number = HEADERS[kind]
    content = bytearray(sndfile(samples, **options))
    if size is not None:
        size %= 256 ** struct.calcsize(number)
        struct.pack_into(number, content, content.index(mark) + distance, size)
    return bytes(content)


@pytest.mark.parametrize("kind", HEADERS)
@pytest.mark.parametrize(
    ("size", "warnings"),
    [(0, []), (-1, []), (0x7F00_0008, []), (4096, [OVERRUN]), (999_936, [BROKEN_OFF])],
)
def test_a_wrong_size_in_the_header_loses_no_sample(kind, size, warnings):
    samples, reader = decode(with_size(kind, size))
    np.testing.assert_array_equal(samples, decode(with_size(kind, None))[0])
    assert reader.warnings == warnings


@pytest.mark.parametrize("size", [None, 0, -1, 4096])
@pytest.mark.parametrize(
    "tags", [ID3V1, ID3V2, APE + ID3V1, LIST, LIST + ID3V2 + bytes(999), LIST[:5000]], ids=len
)
def test_trailing_tags_are_not_audio(size, tags):
    np.testing.assert_array_equal(decode(with_size("wav", size) + tags)[0], SPEECH)


@pytest.mark.parametrize(
    "trailer",
    [bytes(9000), b"\r\n--boundary--\r\n", b'{"said": "caf\xc3\xa9"}' * 99, b"abcd" + LIST[4:]],
    ids=len,
)
def test_padding_text_and_unknown_chunks_after_the_samples_are_not_audio(trailer):
    samples, reader = decode(sndfile(SPEECH) + trailer)
    np.testing.assert_array_equal(samples, SPEECH)
    assert reader.warnings == []


@pytest.mark.parametrize("size", [0, 4096])
def test_silence_behind_a_wrong_size_hides_nothing(size):
    late = np.pad(SPEECH, (9000, 9000))
    np.testing.assert_array_equal(decode(with_size("wav", size, late))[0], late)


@pytest.mark.parametrize("size", [None, 0, -1])
@pytest.mark.parametrize("between", [b"", LIST], ids=len)
def test_joined_wavs_give_every_sample_and_no_header(size, between):
    pieces = [FIRST, FIRST[:0], SECOND[:7], SECOND[7:]]
    samples, reader = decode(between.join(with_size("wav", size, piece) for piece in pieces))
    np.testing.assert_array_equal(samples, SPEECH)
    assert (reader.warnings, reader.stated_duration) == ([], pytest.approx(len(SPEECH) / 16_000))


def stream(container, codec, **options):
    return lambda samples, rate, layout: encoded(
        samples, rate, container, codec, layout=layout, **options
    )


def plain(**options):
    return lambda samples, rate, layout: sndfile(
        np.tile(samples[:, None], 1 + (layout == "stereo")), rate, **options
    )


WRITERS = {
    "wav": plain(),
    "wav-24-bit": plain(subtype="PCM_24"),
    "aiff": plain(format="AIFF"),
    "au": plain(format="AU"),
    "flac": plain(format="FLAC"),
    "vorbis": plain(format="OGG"),
    "opus": stream("ogg", "libopus"),
    "mp3": stream("mp3", "libmp3lame"),
    "mp3-untagged": stream("mp3", "libmp3lame", id3v2_version="0"),
    "mp3-bare": stream("mp3", "libmp3lame", id3v2_version="0", write_xing="0"),
    "adts": stream("adts", "aac"),
    "m4a": stream("mp4", "aac"),
    "webm": stream("webm", "libopus", live="1"),
}


@pytest.mark.parametrize(
    "kinds",
    [
        *(f"{kind} {kind}" for kind in WRITERS),
        *("wav wav-24-bit", "wav flac", "wav mp3", "mp3 wav", "opus vorbis", "wav m4a"),
        *("wav adts", "flac mp3-bare", "mp3-bare adts"),
    ],
)
@pytest.mark.parametrize("rates", [(16_000, 48_000), (16_000, 16_000)])
def test_joined_files_give_what_each_gives_alone(kinds, rates):
    first, second = (
        WRITERS[kind](np.resize(SPEECH[4000:], rate * 3 // 4), rate, layout)
        for kind, rate, layout in zip(kinds.split(), rates, ("mono", "stereo"), strict=True)
    )
    samples, reader = decode(first + second)
    alone = np.concatenate([decode(first)[0], decode(second)[0]])
    assert reader.warnings == []
    assert len(samples) == pytest.approx(len(alone), abs=2)
    assert np.square(samples[: len(alone)] - alone[: len(samples)]).mean() < 0.02 * alone.var()


@pytest.mark.parametrize("rate", [8000, 22_050, 44_100])
@pytest.mark.parametrize("kind", ["mp3-bare", "adts"])
def test_a_stream_of_frames_is_cut_only_where_its_format_changes(tmp_path, kind, rate):
    first, second = (WRITERS[kind](FIRST, each, "stereo") for each in (32_000, rate))
    (tmp_path / "joined").write_bytes(first + first + second)
    with (tmp_path / "joined").open("rb") as file, FileView(file.fileno()) as view:
        assert [part.start for part in find_parts(view)] == [0, 2 * len(first)]


@pytest.mark.parametrize("kind", ["mp3", "mp3-bare", "adts", "flac", "vorbis"])
@pytest.mark.parametrize("tag", [ID3V1, ID3V2, APE], ids=len)
def test_tags_between_and_after_compressed_files_are_not_damage(kind, tag):
    content = WRITERS[kind](FIRST, 16_000, "mono")
    samples, reader = decode(2 * (content + tag))
    assert (len(samples), reader.warnings) == (2 * len(decode(content)[0]), [])


@pytest.mark.parametrize("kind", [*(kind for kind in WRITERS if kind != "m4a"), "tags"])
def test_what_follows_a_large_file_is_found(tmp_path, kind):
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, 200_000)
    first = sndfile(noise, format="FLAC")
    second = ID3V2 + APE if kind == "tags" else WRITERS[kind](FIRST, 16_000, "mono")
    (tmp_path / "joined").write_bytes(first + second + bytes(200_000))
    with (tmp_path / "joined").open("rb") as file, FileView(file.fileno()) as view:
        assert find_parts(view)[0].end == len(first)


def test_a_part_that_breaks_off_or_is_unreadable_is_reported_and_the_rest_is_read():
    samples, reader = decode(sndfile(FIRST)[:-4000] + sndfile(SECOND) + b"RIFF\0\0\0\0WAVE????")
    np.testing.assert_array_equal(samples, np.concatenate([FIRST[:-2000], SECOND]))
    assert "cannot be read" in reader.warnings[0]
    assert reader.warnings[1:] == [BROKEN_OFF]


def test_a_header_that_a_flac_file_keeps_as_metadata_starts_no_part():
    flac, kept = sndfile(SPEECH, format="FLAC"), b"riff" + sndfile(SPEECH)[:44]
    samples, reader = decode(flac[:42] + b"\x02\0\0" + bytes([len(kept)]) + kept + flac[42:])
    np.testing.assert_array_equal(samples, SPEECH)
    assert reader.warnings == []


def test_a_channel_that_only_a_later_part_has_is_read():
    samples, reader = decode(sndfile(FIRST) + WRITERS["wav"](SECOND, 16_000, "stereo"), channel=1)
    np.testing.assert_array_equal(samples, np.pad(SECOND, (len(FIRST), 0)))
    assert reader.channels == 2


def test_a_channel_that_appears_within_a_stream_is_reported():
    mono, stereo = (
        stream("mpegts", "aac")(SPEECH, 16_000, layout) for layout in ("mono", "stereo")
    )
    _, reader = decode(mono + stereo, channel=0)
    assert "gains channels" in reader.warnings[-1]


def test_the_limit_is_on_all_parts_together():
    with pytest.raises(TooLarge, match="audio_seconds"):
        decode(sndfile(SPEECH) * 3, longest=4)


def test_the_search_through_tags_is_bounded(monkeypatch):
    monkeypatch.setattr("antiphon.audio.parts._MOST_STEPS", 1000)
    with pytest.raises(InvalidRequest, match="too many tags"):
        decode(with_size("wav", -1) + b"LIST\0\0\0\0" * 999 + PICTURE)
