"""A check of decoding beside the encoder, for a real GPU and for a CPU that stands in for one."""

import numpy as np
import pytest

from antiphon.speech.families import describe_model
from antiphon.speech.recognizer import DecodeConfig, Window
from antiphon.speech.transducer.encoder import load_encoder
from antiphon.speech.transducer.recognizer import TransducerRecognizer
from antiphon.speech.types import DecodeOptions, SpeechSpec
from antiphon_kernels import TransducerNetwork
from benchmarks.gpu_models import noise
from tests.service.speech.tiny import tiny_transducer

CLIPS = [noise(seconds, seed) for seed, seconds in enumerate((2.0, 0.7, 3.1))]


def load(folder, device):
    """The model that `save_transducer` wrote. It is given no VAD, as it cuts no windows."""
    encoder = load_encoder(
        SpeechSpec(folder, runtime="torch" if device == "cpu" else "auto"), device
    )
    network = TransducerNetwork.from_model(tiny_transducer()[0])
    return TransducerRecognizer(
        encoder, network, describe_model(folder), None, device=device, decode_on_device=True
    )


def configs_that_differ(recognizer, **shared):
    def config(keywords, word_bonus):
        options = DecodeOptions(keywords=keywords, word_bonus=word_bonus, **shared)
        decoder = recognizer.make_decoder(None, options)
        return DecodeConfig(options, decoder, None, decoder.compile_keywords(keywords) or None)

    return [config(("the", "a tea"), 2.0), config((), None), config(("then",), -1.0)]


def assert_same_as_on_the_host(recognizer, encodings, configs):
    def endings(clip, encoding, config):
        window = Window(clip, 0, len(clip), None)
        final, rests = recognizer.window_decoder(1.0).decode(window, encoding, config)
        settled = final[: len(final) - len(rests[0].words)]
        return [rest._replace(words=[*settled, *rest.words]) for rest in rests]

    for clip, ours, frames, config in zip(
        CLIPS, encodings, recognizer.encode(CLIPS), configs, strict=True
    ):
        expected = endings(clip, frames, config)
        assert expected[0].words
        for found, other in zip(endings(clip, ours, config), expected, strict=True):
            timed = [[(w.text, w.start, w.end) for w in each.words] for each in (found, other)]
            assert timed[0] == timed[1]
            assert found.score == pytest.approx(other.score, abs=0.02)
            confidences = [[word.confidence for word in each.words] for each in (found, other)]
            np.testing.assert_allclose(*confidences, atol=0.01)
