"""Cuts a recording into windows of speech, at its pauses, and leaves out what lies between."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from antiphon.speech.arrays import NO_SAMPLES, Samples, audible
from antiphon.speech.recognizer import Window
from antiphon.speech.sample_buffer import SampleBuffer
from antiphon.speech.speech_detection import (
    CHUNK_SECONDS,
    LeveledVadStream,
    Probabilities,
    Vad,
    VoicedSpan,
    likely_speech,
    voiced_spans,
)


def _chunks(seconds: float) -> int:
    return round(seconds / CHUNK_SECONDS)


@dataclass(frozen=True)
class PauseRules:
    """In chunks of the voice activity model."""

    longest: int = _chunks(30.0)  # of a window
    shortest: int = _chunks(10.0)  # of one that is cut off from the speech that follows
    long_pause: int = _chunks(2.0)  # no window holds one
    short_pause: int = _chunks(0.25)  # the least at which windows meet without overlapping
    padding: int = _chunks(0.4)  # kept of each end of a long pause
    context: int = _chunks(2.5)  # on either side of a cut that is not at a pause
    stride: int = _chunks(0.16)  # windows that overlap start a multiple apart, to share frames
    reach: int = _chunks(10.0)  # after speech, for which what may be a faint voice is kept too
    keeps_all: bool = False  # whether what is not speech is transcribed too


class Cut(NamedTuple):
    """The next window, in chunks. It is empty if there is only something to leave out."""

    start: int
    end: int
    resume: int  # where the search for the one after it starts


def next_cut(probabilities: Probabilities, rules: PauseRules, is_last: bool, trusted: int) -> Cut:
    """`probabilities` cover one longest window, or else (`is_last`) the rest of the recording.

    The first `trusted` of them are within reach of earlier speech.
    """
    size, spans = len(probabilities), voiced_spans(probabilities)
    spans = [
        span._replace(is_speech=True)
        if span.start < trusted and likely_speech(probabilities[span.start : span.end])
        else span
        for span in spans
    ]
    start, end = (0, size) if rules.keeps_all else _first_passage(spans, size, rules)
    if start == end:
        # A word may have begun at the end, and what is in doubt just before it belongs to it.
        return Cut(0, 0, size if is_last else size - 2 * rules.long_pause)
    first = start - rules.padding if start >= rules.long_pause else 0
    last = end + rules.padding if size - end >= rules.long_pause else size
    if is_last or size - end >= rules.long_pause:
        return Cut(first, last, last)
    if first > rules.long_pause:
        return Cut(0, 0, first)
    edges = [*spans, VoicedSpan(size, size, False)]
    pauses = [(a.end, b.start) for a, b in pairwise(edges) if a.end >= rules.shortest]
    pauses = [pause for pause in pauses if pause[1] - pause[0] >= rules.short_pause]
    if pauses:
        # The longest is the likeliest to end a sentence. Of like ones, the later saves a cut.
        begins, ends = max(pauses, key=lambda pause: (pause[1] - pause[0]) * (size + pause[0]))
        middle = min(begins + rules.padding, (begins + ends) // 2)
        return Cut(first, middle, middle)
    lowest = size * 2 // 3
    least_voiced = lowest + int(probabilities[lowest : size - rules.context].argmin())
    resume = least_voiced - rules.context
    return Cut(first, least_voiced + rules.context, resume - (resume - first) % rules.stride)


def _first_passage(spans: list[VoicedSpan], size: int, rules: PauseRules) -> tuple[int, int]:
    """The first stretch that has speech in it and no long pause. Empty if there is none."""
    passages: list[VoicedSpan] = []
    for span in spans:
        if passages and span.start - passages[-1].end < rules.long_pause:
            before = passages.pop()
            span = VoicedSpan(before.start, span.end, before.is_speech or span.is_speech)
        passages.append(span)
    return next(((each.start, each.end) for each in passages if each.is_speech), (size, size))


class PauseWindower:
    """Two windows overlap only where speech has no pause, and meet in the overlap's middle."""

    def __init__(self, vad: Vad, sample_rate: int, min_samples: int, rules: PauseRules) -> None:
        self._voice = LeveledVadStream(vad, sample_rate)
        self._min_samples, self._rules = min_samples, rules
        self._chunk = CHUNK_SECONDS * sample_rate
        self._buffer = SampleBuffer()
        self._first_chunk = 0  # where the buffer and the probabilities start
        self._trusted_until = 0
        self._probabilities: Probabilities = NO_SAMPLES

    def feed(self, samples: Samples) -> list[Window]:
        self._buffer.append(samples)
        return self._cut_full_windows(self._voice.feed(samples))

    def finish(self) -> list[Window]:
        wanted = int(np.ceil(self._buffer.end / self._chunk)) - self._first_chunk
        rest = self._voice.finish()[: wanted - len(self._probabilities)]
        windows = self._cut_full_windows(rest)
        while len(self._probabilities):
            if len((window := self._cut(is_last=True)).samples):
                windows.append(window)
        end = self._buffer.end
        last = windows.pop() if windows else Window(NO_SAMPLES, end, end, None)
        return [*windows, last._replace(end=end, next_start=None)]

    def _cut_full_windows(self, probabilities: Probabilities) -> list[Window]:
        self._probabilities, windows = np.concatenate([self._probabilities, probabilities]), []
        while len(self._probabilities) > self._rules.longest:
            windows.append(self._cut(is_last=False))
        return windows

    def _cut(self, is_last: bool) -> Window:
        probabilities = self._probabilities[: self._rules.longest]
        cut = next_cut(probabilities, self._rules, is_last, self._trusted_until - self._first_chunk)
        for span in voiced_spans(probabilities[: cut.end]):
            if span.is_speech:
                self._trusted_until = self._first_chunk + span.end + self._rules.reach
        start, end, resume = map(self._sample, cut)
        speech = [
            (self._sample(cut.start + first), self._sample(cut.start + last))
            for first, last in likely_speech(probabilities[cut.start : cut.end])
        ]
        clip = self._buffer.read()[start - self._buffer.start : end - self._buffer.start]
        self._buffer.drop(resume)
        self._first_chunk += cut.resume
        self._probabilities = self._probabilities[cut.resume :]
        return Window(audible(clip, self._min_samples).copy(), start, end, resume, speech)

    def _sample(self, chunk: int) -> int:
        return min(round((self._first_chunk + chunk) * self._chunk), self._buffer.end)
