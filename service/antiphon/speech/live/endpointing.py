"""Divide a stream into utterances. No model, socket or clock in here."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from antiphon.speech.arrays import Samples
from antiphon.speech.sample_buffer import SampleBuffer
from antiphon.speech.speech_detection import CHUNK_SECONDS
from antiphon.speech.types import TurnDetection

_ONSET_CHUNKS = 2  # a click is shorter
_HYSTERESIS = 0.15  # speech goes on until its probability is this far below the threshold
_TRAILING_SECONDS = 0.3  # of the closing pause, at most, belong to the utterance
_LEAD_IN_SECONDS = 3.0  # the model recognises a short utterance much worse without them
_KEPT_SECONDS = 10.0  # of audio between utterances, in case the caller commits it
# So that speech with no pauses still gives final text, and in bounded memory:
_LONG_UTTERANCE_SECONDS = 25.0  # from then on a breath ends an utterance
_BREATH_SECONDS = 0.09
LONGEST_DETECTED_SECONDS = 60.0
LONGEST_MANUAL_SECONDS = 1800.0


@dataclass(frozen=True)
class UtteranceStart:
    """An utterance begins. The samples that follow are its own, until it is committed."""

    seconds: float
    lead_in: Samples  # what came just before, if detection made the cut and not the caller


@dataclass(frozen=True)
class TurnMark:
    step: Literal["speech_started", "speech_stopped", "committed"]
    seconds: float


Step = UtteranceStart | TurnMark | Samples


class Endpointer:
    """Fed samples and their probabilities of speech; returns the steps that follow."""

    def __init__(self, sample_rate: int, detection: TurnDetection | None) -> None:
        self.detection = detection
        self._rate = sample_rate
        self._pending = SampleBuffer()  # what has not been passed on
        self._past = SampleBuffer()  # the last of what has
        self._opened_at: int | None = None
        self._speaking = False
        self._origin = self._chunks = 0  # where the probabilities began, and their count
        self._loud_chunks = 0
        self._quiet_since: int | None = None

    def configure(self, detection: TurnDetection | None) -> None:
        """If this switches detection on, the probabilities must begin with the next sample."""
        if self.detection is None:
            self._origin, self._chunks, self._loud_chunks = self._pending.end, 0, 0
            self._quiet_since = None
        self.detection = detection

    def feed(self, samples: Samples, probabilities: Iterable[float] = ()) -> list[Step]:
        if self.detection is None:
            return self._feed_manual(samples)
        self._pending.append(samples)
        steps: list[Step] = []
        for probability in probabilities:
            self._chunks += 1
            if self._opened_at is None:
                steps += self._judge_silence(probability, self.detection)
            else:
                steps += self._judge_speech(probability, self.detection)
        if self._opened_at is None:
            kept = max(_KEPT_SECONDS, self.detection.prefix_padding_ms / 1000 + 1)
            self._take(self._pending.end - self._samples(kept))
        return steps

    @property
    def is_open(self) -> bool:
        return self._opened_at is not None

    def commit(self) -> list[Step]:
        """End the utterance here. Returns nothing if no audio has come since the last one."""
        if not self.is_open and not self._pending:
            return []
        steps = [*self._open(), *self._close(self._pending.end)]
        self.clear()
        return steps

    def clear(self) -> None:
        """Forget the open utterance, and the audio before the next."""
        self._take(self._pending.end)
        self._past = SampleBuffer()
        self._reset()

    def _feed_manual(self, samples: Samples) -> list[Step]:
        if not len(samples):
            return []
        self._pending.append(samples)
        steps: list[Step] = [*self._open(), self._take(self._pending.end)]
        if self._length(self._pending.end) >= LONGEST_MANUAL_SECONDS:
            steps += self._close(self._pending.end)
        return steps

    def _judge_silence(self, probability: float, detection: TurnDetection) -> list[Step]:
        # A chunk from before a commit or a clear must not open an utterance with no audio.
        is_new = self._chunk_end() > self._pending.start
        is_loud = is_new and probability >= detection.threshold
        self._loud_chunks = self._loud_chunks + 1 if is_loud else 0
        if self._loud_chunks < _ONSET_CHUNKS:
            return []
        onset = self._chunk_end(back=_ONSET_CHUNKS)
        self._take(onset - self._samples(detection.prefix_padding_ms / 1000))
        return [*self._open(), *self._judge_speech(probability, detection)]

    def _judge_speech(self, probability: float, detection: TurnDetection) -> list[Step]:
        assert self._opened_at is not None
        steps: list[Step] = []
        if probability >= detection.threshold:
            self._quiet_since = None
            if not self._speaking:
                self._speaking = True
                steps.append(TurnMark("speech_started", self._opened_at / self._rate))
        elif self._quiet_since is None:
            floor = max(detection.threshold - _HYSTERESIS, detection.threshold / 2)
            self._quiet_since = self._chunk_end(back=1) if probability < floor else None

        now = end = self._chunk_end()
        is_over = self._length(now) >= LONGEST_DETECTED_SECONDS
        if self._quiet_since is not None:
            pause = detection.silence_duration_ms / 1000
            if self._length(self._quiet_since) >= _LONG_UTTERANCE_SECONDS:
                pause = min(pause, _BREATH_SECONDS)
            # The rest of the pause stays pending, for the next utterance to begin with.
            end = min(now, self._quiet_since + self._samples(min(pause / 2, _TRAILING_SECONDS)))
            is_over |= now - self._quiet_since >= self._samples(pause)
        return [*steps, *self._close(end)] if is_over else [*steps, self._take(end)]

    def _open(self) -> list[Step]:
        if self.is_open:
            return []
        self._opened_at = self._pending.start
        return [UtteranceStart(self._opened_at / self._rate, self._past.read())]

    def _close(self, end: int) -> list[Step]:
        steps: list[Step] = [self._take(end)]
        seconds = self._pending.start / self._rate
        if self._speaking:
            steps.append(TurnMark("speech_stopped", seconds))
        self._reset()
        return [*steps, TurnMark("committed", seconds)]

    def _take(self, until: int) -> Samples:
        samples = self._pending.take(until)
        self._past.append(samples)
        self._past.drop(self._past.end - self._samples(_LEAD_IN_SECONDS))
        return samples

    def _reset(self) -> None:
        self._opened_at = self._quiet_since = None
        self._speaking, self._loud_chunks = False, 0

    def _chunk_end(self, back: int = 0) -> int:
        return self._origin + self._samples((self._chunks - back) * CHUNK_SECONDS)

    def _length(self, until: int) -> float:
        assert self._opened_at is not None
        return (until - self._opened_at) / self._rate

    def _samples(self, seconds: float) -> int:
        return round(seconds * self._rate)
