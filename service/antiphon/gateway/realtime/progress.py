"""How much of a live stream's audio has come, and how much has its transcript."""

import re

from antiphon.audio.pcm import sample_rate_of
from antiphon.speech import messages as m
from antiphon_client.types.realtime import AudioFormat

_AUDIO_FIELD = re.compile(rb'"audio"\s*:\s*"')
_ENVELOPE_BYTES = 1024


class StreamProgress:
    """In seconds of stream time, so that a stream that is cut off can say where to go on from."""

    def __init__(self) -> None:
        self.sent = 0.0  # to workers
        self.transcribed = 0.0  # and all before this has had its final text
        self._taken = 0.0  # from the backlog
        self._waiting_bytes = 0  # of audio in the backlog
        self._undecoded_bytes = 0  # of the message that was taken last
        self._offset = 0.0
        self._ends: dict[int, float] = {}  # of committed items

    def note_queued(self, frame: bytes) -> None:
        self._waiting_bytes += _audio_bytes(frame)

    def note_taken(self, frame: bytes) -> None:
        self._undecoded_bytes = _audio_bytes(frame)
        self._waiting_bytes -= self._undecoded_bytes

    def note_appended(self, size: int, audio_format: AudioFormat) -> None:
        self._undecoded_bytes = 0
        self._taken += size / _bytes_per_second(audio_format)

    def note_event(self, event: m.Event) -> None:
        if isinstance(event, m.TurnEvent) and event.step == "committed":
            self._ends[event.item] = self._offset + event.seconds
        elif isinstance(event, m.ItemCompleted | m.ItemFailed):
            self.transcribed = self._ends.pop(event.item, self.transcribed)

    def note_job_finished(self) -> None:
        """The next worker counts from 0 again."""
        self.transcribed = self._offset = self.sent

    def untranscribed(self, audio_format: AudioFormat) -> float:
        waiting = (self._waiting_bytes + self._undecoded_bytes) / _bytes_per_second(audio_format)
        return max(0, self._taken + waiting - self.transcribed)


def _audio_bytes(frame: bytes) -> int:
    """Without parsing it: a whole backlog may have to be counted within a moment."""
    if not (field := _AUDIO_FIELD.search(frame, 0, _ENVELOPE_BYTES)):
        return 0
    end = max(field.end(), frame.find(b'"', field.end()))
    return (end - field.end()) * 3 // 4 - frame.count(b"=", end - 2, end)


def _bytes_per_second(audio_format: AudioFormat) -> int:
    return sample_rate_of(audio_format) * (2 if audio_format.type == "audio/pcm" else 1)
