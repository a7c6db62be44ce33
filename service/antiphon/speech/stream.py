"""One recording, of any length and for any family, from samples to segments."""

import asyncio
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from antiphon.speech.arrays import NO_SAMPLES, Samples
from antiphon.speech.batcher import LIVE_FINAL_SIZE, Batcher, file_size
from antiphon.speech.language_id import SAMPLE_CHARACTERS, detector_for, likeliest_language
from antiphon.speech.language_tracker import LanguageTracker
from antiphon.speech.missed_speech import FRAMINGS, Gap, GapFinder, with_words
from antiphon.speech.recognizer import (
    DecodeConfig,
    DecodedWords,
    Encoding,
    Hypothesis,
    Multilingual,
    Recognizer,
    Window,
    WindowDecoder,
    encode_takes_config,
)
from antiphon.speech.segments import Segmenter, SentenceCaser
from antiphon.speech.text.writer import TextWriter
from antiphon.speech.threads import decoding_threads, vad_threads
from antiphon.speech.types import Alternative, Segment, Word, join_words


class RecognitionStream:
    """Fed samples, then finished, and closed in any case.

    It keeps a few windows in the batcher, so that the model works while earlier ones are decoded.
    `config` may be changed, and applies to the audio that has not been decoded yet. Segments
    come verbatim, and `formatted` gives them in the form that was asked for.
    """

    def __init__(
        self,
        recognizer: Recognizer,
        batcher: Batcher,
        config: DecodeConfig,
        *,
        live_since: float | None = None,
        lead_in: Samples = NO_SAMPLES,
        languages: LanguageTracker | None = None,
    ) -> None:
        """`live_since` is where a live utterance starts in its stream, in seconds.

        `languages` is then that stream's.
        """
        self.config = config
        self.seconds_done = 0.0
        self.alternatives: tuple[Alternative, ...] = ()
        self._opening = ""  # of the text: enough to tell its language by
        self._languages = languages or LanguageTracker()
        self._recognizer, self._batcher = recognizer, batcher
        self._rate = recognizer.description.sample_rate
        self._is_live, self._offset = live_since is not None, live_since or 0.0
        self._windower = recognizer.windower(lead_in)
        self._decoder = recognizer.window_decoder(self._offset)
        self._gaps = GapFinder(self._rate, self._offset)
        self._caser = SentenceCaser.for_model(recognizer.description)
        self._segmenter = Segmenter(self._caser)
        known = recognizer.description.languages or (("en",) if self._caser.english else ())
        self.language_of = partial(likeliest_language, known, config.options.languages)
        self._writer = TextWriter(self.language_of)
        self._encoding: deque[tuple[Window, asyncio.Future[Encoding]]] = deque()
        self._window_count, self._seconds_served = 0, 0.0
        self._wants_alternatives = config.options.n_best > 1 and not self._is_live
        self._words: list[Word] = []  # all so far, only if alternatives are wanted

    async def feed(self, samples: Samples) -> list[Segment]:
        """Take more audio, and return the segments that can no longer change."""
        seconds = len(samples) / self._rate
        segments = await self._submit(await vad_threads.run(seconds, self._windower.feed, samples))
        while self._encoding and self._encoding[0][1].done():
            segments += await self._decode_oldest()
        return segments

    async def finish(self) -> list[Segment]:
        segments = await self._submit(await vad_threads.run(1, self._windower.finish))
        while self._encoding:
            segments += await self._decode_oldest()
        return segments

    @property
    def is_written(self) -> bool:
        default = self._recognizer.description.text_format
        return (self.config.options.text_format or default) == "written"

    def formatted(self, segments: Sequence[Segment]) -> tuple[Segment, ...]:
        """Call this once for each segment, in order. One of nothing but fillers is left out."""
        if not self.is_written:
            return tuple(segments)
        written = (self._writer.sentence(segment.words) for segment in segments)
        return tuple(Segment(tuple(words)) for words in written if words)

    def language(self) -> str | None:
        """That of most of the speech, if the model knows several."""
        if self._recognizer.description.is_autoregressive:
            return self._languages.commonest
        detector = detector_for(self._recognizer.description.languages)
        return detector.detect(self._opening, self.config.options.languages)

    def close(self) -> None:
        for _, future in self._encoding:
            if not future.cancel() and not future.cancelled():
                future.exception()  # no one is left to report it to

    async def _submit(self, windows: list[Window]) -> list[Segment]:
        segments = []
        for window in windows:
            is_whole = not self._window_count and window.start >= 0 and window.next_start is None
            self._window_count += 1
            self._encoding.append((window, self._encode(window, self.config, is_whole)))
            while len(self._encoding) > self._recognizer.windows_ahead:
                segments += await self._decode_oldest()
        return segments

    def _encode(
        self, window: Window, config: DecodeConfig, is_whole: bool = False
    ) -> asyncio.Future[Encoding]:
        is_decoded = encode_takes_config(self._recognizer, is_whole)
        self._seconds_served += len(window.samples) / self._rate
        size = LIVE_FINAL_SIZE if self._is_live else file_size(self._seconds_served)
        return self._batcher.submit(window.samples, size, config if is_decoded else None)

    async def _decode_oldest(self) -> list[Segment]:
        window, future = self._encoding.popleft()
        encoding = await self._in_its_language(window, await future)
        words, endings = await self._decode(self._decoder, window, encoding)
        if self.config.options.task != "translate":  # whose words are not timed one by one
            self._gaps.add(window)
        settled = len(words) - len(endings[0].words) if endings else len(words)
        words = await self._with_missed_words(words[:settled], is_last=False)
        if endings:
            ending = await self._with_missed_words(endings[0].words, is_last=True)
            found = [word for word in ending if word not in endings[0].words]
            words, endings = words + ending, [with_words(each, found) for each in endings]
        if window.next_start is not None:
            self.seconds_done = window.next_start / self._rate
            return self._remembered(self._segmenter.feed(words))
        self.seconds_done = window.end / self._rate
        end = self._offset + self.seconds_done  # which a model's last step may reach past
        words = [replace(word, end=min(word.end, end)) for word in words]
        segments = self._remembered(self._segmenter.feed(words) + self._segmenter.finish())
        if self._wants_alternatives:
            shared = self._words[: len(self._words) - len(endings[0].words)]
            seconds = self.seconds_done * len(endings)
            self.alternatives = await decoding_threads.run(seconds, self._n_best, shared, endings)
        return segments

    async def _in_its_language(self, window: Window, encoding: Encoding) -> Encoding:
        """Again, if the model took the window for a language that the recording makes unlikely."""
        log_probs = encoding.languages if isinstance(encoding, Multilingual) else None
        if not log_probs:
            return encoding
        seconds = sum(end - start for start, end in window.speech) / self._rate
        chosen = self._languages.choose(log_probs, seconds)
        if log_probs[chosen] == max(log_probs.values()):
            return encoding
        return await self._encode(window, self.config.in_language(chosen))

    async def _with_missed_words(self, final: Sequence[Word], is_last: bool) -> list[Word]:
        words = list(final)
        for framing in FRAMINGS:
            for gap in self._gaps.find(words, is_last, framing):
                words = sorted(words + await self._transcribe(gap), key=lambda word: word.start)
        self._gaps.advance(words)
        return words

    async def _transcribe(self, gap: Gap) -> list[Word]:
        encoding = await self._encode(gap.window, self.config.in_language(self._languages.current))
        decoder = self._recognizer.window_decoder(self._offset)
        return gap.fit((await self._decode(decoder, gap.window, encoding)).final)

    async def _decode(
        self, decoder: WindowDecoder, window: Window, encoding: Encoding
    ) -> DecodedWords:
        seconds = len(window.samples) / self._rate
        return await decoding_threads.run(seconds, decoder.decode, window, encoding, self.config)

    def _remembered(self, segments: list[Segment]) -> list[Segment]:
        words = [word for segment in segments for word in segment.words]
        if len(self._opening) < SAMPLE_CHARACTERS:
            self._opening += "".join(word.spaced for word in words)
        if self._wants_alternatives:
            self._words += words
        return segments

    def _n_best(self, shared: list[Word], endings: Sequence[Hypothesis]) -> tuple[Alternative, ...]:
        """Of those that differ only in what written text leaves out, the first stays."""
        scores: dict[str, float] = {}
        for ending in endings:
            words = shared + self._caser.apply(ending.words, after=shared[-1] if shared else None)
            if self.is_written:
                writer, segmenter = TextWriter(self.language_of), Segmenter(self._caser)
                segments = segmenter.feed(words) + segmenter.finish()
                words = [word for each in segments for word in writer.sentence(each.words)]
            scores.setdefault(join_words(words), float(ending.score))
        return tuple(Alternative(*entry) for entry in scores.items())
