import io

import numpy as np
import pytest
import soundfile

from antiphon.audio import read_audio
from antiphon.clips import WALK
from antiphon.errors import InvalidRequest
from tests.service.audio.decoding import decode

SPEECH = {rate: read_audio(WALK.path, rate)[: 4 * rate] for rate in (8000, 16_000)}


def bare(subtype, rate=8000):
    file = io.BytesIO()
    endian = "LITTLE" if subtype == "PCM_16" else "FILE"
    soundfile.write(file, SPEECH[rate], rate, subtype, endian, format="RAW")
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "subtype", "rate"),
    [
        ("call.ulaw", "ULAW", 8000),
        ("CALL.ALAW", "ALAW", 8000),
        ("call.gsm", "GSM610", 8000),
        ("call.vox", "VOX_ADPCM", 8000),
        ("call.sln", "PCM_16", 8000),
        ("call.sln16", "PCM_16", 16_000),
    ],
)
def test_a_file_with_no_header_is_read_by_its_extension(tmp_path, name, subtype, rate):
    (path := tmp_path / name).write_bytes(bare(subtype, rate))
    samples = read_audio(path, rate)
    assert len(samples) == len(SPEECH[rate])
    assert np.corrcoef(samples, SPEECH[rate])[0, 1] > 0.85
    span = read_audio(path, rate, offset=2.5, duration=1)
    np.testing.assert_allclose(span, samples[5 * rate // 2 : 7 * rate // 2], atol=1e-4)


def test_the_bytes_are_those_of_the_standards():
    for name, byte, value in (("a.ulaw", 0x80, 32_124), ("a.alaw", 0xAA, 32_256)):
        samples, reader = decode(bytes([byte]) * 8000, name=name)
        assert reader.stated_duration == 1
        assert samples[8000] == pytest.approx(value / 32_768, abs=1e-3)


def test_a_header_counts_for_more_than_the_extension():
    content = WALK.path.read_bytes()
    np.testing.assert_array_equal(decode(content, name="call.ulaw")[0], decode(content)[0])


def test_without_its_extension_or_any_samples_it_is_refused():
    with pytest.raises(InvalidRequest, match=r"no header.*\.ulaw"):
        decode(bare("ALAW"), name="call.raw")
    with pytest.raises(InvalidRequest, match="empty"):
        decode(b"", name="call.gsm")
