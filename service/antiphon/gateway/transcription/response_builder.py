"""Gathers recognised segments into the bodies of a response."""

import math
import zlib
from collections.abc import Iterable
from dataclasses import replace

from antiphon.gateway.transcription.options import keyword_warnings
from antiphon.speech.messages import FileSummary
from antiphon.speech.speakers.names import channel_name
from antiphon.speech.types import Segment, Word
from antiphon.transcripts.cues import speaker_label
from antiphon.transcripts.turns import separator
from antiphon_client.types import transcription as wire


class TranscriptionBuilder:
    def __init__(
        self,
        fields: wire.TranscriptionRequest,
        warnings: list[str],
        model: str,
        task: wire.Task = "transcribe",
    ) -> None:
        self._fields, self._model, self._task = fields, model, task
        self.language: str | None = None  # that of the first channel to have one detected
        self._warnings = list(warnings)
        self._segments: list[tuple[Segment, int | None]] = []
        self._text: list[str] = []
        self._alternatives: list[wire.Alternative] = []
        self._unspellable: tuple[str, ...] = ()
        self._label: str | None = None
        self._seconds_done = 0.0
        self._stated_duration: float | None = None
        self.withheld: list[Segment] = []  # for a later stage, which gives them to `release`

    def extend(
        self,
        segments: list[tuple[Segment, int | None]],
        seconds_done: float,
        duration: float | None,
    ) -> wire.TranscriptDelta:
        """Add segments, each with its channel."""
        known = len(self._segments)
        self._seconds_done, self._stated_duration = seconds_done, duration
        for segment, channel in segments:
            if self._fields.wants_speakers and not segment.speaker:
                speaker = channel_name(channel or 0, self._fields.known_speaker_names)
                segment = Segment(tuple(replace(word, speaker=speaker) for word in segment.words))
            label, joined = speaker_label(segment.speaker, channel), segment.words[0].joined
            before = separator(label, self._label, is_first=not self._text, joined=joined)
            self._text.append(before + segment.text)
            self._segments.append((segment, channel))
            self._label = label
        delta = wire.TranscriptDelta(
            delta="".join(self._text[known:]),
            logprobs=self._logprobs(segments),
            seconds_done=round(seconds_done, 3),
            duration=duration,
            model=self._model,
        )
        if self._fields.response_format == "verbose_json":
            delta.segments, delta.words = self._timed(known, math.inf)
        return delta

    def release(self, segments: Iterable[Segment]) -> wire.TranscriptDelta:
        entries: list[tuple[Segment, int | None]] = [(segment, None) for segment in segments]
        return self.extend(entries, self._seconds_done, self._stated_duration)

    def note(self, summary: FileSummary, channel: int | None) -> None:
        self.language = self.language or summary.language
        self._unspellable = summary.unspellable
        self._warnings += summary.warnings
        self._alternatives += (
            wire.Alternative(text=entry.text, score=entry.score, channel=channel)
            for entry in summary.alternatives
        )

    def finish(self, duration: float, language: str, warnings: list[str]) -> wire.TranscriptDone:
        duration = round(duration, 6)
        warnings = self._warnings + keyword_warnings(self._fields) + warnings
        result = wire.Transcription(
            text="".join(self._text),
            usage=wire.DurationUsage(seconds=duration),
            logprobs=self._logprobs(self._segments),
            alternatives=self._alternatives or None,
            unspellable_keywords=list(self._unspellable) or None,
            warnings=list(dict.fromkeys(warnings)) or None,
            model=self._model,
        )
        if self._fields.response_format not in ("json", "text"):
            segments, words = self._timed(0, duration)
            result = wire.VerboseTranscription(
                **dict(result),
                task=self._task,
                language=language if self._task == "transcribe" else "english",
                duration=duration,
                segments=segments,
                words=words,
            )
        return wire.TranscriptDone(
            text=result.text, logprobs=result.logprobs, result=result, model=self._model
        )

    def _timed(self, first: int, duration: float) -> tuple[list[wire.Segment], list[wire.Word]]:
        """The segments from number `first` on, and their words."""
        entries = self._segments[first:]
        segments = [_segment(n, *entry, duration) for n, entry in enumerate(entries, first)]
        words = [
            wire_word(word, channel, duration)
            for segment, channel in entries
            for word in segment.words
        ]
        return segments, words

    def _logprobs(self, segments: list[tuple[Segment, int | None]]) -> list[wire.Logprob] | None:
        if "logprobs" not in self._fields.include:
            return None
        return word_logprobs(word for segment, _ in segments for word in segment.words)


def word_logprobs(words: Iterable[Word]) -> list[wire.Logprob]:
    return [
        wire.Logprob(
            token=word.text,
            bytes=list(word.text.encode()),
            logprob=math.log(max(word.confidence, 1e-9)),
        )
        for word in words
    ]


def wire_word(
    word: Word, channel: int | None = None, duration: float = math.inf, offset: float = 0
) -> wire.Word:
    return wire.Word(
        word=word.text,
        start=_time(word.start + offset, duration),
        end=_time(word.end + offset, duration),
        confidence=round(word.confidence, 4),
        channel=channel,
        joined=word.joined or None,
        speaker=word.speaker,
    )


def _segment(number: int, segment: Segment, channel: int | None, duration: float) -> wire.Segment:
    encoded = segment.text.encode()
    return wire.Segment(
        id=number,
        seek=round(segment.start * 100),
        start=_time(segment.start, duration),
        end=_time(segment.end, duration),
        text=segment.text,
        tokens=[token for word in segment.words for token in word.tokens],
        temperature=0,
        avg_logprob=segment.avg_logprob,
        compression_ratio=round(len(encoded) / len(zlib.compress(encoded)), 4),
        no_speech_prob=0,  # a segment exists only where there are words
        channel=channel,
        speaker=segment.speaker,
    )


def _time(seconds: float, duration: float) -> float:
    return min(round(seconds, 3), duration)
