"""Live streams on a transducer whose encoder's output is known exactly."""

import asyncio

import numpy as np

from antiphon.speech import messages
from antiphon.speech.types import DecodeOptions
from tests.service.speech.harness import pieces, serving, text_of, until
from tests.service.speech.transducer.speller import silence, speller_model, spoken

SENTENCE = "All the little bookkeepers, it seems, will see it too."


def streamed(*parts, waits=True):
    """Each part is audio, sent no faster than previews follow it, or options."""
    model, encoder = speller_model()

    async def inputs():
        for part in parts:
            if isinstance(part, DecodeOptions):
                yield messages.ConfigureStream(part, None, partials=True)
                continue
            for piece in pieces(part, 0.8):
                encoded = len(encoder.clips)
                yield piece
                if waits and len(piece.samples) == len(silence(0.8).tobytes()):
                    await until(lambda: len(encoder.clips) > encoded)  # noqa: B023

    async def main():
        async with serving(model) as service:
            return [event async for event in service.run(messages.TranscribeLive(), inputs())]

    return asyncio.run(main()), encoder


def texts(events, kind):
    return [e.text for e in events if isinstance(e, messages.LiveText) and e.kind == kind]


def test_deltas_come_early_never_go_back_and_add_up_to_the_final_text():
    text = " ".join([SENTENCE] * 4)
    events, encoder = streamed(DecodeOptions(), spoken(text))
    assert "".join(texts(events, "delta")) == text_of(events) == text
    assert len(texts(events, "delta")) >= 10
    assert len(texts(events, "partial")) >= 15
    assert all(text.startswith(partial) for partial in texts(events, "partial"))
    assert max(encoder.clips[:-1]) < 9  # a preview's cost does not grow with the utterance


def test_previews_that_fall_behind_leave_no_hole_in_the_deltas():
    text = " ".join([SENTENCE] * 16)
    events, _ = streamed(DecodeOptions(), spoken(text), waits=False)
    assert "".join(texts(events, "delta")) == text_of(events) == text


def test_new_keywords_apply_to_the_open_utterance():
    first, second = np.split(spoken("I think that it is a c~at, or two."), [25_600])
    events, _ = streamed(DecodeOptions(), first, DecodeOptions(keywords=("cot",)), second)
    assert text_of(events) == "I think that it is a cot, or two."
