"""From a request's options to a decoder that is ready for it: its LM compiled, its list built."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from antiphon.errors import InvalidRequest
from antiphon.speech.once import OnceCache
from antiphon.speech.types import DecodeOptions, LmRef
from antiphon_kernels import CtcDecoder, Keywords, NGramLM, Vocabulary
from antiphon_kernels.errors import DecodeError, LmError
from antiphon_kernels.lm import load_builtin

_CACHED_LMS = 8  # they are mapped files, so one that is idle costs little
_CACHED_KEYWORD_LISTS = 16  # for each LM


@dataclass(frozen=True, eq=False)
class Plan:
    """How one request is decoded. It keeps its version of the LM alive."""

    decoder: CtcDecoder
    lm: NGramLM | None
    beam_size: int | None
    keywords: Keywords | None
    n_best: int

    @property
    def unspellable(self) -> tuple[str, ...]:
        return () if self.keywords is None else tuple(self.keywords.unspellable)


@dataclass(frozen=True)
class _Loaded:
    lm: NGramLM | None
    keyword_lists: OnceCache[Keywords] = field(
        default_factory=lambda: OnceCache(_CACHED_KEYWORD_LISTS)
    )


class Planner:
    def __init__(
        self, vocab: Vocabulary, beam_size: int | None, fetch_lm: Callable[[str], Awaitable[Path]]
    ) -> None:
        self._vocab = vocab
        self._beam_size = beam_size
        self._fetch_lm = fetch_lm
        self._no_lm = _Loaded(None)
        self._lms: OnceCache[_Loaded] = OnceCache(_CACHED_LMS)
        # Threads of their own, so that a large LM or list holds up no one's decoding.
        self._lm_threads = ThreadPoolExecutor(2, "compile-lm")
        self._keyword_threads = ThreadPoolExecutor(2, "compile-keywords")

    async def plan(self, options: DecodeOptions) -> Plan:
        loaded = self._no_lm if options.lm is None else await self._loaded(options.lm)
        beam_size = self._beam_size if options.beam_size is None else options.beam_size
        try:
            decoder = CtcDecoder(
                self._vocab,
                lm=loaded.lm,
                lm_weight=options.lm_weight,
                word_bonus=options.word_bonus,
                beam_size=beam_size,
                backend="cpu",
            )
            keywords = await self._keywords(decoder, loaded, options)
        except DecodeError as error:
            raise InvalidRequest(str(error)) from error
        return Plan(decoder, loaded.lm, beam_size, keywords, options.n_best)

    async def lm(self, ref: LmRef) -> NGramLM:
        lm = (await self._loaded(ref)).lm
        assert lm is not None
        return lm

    def close(self) -> None:
        self._lms.cancel()
        for threads in (self._lm_threads, self._keyword_threads):
            threads.shutdown(wait=False, cancel_futures=True)

    async def _loaded(self, ref: LmRef) -> _Loaded:
        async def load() -> _Loaded:
            path = None if ref.digest is None else await self._fetch_lm(ref.digest)
            loop = asyncio.get_running_loop()
            return _Loaded(await loop.run_in_executor(self._lm_threads, self._compile, ref, path))

        return await self._lms.get((ref.digest, ref.unit), load)

    def _compile(self, ref: LmRef, path: Path | None) -> NGramLM:
        try:
            if path is None:
                lm = load_builtin()
            else:
                lm = NGramLM.load(path, self._vocab, ref.unit, name=ref.filename or ref.name)
            CtcDecoder(self._vocab, lm)  # the first decoder builds the LM's spelling trie
        except (LmError, DecodeError) as error:
            message = f"the LM {ref.name!r} cannot be used: {error}"
            raise InvalidRequest(message, param="lm", code="invalid_lm") from error
        return lm

    async def _keywords(
        self, decoder: CtcDecoder, loaded: _Loaded, options: DecodeOptions
    ) -> Keywords | None:
        phrases, weights, prompt = options.keywords, options.keyword_weights, options.prompt
        if not (phrases or weights or prompt):
            return None

        async def build() -> Keywords:
            return await asyncio.get_running_loop().run_in_executor(
                self._keyword_threads, decoder.compile_keywords, phrases, weights, prompt
            )

        return await loaded.keyword_lists.get((phrases, tuple(weights.items()), prompt), build)
