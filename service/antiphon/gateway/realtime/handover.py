"""When a live stream leaves a worker that is stopping, and which audio the next one is resent."""

import asyncio
import time

import numpy as np

from antiphon.gateway.workers.replica import Replica
from antiphon.gateway.workers.served_model import ServedModel
from antiphon.speech import messages as m
from antiphon.speech.arrays import NO_SAMPLES, Samples
from antiphon.speech.sample_buffer import SampleBuffer

_ONSET_SECONDS = 1  # speech may have begun this long ago, and not be detected yet
_SHARE_OF_THE_DRAIN = 0.7  # after which an utterance is cut, so that its worker can finish it
_POLL_SECONDS = 0.02


class Handover:
    """It is told of all that one job is sent and gives."""

    def __init__(self, replica: Replica, model: ServedModel) -> None:
        self._replica, self._model = replica, model
        self._rate = replica.info.sample_rate or 16_000
        self._recent = SampleBuffer()
        self._detects_turns = True
        self._is_in_utterance = False
        self.is_due = False

    def note_input(self, piece: m.Input) -> None:
        if isinstance(piece, m.ConfigureStream):
            self._detects_turns = piece.turn_detection is not None
        elif isinstance(piece, m.Audio):
            self._recent.append(np.frombuffer(piece.samples, np.float32))
            self._recent.drop(self._recent.end - _ONSET_SECONDS * self._rate)
            self._is_in_utterance |= not self._detects_turns
        else:
            self._recent.drop(self._recent.end)
            self._is_in_utterance = False

    def note_event(self, event: m.Event) -> None:
        if isinstance(event, m.TurnEvent):
            if self._detects_turns:
                self._is_in_utterance = event.step != "committed"
            if event.step == "committed":
                self._recent.drop(round(event.seconds * self._rate))

    async def due(self) -> None:
        """Until the worker is stopping, another can take over, and no one is speaking."""
        seconds = await asyncio.shield(self._replica.drain_seconds)
        latest = time.monotonic() + _SHARE_OF_THE_DRAIN * seconds
        while not self._model.replicas or (self._is_in_utterance and time.monotonic() < latest):  # noqa: ASYNC110
            await asyncio.sleep(_POLL_SECONDS)
        self.is_due = True

    def audio_to_resend(self) -> Samples:
        """Once the job has ended: the latest audio, if no utterance has it."""
        return self._recent.read() if self.is_due else NO_SAMPLES
