"""Keeps a recording in its language, for a model that judges each window by itself. No I/O."""

from collections import defaultdict
from collections.abc import Mapping

# A word or two could be of many languages, and whole sentences could not. So after this many
# seconds in one language, another must be about 150 times as likely to take over.
_SETTLED_SECONDS = 6.0
_STAYING_LOG_ODDS = 5.0


class LanguageTracker:
    def __init__(self) -> None:
        self._seconds: dict[str, float] = defaultdict(float)
        self.current: str | None = None

    @property
    def commonest(self) -> str | None:
        return max(self._seconds, key=self._seconds.__getitem__, default=None)

    def choose(self, log_probs: Mapping[str, float], seconds: float) -> str:
        """The language of the next window, which holds so many seconds of speech."""

        def merit(code: str) -> float:
            settled = min(self._seconds.get(code, 0) / _SETTLED_SECONDS, 1.0)
            return log_probs[code] + _STAYING_LOG_ODDS * settled

        self.current = max(log_probs, key=merit)
        self._seconds[self.current] += seconds
        return self.current
