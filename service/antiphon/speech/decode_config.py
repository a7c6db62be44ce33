"""From a request's options to a decoder that is ready for it: its LM compiled, its list built."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, Generic, TypeVar

from cachetools import LRUCache

from antiphon.errors import InvalidRequest
from antiphon.link.service import LmFetcher
from antiphon.speech.recognizer import DecodeConfig, Recognizer
from antiphon.speech.types import DecodeOptions, LmRef
from antiphon_kernels import DecodeError, Keywords, LmError, NGramLM
from antiphon_kernels.lm import load_builtin

Value = TypeVar("Value")

_CACHED_LMS = 8  # they are mapped files, so one that is idle costs little
_CACHED_KEYWORD_LISTS = 16  # for each LM


class _SingleFlightCache(Generic[Value]):
    """Makes each value once, however many wait for it, and keeps the most recently used.

    A waiter that is cancelled does not cancel the making. A failure is not kept.
    """

    def __init__(self, size: int) -> None:
        self._made: LRUCache[Hashable, Value] = LRUCache(size)
        self._making: dict[Hashable, asyncio.Task[Value]] = {}

    async def get(self, key: Hashable, make: Callable[[], Coroutine[Any, Any, Value]]) -> Value:
        if key in self._made:
            return self._made[key]
        if key not in self._making:
            self._making[key] = asyncio.create_task(make())
            self._making[key].add_done_callback(lambda _: self._keep(key))
        return await asyncio.shield(self._making[key])

    def cancel(self) -> None:
        for task in self._making.values():
            task.cancel()

    def _keep(self, key: Hashable) -> None:
        task = self._making.pop(key)
        if not task.cancelled() and task.exception() is None:
            self._made[key] = task.result()


_KeywordLists = _SingleFlightCache[Keywords]


class DecodeConfigBuilder:
    def __init__(self, recognizer: Recognizer, beam_size: int | None, fetch_lm: LmFetcher) -> None:
        """`beam_size` is for requests that name none."""
        self._recognizer, self._beam_size, self._fetch_lm = recognizer, beam_size, fetch_lm
        self._lists_with_no_lm = _KeywordLists(_CACHED_KEYWORD_LISTS)
        self._lms = _SingleFlightCache[tuple[NGramLM, _KeywordLists]](_CACHED_LMS)
        # Threads of their own, so that a large LM or list holds up no one's decoding.
        self._lm_threads = ThreadPoolExecutor(2, "compile-lm")
        self._keyword_threads = ThreadPoolExecutor(2, "compile-keywords")

    async def build(self, options: DecodeOptions) -> DecodeConfig:
        lm, lists = await self._load(options.lm) if options.lm else (None, self._lists_with_no_lm)
        if options.beam_size is None:
            options = replace(options, beam_size=self._beam_size)
        try:
            decoder = self._recognizer.make_decoder(lm, options)
            keywords = await self._keywords(decoder, lists, options)
        except DecodeError as error:
            raise InvalidRequest(str(error)) from error
        return DecodeConfig(options, decoder, lm, keywords)

    async def load_lm(self, ref: LmRef) -> NGramLM:
        return (await self._load(ref))[0]

    def close(self) -> None:
        self._lms.cancel()
        for threads in (self._lm_threads, self._keyword_threads):
            threads.shutdown(wait=False, cancel_futures=True)

    async def _load(self, ref: LmRef) -> tuple[NGramLM, _KeywordLists]:
        async def load() -> tuple[NGramLM, _KeywordLists]:
            path = None if ref.digest is None else await self._fetch_lm(ref.digest)
            loop = asyncio.get_running_loop()
            lm = await loop.run_in_executor(self._lm_threads, self._compile, ref, path)
            return lm, _KeywordLists(_CACHED_KEYWORD_LISTS)

        return await self._lms.get((ref.digest, ref.unit), load)

    def _compile(self, ref: LmRef, path: Path | None) -> NGramLM:
        vocab, name = self._recognizer.description.vocab, ref.filename or ref.name
        try:
            lm = load_builtin() if path is None else NGramLM.load(path, vocab, ref.unit, name=name)
            self._recognizer.make_decoder(lm, DecodeOptions())  # the first builds the lexicon
        except (LmError, DecodeError) as error:
            message = f"the LM {ref.name!r} cannot be used: {error}"
            raise InvalidRequest(message, param="lm", code="invalid_lm") from error
        return lm

    async def _keywords(
        self, decoder: Any, lists: _KeywordLists, options: DecodeOptions
    ) -> Keywords | None:
        phrases, weights, prompt = options.keywords, options.keyword_weights, options.prompt
        if not (phrases or weights or prompt):
            return None

        async def build() -> Keywords:
            compiling: Future[Keywords] = self._keyword_threads.submit(
                decoder.compile_keywords, phrases, weights, prompt
            )
            return await asyncio.wrap_future(compiling)

        return await lists.get((phrases, tuple(weights.items()), prompt), build)
