"""Transcribes clips of up to 30 seconds in batches, and again another way if that goes wrong."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from torch import Tensor

from antiphon.speech.arrays import Samples
from antiphon.speech.recognizer import DecodeConfig, Hypothesis, ModelDescription
from antiphon.speech.types import Word, join_words
from antiphon.speech.whisper import hallucinations
from antiphon.speech.whisper.alignment import token_starts
from antiphon.speech.whisper.backends.base import NONE, Backend, Session, Suppression
from antiphon.speech.whisper.fusion import CappedScorer, is_fused
from antiphon.speech.whisper.search import BeamSearch, SearchRow, TokenPath
from antiphon.speech.whisper.tokens import Prompter
from antiphon.speech.whisper.words import timed_words

# The shortened context: the clip and some silence, but no less than the second.
_SILENCE_SECONDS, _LEAST_SECONDS = 2.5, 15.0
_TEMPERATURES = (0.2, 0.6, 1.0)
_TOKENS_PER_SECOND, _SPARE_TOKENS = 40, 24  # a script that is spelled in bytes needs so many
_CONTROL_TOKENS = 5  # of a prefix, at most


class Attempt(NamedTuple):
    frames: int
    context: Sequence[int]  # the prompt's tokens
    temperature: float


@dataclass(frozen=True)
class ClipTranscript:
    hypotheses: list[Hypothesis]  # best first, in seconds from the clip's start; at least one
    languages: dict[str, float]  # the log-probability of each that was considered
    avg_logprob: float
    is_runaway: bool = False
    is_unsure: bool = False
    is_echo: bool = False
    attempts: int = 1

    @property
    def rank(self) -> tuple[bool, bool, float]:
        return not self.is_runaway, not self.is_echo, self.avg_logprob


@dataclass
class _Job:
    clip: Samples
    config: DecodeConfig
    attempts: list[Attempt]  # the next one first
    encoded: dict[int, Tensor]  # by frames
    results: list[ClipTranscript] = field(default_factory=list)

    @property
    def beam_size(self) -> int:
        return int(self.config.decoder.beam_size)


class Transcriber:
    """Can be shared between threads."""

    def __init__(
        self, backend: Backend, prompter: Prompter, model: ModelDescription, shortens: bool
    ) -> None:
        """If it `shortens`, the encoder is first given less silence than makes up 30 seconds."""
        self.backend, self.prompter, self._model = backend, prompter, model
        self._shortens, self._frame_seconds = shortens, backend.hop / model.sample_rate

    def encode(self, clip: Samples) -> Tensor:
        """For `transcribe`, to save it the work."""
        return self.backend.encode(clip, self._first_frames(clip))

    def transcribe(
        self,
        clips: Sequence[Samples],
        configs: Sequence[DecodeConfig],
        encoded: Sequence[Tensor] = (),
    ) -> list[ClipTranscript]:
        jobs = [
            _Job(clip, config, self._attempts(clip, config), {})
            for clip, config in zip(clips, configs, strict=True)
        ]
        for job, frames in zip(jobs, encoded, strict=False):
            job.encoded[len(frames)] = frames
        while waiting := [job for job in jobs if job.attempts]:
            for batch in self._batches(waiting):
                for job, result in zip(batch, self._run(batch), strict=True):
                    job.results.append(result)
                    job.attempts = _worth_trying(job.attempts, result)
        best = [max(job.results, key=lambda result: result.rank) for job in jobs]
        return [
            replace(each, attempts=len(job.results)) for each, job in zip(best, jobs, strict=True)
        ]

    def _first_frames(self, clip: Samples) -> int:
        seconds = max(len(clip) / self._model.sample_rate + _SILENCE_SECONDS, _LEAST_SECONDS)
        full = self.backend.dimensions.frames
        return min(round(seconds / self._frame_seconds), full) if self._shortens else full

    def _attempts(self, clip: Samples, config: DecodeConfig) -> list[Attempt]:
        full, asked = self.backend.dimensions.frames, config.options.temperature
        options = config.options
        context = self.prompter.context(None if options.prompt_is_script else options.prompt)
        attempts = [
            Attempt(self._first_frames(clip), context, asked),
            Attempt(full, context, asked),
            Attempt(full, [], asked),
            *(Attempt(full, [], hotter) for hotter in _TEMPERATURES if hotter > asked),
        ]
        return [each for index, each in enumerate(attempts) if each not in attempts[:index]]

    def _max_tokens(self, job: _Job) -> int:
        room = self.prompter.max_tokens - len(job.attempts[0].context) - _CONTROL_TOKENS
        seconds = len(job.clip) / self._model.sample_rate
        return min(room, _SPARE_TOKENS + round(_TOKENS_PER_SECOND * seconds))

    def _capacity(self, jobs: Sequence[_Job]) -> int:
        """The nodes of a clip's tree: one to detect its language, its prefix, and its beams."""
        prefix = max(len(job.attempts[0].context) for job in jobs) + _CONTROL_TOKENS
        return 1 + prefix + jobs[0].beam_size * max(map(self._max_tokens, jobs))

    def _batches(self, jobs: Sequence[_Job]) -> Iterator[list[_Job]]:
        groups = defaultdict(list)
        for job in jobs:
            groups[job.config.lm, job.beam_size, job.config.options.n_best].append(job)
        for group in groups.values():
            most = self.backend.max_clips(self._capacity(group))
            yield from (group[first : first + most] for first in range(0, len(group), most))

    def _run(self, jobs: Sequence[_Job]) -> list[ClipTranscript]:
        """Each job's next attempt."""
        for job in jobs:
            if (frames := job.attempts[0].frames) not in job.encoded:
                job.encoded = {frames: self.backend.encode(job.clip, frames)}
        encoded = [job.encoded[job.attempts[0].frames] for job in jobs]
        options = [job.config.decoder.options(job.config.keywords) for job in jobs]
        first, fusion = jobs[0].config, jobs[0].config.decoder.tables
        needs_scorer = any(is_fused(fusion, each) for each in options)
        scorer = CappedScorer(fusion, options) if needs_scorer else None
        with self.backend.session(encoded, self._capacity(jobs)) as session:
            detected = self._detect_languages(session, jobs)
            rows = [
                self._row(job, languages)
                for job, (languages, _) in zip(jobs, detected, strict=True)
            ]
            beam_size, n_best = jobs[0].beam_size, first.options.n_best
            found = BeamSearch(session, rows, scorer, self.prompter.end, beam_size, n_best).run()
            return [
                self._transcript(session, clip, job, found[clip], *detected[clip])
                for clip, job in enumerate(jobs)
            ]

    def _detect_languages(
        self, session: Session, jobs: Sequence[_Job]
    ) -> list[tuple[dict[str, float], float]]:
        """What follows a bare start: each language's log-probability, and that of no speech."""
        starts = np.full((len(jobs), 1), self.prompter.start)
        found = session.run(
            session.tree.add(starts, np.full_like(starts, NONE)), 1, Suppression.NOTHING
        )
        detected, ids = [], self.prompter.languages
        for job, [tokens], [log_probs] in zip(
            jobs, *(each.tolist() for each in found), strict=True
        ):
            listed = dict(zip(tokens, log_probs, strict=True))
            codes = job.config.options.languages or self._model.languages
            languages = {
                code: listed.get(ids[code], log_probs[-1]) for code in codes if code in ids
            }
            no_speech = math.exp(listed.get(self.prompter.no_speech, -math.inf))
            detected.append((languages or {"en": 0.0}, no_speech))
        return detected

    def _row(self, job: _Job, languages: dict[str, float]) -> SearchRow:
        attempt, options = job.attempts[0], job.config.options
        prefix = self.prompter.prefix(attempt.context, _likeliest(languages), options.task)
        # A caller who asks for sampling wants another result each time, and no one else does.
        rng = np.random.default_rng(None if options.temperature else len(job.results))
        return SearchRow(prefix, self._max_tokens(job), attempt.temperature, rng)

    def _transcript(
        self,
        session: Session,
        clip: int,
        job: _Job,
        paths: list[TokenPath],
        languages: dict[str, float],
        no_speech: float,
    ) -> ClipTranscript:
        best, options = paths[0], job.config.options
        if hallucinations.is_silence(best, no_speech):
            return ClipTranscript([Hypothesis([], 0.0)], {}, 0.0)
        language = "en" if options.task == "translate" else _likeliest(languages)
        frames = math.ceil(len(job.clip) / self.backend.hop)

        def words_of(path: TokenPath) -> list[Word]:
            starts = token_starts(session.alignment_scores(clip, path.nodes)[:, :, :frames])
            seconds = [start * self._frame_seconds for start in starts]
            return timed_words(path, seconds, self._model.vocab, job.config.keywords, language)

        words = words_of(best)
        is_well_timed = options.task == "transcribe" and self.backend.dimensions.names_its_heads
        by_text: dict[str, Hypothesis] = {}
        for path in paths:
            kept = words if path is best else words_of(path)
            kept = hallucinations.without_crowds(kept) if is_well_timed else kept
            by_text.setdefault(join_words(kept), Hypothesis(kept, path.score))
            if len(by_text) == options.n_best:
                break
        hypotheses = list(by_text.values())
        lost_words = len(hypotheses[0].words) < len(words)
        return ClipTranscript(
            hypotheses,
            languages,
            best.avg_logprob,
            is_runaway=hallucinations.is_runaway(best, words) or lost_words,
            is_unsure=hallucinations.is_unsure(best),
            is_echo=hallucinations.is_echo(best, job.attempts[0].context),
        )


def _likeliest(languages: dict[str, float]) -> str:
    return max(languages, key=languages.__getitem__)


def _worth_trying(attempts: Sequence[Attempt], result: ClipTranscript) -> list[Attempt]:
    """Those after the first, which gave this result."""
    if result.is_echo:
        return [attempt for attempt in attempts[1:] if not attempt.context]
    return list(attempts[1:]) if result.is_runaway or result.is_unsure else []
