"""Sends a manifest's clips to a service, and counts the errors in what comes back."""

import io
import logging
import re
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import soundfile

from antiphon.audio import AudioReader, TrackChoice
from antiphon.errors import InvalidRequest
from antiphon.evaluation.comparison import WerChange, wer_change
from antiphon.evaluation.manifest import ManifestClip
from antiphon.evaluation.scorer import TranscriptScorer
from antiphon.evaluation.wer import KeywordOutcome, WordErrors
from antiphon_client import ApiError, Client, TranscribeOptions
from antiphon_client.types.transcription import VerboseTranscription

log = logging.getLogger(__name__)

_AT_ONCE = 8  # enough for the service to fill its batches
_EXCERPT_RATE = 16_000
_CHANNEL_LABEL = re.compile(r"^\[channel \d+\] ", re.MULTILINE)


@dataclass
class EvaluationResult:
    errors: WordErrors = field(default_factory=WordErrors)
    # Each clip, with its transcript and the errors in that.
    transcripts: list[tuple[ManifestClip, str, int]] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)  # clips that could not be read
    unspellable: set[str] = field(default_factory=set)
    audio_seconds: float = 0.0
    seconds_taken: float = 0.0
    # For each keyword and outcome, the clip of each time that it came about.
    terms: dict[str, dict[KeywordOutcome, list[str]]] = field(default_factory=dict)

    def add(self, scorer: TranscriptScorer, clip: ManifestClip, transcript: str) -> None:
        before = self.errors.errors
        for term, outcome in scorer.add(self.errors, clip, _CHANNEL_LABEL.sub("", transcript)):
            self.terms.setdefault(term, {}).setdefault(outcome, []).append(clip.name)
        self.transcripts.append((clip, transcript, self.errors.errors - before))


def evaluate_clips(
    client: Client,
    clips: Sequence[ManifestClip],
    options: TranscribeOptions,
    *,
    keyword_weight: float,
    on_clip: Callable[[], None],
) -> EvaluationResult:
    """At a `keyword_weight` of 0, the clips' keywords are counted but not sent."""

    separate = options.get("channels") == "separate"
    track = TrackChoice(options.get("audio_track"), [*filter(None, [options.get("language")])])
    for_excerpts = options | TranscribeOptions(audio_track=None)  # which have only that track

    def transcribe(clip: ManifestClip) -> VerboseTranscription | str:
        weights = clip.keyword_weights(keyword_weight) if keyword_weight else {}
        try:
            audio = _audio(clip, separate, track)
            fields = options if isinstance(audio, Path) else for_excerpts
            return client.transcribe(audio, **fields | TranscribeOptions(keyword_weights=weights))
        except InvalidRequest as error:
            return str(error)
        except ApiError as error:
            if error.param not in ("file", "channels", "audio_track"):
                raise
            return f"{clip.name}: {error}"

    client.transcribe(_wav([0.0] * _EXCERPT_RATE), **for_excerpts)  # loads the LM, untimed
    evaluation, scorer = EvaluationResult(), TranscriptScorer(clips)
    started = time.perf_counter()
    pool = ThreadPoolExecutor(_AT_ONCE)
    try:
        for clip, result in zip(clips, pool.map(transcribe, clips), strict=True):
            if isinstance(result, str):
                evaluation.failures.append(result)
            else:
                evaluation.add(scorer, clip, result.text)
                for warning in result.warnings or ():
                    log.warning("%s: %s", clip.name, warning)
                evaluation.unspellable.update(result.unspellable_keywords or ())
                evaluation.audio_seconds += result.duration
            on_clip()
    finally:
        pool.shutdown(cancel_futures=True)
    evaluation.seconds_taken = time.perf_counter() - started
    return evaluation


def compare(
    clips: Sequence[ManifestClip], baseline: Sequence[str | None], result: Sequence[str | None]
) -> tuple[EvaluationResult, EvaluationResult, WerChange]:
    """Score two lists of the clips' transcripts, on those clips that both have."""
    scorer, sides, words = TranscriptScorer(clips), (EvaluationResult(), EvaluationResult()), []
    for clip, before, after in zip(clips, baseline, result, strict=True):
        if before is not None and after is not None:
            sides[0].add(scorer, clip, before)
            sides[1].add(scorer, clip, after)
            words.append(scorer.length(clip))
    if not words:
        raise InvalidRequest("the baseline has none of the clips that were transcribed")
    return *sides, wer_change(words, *([row[2] for row in side.transcripts] for side in sides))


def _audio(clip: ManifestClip, separate: bool, track: TrackChoice) -> Path | bytes:
    if clip.channel is None and not clip.span:
        return clip.path
    if clip.channel is not None or not separate:
        return _wav(clip.samples(_EXCERPT_RATE, track))
    try:
        with (
            clip.path.open("rb") as file,
            closing(AudioReader(file, _EXCERPT_RATE, track=track, start=0)) as reader,
        ):
            channels = range(reader.channels)
    except InvalidRequest as error:
        raise InvalidRequest(f"{clip.name}: {error}", param="file") from error
    sides = [replace(clip, channel=channel).samples(_EXCERPT_RATE, track) for channel in channels]
    return _wav(np.stack(sides, axis=1))


def _wav(samples: object) -> bytes:
    file = io.BytesIO()
    soundfile.write(file, samples, _EXCERPT_RATE, "FLOAT", format="WAV")
    return file.getvalue()
