import io
import json

import numpy as np
import pytest
import soundfile

from antiphon.errors import InvalidRequest
from antiphon.evaluation.evaluate import _audio
from antiphon.evaluation.manifest import read_manifest


def test_a_rows_channel_and_weights_are_honoured(tmp_path):
    def clip(**fields):
        row = {"audio_filepath": "call.wav", "text": "a", **fields}
        (tmp_path / "m.jsonl").write_text(json.dumps(row))
        return read_manifest(tmp_path / "m.jsonl")[0]

    def sent(clip, separate):
        return soundfile.read(io.BytesIO(_audio(clip, separate)))[0]

    sides = np.random.default_rng(0).uniform(-0.3, 0.3, (16_000, 2))
    soundfile.write(tmp_path / "call.wav", sides, 16_000, "FLOAT")
    assert np.allclose(sent(clip(channel=1), False), sides[:, 1], atol=1e-4)
    assert np.allclose(sent(clip(offset=0.5), True), sides[8000:], atol=1e-4)
    weighted = clip(keywords=["a"], keyword_weights={"b": 2, "c": -1})
    assert weighted.keyword_weights(2) == {"a": 2, "b": 4, "c": -2}
    for bad in ({"channel": "left"}, {"keyword_weights": ["b"]}):
        with pytest.raises(InvalidRequest, match=f'line 1: "{next(iter(bad))}" must'):
            clip(**bad)
