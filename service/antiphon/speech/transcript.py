"""Decode the frames of one recording as they come, in memory that does not grow."""

from collections.abc import Iterable
from dataclasses import replace

from antiphon.speech.acoustic import AcousticModel
from antiphon.speech.arrays import LogProbs
from antiphon.speech.plans import Plan
from antiphon.speech.windows import WordCloser
from antiphon_kernels import Result, Vocabulary, Word

_WORD_ENDING_SECONDS = 1.0  # no word has a pause this long inside it


class Transcript:
    """One search, and so one LM context, from the first frame to the last.

    If it is fed under another plan, a new search takes over at the next gap between words.
    """

    def __init__(self, model: AcousticModel, plan: Plan, undecided_seconds: float) -> None:
        """A word is settled after `undecided_seconds`, even if the beam still disagrees."""
        self._vocab = model.vocab
        self._max_undecided = round(undecided_seconds / model.frame_seconds)
        self._closer = WordCloser(model.vocab, round(_WORD_ENDING_SECONDS / model.frame_seconds))
        self._frames = 0
        self._begin(plan)

    def feed(self, log_probs: LogProbs, plan: Plan) -> list[Word]:
        """Take more frames, and return the words that can no longer change."""
        log_probs, words = self._closer.feed(log_probs), []
        if plan is not self._plan:
            gap = _first_gap(log_probs, self._vocab)
            words = self._feed(log_probs[:gap]) + self.finish()[0]
            log_probs = log_probs[gap:]
            self._begin(plan)
        return words + self._feed(log_probs)

    def peek(self, tentative: LogProbs) -> list[Word]:
        """The best guess at the unsettled words, given frames that are not consumed."""
        return self._shifted(self._stream.peek(tentative).words)

    def finish(self) -> tuple[list[Word], Result]:
        """The last words, and the result that they came from."""
        result = self._stream.finish()
        return self._shifted(result.words), result

    def _begin(self, plan: Plan) -> None:
        self._plan = plan
        self._origin = self._frames
        self._stream = plan.decoder.stream(
            keywords=plan.keywords,
            n_best=plan.n_best,
            forget=True,
            max_undecided=self._max_undecided,
        )

    def _feed(self, log_probs: LogProbs) -> list[Word]:
        self._frames += len(log_probs)
        return self._shifted(self._stream.feed(log_probs)) if len(log_probs) else []

    def _shifted(self, words: Iterable[Word]) -> list[Word]:
        by = self._origin
        return [replace(word, start=word.start + by, end=word.end + by) for word in words]


def _first_gap(log_probs: LogProbs, vocab: Vocabulary) -> int:
    """The first frame that a word's end or start makes it safe to cut before."""
    labels = log_probs.argmax(1).tolist()
    return next((at for at, label in enumerate(labels) if vocab.spellings[label][:1] == " "), 0)
