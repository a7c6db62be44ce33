"""The batcher and whole recordings over the GPU's runtime."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from difflib import SequenceMatcher

import numpy as np
import pytest

from antiphon.speech.batcher import Batcher
from antiphon.speech.ctc.recognizer import CtcRecognizer
from antiphon.speech.networks import wrap
from antiphon.speech.recognizer import DecodeConfig, ModelDescription
from antiphon.speech.stream import RecognitionStream
from antiphon.speech.types import DecodeOptions, SpeechSpec
from antiphon_kernels import Vocabulary
from tests.service.speech.tiny import LETTERS, tiny_wav2vec2

pytestmark = pytest.mark.gpu

MODELS = {
    "wav2vec2": (tiny_wav2vec2, Vocabulary(LETTERS)),
    "wavlm": (lambda: tiny_wav2vec2("WavLM"), Vocabulary(LETTERS)),
}
CLIPS = [
    np.random.default_rng(size).normal(0, 0.1, size).astype(np.float32)
    for size in (16_000, 50_003, 33_333, 16_000 * 70)
]


def load(name, device, runtime):
    make, vocab = MODELS[name]
    description = ModelDescription(vocab, 16_000, ())
    return CtcRecognizer(wrap(*make()), description, SpeechSpec(runtime=runtime), device)


async def tokens_of_all_clips(name, device, runtime):
    thread = ThreadPoolExecutor(1)
    model = thread.submit(load, name, device, runtime).result()
    assert model.decodes_on_device == (runtime == "auto")
    batcher = Batcher(model.encode, model.batch_limits, 16_000, model.probe_clip(), thread)
    config = DecodeConfig(DecodeOptions(), model.make_decoder(None, DecodeOptions()), None, None)

    async def tokens(clip):
        stream = RecognitionStream(model, batcher, config)
        segments = [*await stream.feed(clip), *await stream.finish()]
        return [token for segment in segments for word in segment.words for token in word.tokens]

    try:
        return await asyncio.gather(*map(tokens, CLIPS))
    finally:
        await batcher.close()


@pytest.mark.parametrize("runtime", ["auto", "torch"])
@pytest.mark.parametrize("name", MODELS)
def test_short_and_long_recordings_together_come_out_nearly_as_on_the_cpu(name, runtime):
    on_gpu = asyncio.run(tokens_of_all_clips(name, "cuda:0", runtime))
    on_cpu = asyncio.run(tokens_of_all_clips(name, "cpu", "torch"))
    for ours, expected in zip(on_gpu, on_cpu, strict=True):
        # Random weights leave many frames all but tied, and half precision tips some.
        assert expected
        assert SequenceMatcher(None, ours, expected, autojunk=False).ratio() > 0.8
