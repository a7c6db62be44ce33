"""Drive the speech service as the worker's link does, and a network that reads words from audio."""

import asyncio
import contextlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from antiphon.speech import messages
from antiphon.speech.ctc.recognizer import CtcRecognizer
from antiphon.speech.networks import Network
from antiphon.speech.recognizer import ModelDescription
from antiphon.speech.service import SpeechService
from antiphon.speech.types import DecodeOptions, SpeechSpec
from antiphon_kernels import Vocabulary
from tests.service.speech.tiny import LETTERS

RATE = 16_000
HOP = 320
VOCAB = Vocabulary(LETTERS)
POISON = 7.0  # a sample on which the speller fails


def spoken(text):
    """Audio that `Speller` reads as `text`, at 60 ms a letter.

    A dot is 0.1 s of silence. A small letter is doubtful: it is heard first, and E a close second.
    """
    codes = []
    for letter in text:
        code = 0 if letter == "." else LETTERS.index(letter.upper().replace(" ", "|"))
        codes += (
            [code + 100 * letter.islower(), code * (not letter.islower()), 0] if code else [0] * 5
        )
    return np.repeat(np.array(codes, np.float32) / 1000, HOP)


class Speller(Network):
    """Reads `spoken` audio, and like a real model is deaf near the end of a long window."""

    hop = min_samples = HOP

    def __init__(self):
        super().__init__()
        self.batches = []  # the lengths in each, in seconds
        self.deaf_at_edges = True
        self.gate = None  # a threading.Event that holds it up

    def frame_count(self, samples):
        return samples // HOP

    def lower_precision(self, dtype):
        raise NotImplementedError

    def forward(self, samples, lengths):
        self.batches.append((lengths / RATE).tolist())
        if self.gate:
            assert self.gate.wait(60)
        if (samples == POISON).any():
            raise RuntimeError("poisoned")
        codes = (samples[:, HOP // 2 :: HOP] * 1000).round().long().clamp(0, 131)
        for row, length in zip(codes, lengths.tolist(), strict=True):
            if self.deaf_at_edges and length == 20 * RATE:
                row[length // HOP - 10 :] = 0
        logits = 16.0 * torch.nn.functional.one_hot(codes % 100 % 32, len(LETTERS))
        logits[:, :, LETTERS.index("E")] += 15.5 * (codes >= 100)
        return logits.log_softmax(-1), lengths // HOP


def speller_model():
    """The model, and the speller inside it."""
    speller, description = Speller(), ModelDescription(VOCAB, RATE, ("en",))
    return CtcRecognizer(speller, description, SpeechSpec(runtime="torch")), speller


@contextlib.asynccontextmanager
async def serving(model, fetch_lm=None):
    service = SpeechService("test", SpeechSpec(lm="none"), model, ThreadPoolExecutor(1), fetch_lm)
    try:
        yield service
    finally:
        await service.close()


def pieces(samples, seconds=1.0):
    size = round(seconds * RATE)
    return [
        messages.Audio(samples[at : at + size].tobytes()) for at in range(0, len(samples), size)
    ]


async def feed(inputs):
    for piece in inputs:
        yield piece
        await asyncio.sleep(0)


async def events_of(service, job, inputs=()):
    return [event async for event in service.run(job, feed(inputs))]


async def transcribe(service, samples, **options):
    return await events_of(
        service, messages.TranscribeFile(DecodeOptions(**options)), pieces(samples)
    )


def transcribed(model, samples, **options):
    """The events of one file, from a service of its own."""

    async def main():
        async with serving(model) as service:
            return await transcribe(service, samples, **options)

    return asyncio.run(main())


def words_of(events):
    segments = [segment for event in events for segment in getattr(event, "segments", ())]
    return [word for segment in segments for word in segment.words]


def text_of(events):
    return " ".join(word.text for word in words_of(events))


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.002)


def write_arpa(path, probabilities, bigrams=None):
    """A word LM from log10 probabilities."""
    sections = [{"<unk>": -7, "<s>": -99, "</s>": -1, **probabilities}, bigrams or {"<s> </s>": -1}]
    lines = ["\\data\\", *(f"ngram {n}={len(grams)}" for n, grams in enumerate(sections, 1))]
    for n, grams in enumerate(sections, 1):
        lines += ["", f"\\{n}-grams:", *(f"{score}\t{gram}" for gram, score in grams.items())]
    path.write_text("\n".join([*lines, "", "\\end\\", ""]))
    return path
