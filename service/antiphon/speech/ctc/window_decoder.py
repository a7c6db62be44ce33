"""Decodes the frames of one recording as they come, in memory that does not grow."""

from collections.abc import Iterable

import antiphon_kernels
from antiphon.speech.arrays import LogProbs
from antiphon.speech.ctc.windows import FrameGrid, FrameSplicer, PauseSpaceInserter, first_word_gap
from antiphon.speech.recognizer import DecodeConfig, DecodedWords, Hypothesis, Window
from antiphon.speech.types import Word
from antiphon_kernels import Result

_UNDECIDED_SECONDS = 20.0
_WORD_ENDING_SECONDS = 1.0  # no word has a pause this long inside it


class CtcWindowDecoder:
    def __init__(self, grid: FrameGrid, offset: float) -> None:
        self._grid = grid
        self._splicer = FrameSplicer(grid.vocab)
        self._search = StreamingSearch(grid, offset, _UNDECIDED_SECONDS)

    def decode(
        self, window: Window, encoding: LogProbs | Result | None, config: DecodeConfig
    ) -> DecodedWords:
        if isinstance(encoding, Result):
            return self._search.words_of(encoding)
        hop = self._grid.hop
        if encoding is None:
            encoding = self._grid.silence(window.end - window.start)
        stride = None if window.next_start is None else (window.next_start - window.start) // hop
        frames = self._splicer.feed(encoding, stride)[max(0, -window.start // hop) :]
        words = self._search.feed(frames, config)
        if stride is not None:
            return DecodedWords(words)
        last_words, endings = self._search.finish()
        return DecodedWords(words + last_words, endings)


class StreamingSearch:
    """Fed frames, it gives words in seconds.

    If it is fed under another config, a new search takes over at the next gap between words.
    """

    def __init__(self, grid: FrameGrid, offset: float, undecided_seconds: float) -> None:
        """A word is settled after `undecided_seconds`, even if the beam still disagrees."""
        self._grid, self._offset = grid, offset
        self._max_undecided = grid.frames(undecided_seconds)
        self._spaces = PauseSpaceInserter(grid.vocab, grid.frames(_WORD_ENDING_SECONDS))
        self._config: DecodeConfig | None = None
        self._frames = self._origin = 0  # fed so far, and where the present search began

    def feed(self, log_probs: LogProbs, config: DecodeConfig) -> list[Word]:
        """Take more frames, and return the words that can no longer change."""
        log_probs, words = self._spaces.feed(log_probs), []
        if config is not self._config:
            if self._config is not None:
                gap = first_word_gap(log_probs, self._grid.vocab)
                words = self._feed(log_probs[:gap]) + self.finish().final
                log_probs = log_probs[gap:]
            self._begin(config)
        return words + self._feed(log_probs)

    def peek(self, tentative: LogProbs) -> list[Word]:
        """The best guess at the unsettled words, given frames that are not consumed."""
        return self._in_seconds(self._stream.peek(tentative).words)

    def finish(self) -> DecodedWords:
        return self.words_of(self._stream.finish())

    def words_of(self, result: Result) -> DecodedWords:
        endings = [Hypothesis(self._in_seconds(r.words), r.score) for r in result.alternatives]
        return DecodedWords(list(endings[0].words), endings)

    def _begin(self, config: DecodeConfig) -> None:
        self._config, self._origin = config, self._frames
        self._stream = config.decoder.stream(
            keywords=config.keywords,
            n_best=config.options.n_best,
            forget=True,
            max_undecided=self._max_undecided,
        )

    def _feed(self, log_probs: LogProbs) -> list[Word]:
        self._frames += len(log_probs)
        return self._in_seconds(self._stream.feed(log_probs)) if len(log_probs) else []

    def _in_seconds(self, words: Iterable[antiphon_kernels.Word]) -> list[Word]:
        def seconds(frame: int) -> float:
            return round(self._offset + (self._origin + frame) * self._grid.frame_seconds, 3)

        return [
            Word(w.text, seconds(w.start), seconds(w.end), w.confidence, w.tokens, w.is_keyword)
            for w in words
        ]
