import io
import json
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile

from antiphon.audio import TrackChoice
from antiphon.errors import InvalidRequest
from antiphon.evaluation.evaluate import _audio, evaluate_clips
from antiphon.evaluation.manifest import read_manifest
from tests.service.gateway.media import pitch_of, tone, with_tracks


def test_a_rows_channel_and_weights_are_honoured(tmp_path):
    def clip(**fields):
        row = {"audio_filepath": "call.wav", "text": "a", **fields}
        (tmp_path / "m.jsonl").write_text(json.dumps(row))
        return read_manifest(tmp_path / "m.jsonl")[0]

    def sent(clip, separate):
        return soundfile.read(io.BytesIO(_audio(clip, separate, TrackChoice())))[0]

    sides = np.random.default_rng(0).uniform(-0.3, 0.3, (16_000, 2))
    soundfile.write(tmp_path / "call.wav", sides, 16_000, "FLOAT")
    assert np.allclose(sent(clip(channel=1), False), sides[:, 1], atol=1e-4)
    assert np.allclose(sent(clip(offset=0.5), True), sides[8000:], atol=1e-4)
    weighted = clip(keywords=["a"], keyword_weights={"b": 2, "c": -1})
    assert weighted.keyword_weights(2) == {"a": 2, "b": 4, "c": -2}
    for bad in ({"channel": "left"}, {"keyword_weights": ["b"]}):
        with pytest.raises(InvalidRequest, match=f'line 1: "{next(iter(bad))}" must'):
            clip(**bad)


@pytest.mark.parametrize("options", [{"audio_track": 1}, {"language": "de"}])
@pytest.mark.parametrize("channels", ["mix", "separate"])
def test_a_span_is_cut_from_the_track_that_a_whole_file_would_get(tmp_path, options, channels):
    tracks = (tone(1, pitch=300), "eng", ""), (tone(1, pitch=400), "ger", "")
    (tmp_path / "film.mkv").write_bytes(with_tracks(*tracks, container="matroska", default=0))
    row = {"audio_filepath": "film.mkv", "text": "a"}
    (tmp_path / "m.json").write_text(json.dumps([row, row | {"offset": 0.5}]))
    files, excerpts = [], []

    def transcribe(audio, audio_track=None, **_):
        (excerpts if isinstance(audio, bytes) else files).append((audio, audio_track))
        return SimpleNamespace(text="a", duration=1, warnings=None, unspellable_keywords=None)

    evaluate_clips(
        SimpleNamespace(transcribe=transcribe),
        read_manifest(tmp_path / "m.json"),
        options | {"channels": channels},
        keyword_weight=1,
        on_clip=lambda: None,
    )
    assert files == [(tmp_path / "film.mkv", options.get("audio_track"))]
    assert [track for _, track in excerpts] == [None, None]
    samples = soundfile.read(io.BytesIO(excerpts[-1][0]), always_2d=True)[0]
    assert pitch_of(samples[:, 0]) == pytest.approx(400, abs=3)
