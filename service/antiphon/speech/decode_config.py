"""From a request's options to a decoder that is ready for it: its LM compiled, its list built."""

import asyncio
import gc
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path

from antiphon.errors import InvalidRequest
from antiphon.link.service import LmDamaged, LmFetcher
from antiphon.speech.keyword_lists import KeywordLists
from antiphon.speech.recognizer import DecodeConfig, Recognizer
from antiphon.speech.single_flight import SingleFlightCache
from antiphon.speech.types import DecodeOptions, LmRef
from antiphon.system.fair_share import FairThreads
from antiphon_kernels import DecodeError, LmError, NGramLM
from antiphon_kernels.lm import load_builtin

_CACHED_LM_BYTES = 4 << 30  # most of which are mapped files, and cost little while idle
_BYTES_PER_LM = 16 << 20  # for its open file and tables; so at most 256 are kept
_SMALL_LM_BYTES = 4 << 20
_FEW_CHARACTERS = 5_000


class DecodeConfigBuilder:
    def __init__(
        self,
        recognizer: Recognizer,
        beam_size: int | None,
        fetch_lm: LmFetcher,
        give_way: Callable[[], object] = lambda: None,
    ) -> None:
        """`beam_size` is for requests that name none. Long builds call `give_way` now and then."""
        self._recognizer, self._beam_size, self._fetch_lm = recognizer, beam_size, fetch_lm
        self._lms = SingleFlightCache[NGramLM](_CACHED_LM_BYTES)
        self._lists = KeywordLists(give_way)
        # Threads of their own, so that a large LM or list holds up no one's decoding.
        self._lm_threads = FairThreads("compile-lm", 2, size_classes=(_SMALL_LM_BYTES,))
        self._decoder_threads = FairThreads("make-decoder", 1, size_classes=(_FEW_CHARACTERS,))

    async def build(self, options: DecodeOptions) -> DecodeConfig:
        lm = await self.load_lm(options.lm) if options.lm else None
        if options.beam_size is None:
            options = replace(options, beam_size=self._beam_size)
        characters, make = options.keyword_characters, self._recognizer.make_decoder
        try:
            if not characters:
                return DecodeConfig(options, make(lm, options), lm, None)
            decoder = await self._decoder_threads.run(characters, make, lm, options)
            return DecodeConfig(options, decoder, lm, await self._lists.get(decoder, options))
        except DecodeError as error:
            raise InvalidRequest(str(error)) from error
        finally:
            if lm:
                self._lists.keep_only(self._lms.values())

    async def load_lm(self, ref: LmRef) -> NGramLM:
        try:
            return await self._lms.get((ref.digest, ref.unit), lambda: self._load(ref))
        except LmDamaged as error:
            raise error.explained(ref.name, is_upload=ref.is_upload) from error

    def keep_lms(self, digests: Collection[str]) -> None:
        self._lms.drop_keys(lambda key: key[0] is not None and key[0] not in digests)
        self._lists.keep_only(self._lms.values())
        # A request that has failed or is ending may hold its LM in a cycle.
        asyncio.get_running_loop().call_later(0.5, gc.collect)

    def close(self) -> None:
        self._lms.cancel()
        self._lists.close()

    async def _load(self, ref: LmRef, *, may_retry: bool = True) -> tuple[NGramLM, int]:
        path = None if ref.digest is None else await self._fetch_lm(ref.digest)
        try:
            cost = path.stat().st_size if path else 0
            return await self._lm_threads.run(cost, self._compile, ref, path)
        except (InvalidRequest, FileNotFoundError):
            if may_retry and path and not path.exists():  # others clear the cache too
                return await self._load(ref, may_retry=False)
            raise

    def _compile(self, ref: LmRef, path: Path | None) -> tuple[NGramLM, int]:
        vocab, name = self._recognizer.description.vocab, ref.filename or ref.name
        try:
            lm = load_builtin() if path is None else NGramLM.load(path, vocab, ref.unit, name=name)
            # The first decoder builds the lexicon.
            fusion = self._recognizer.make_decoder(lm, DecodeOptions()).fusion
        except (LmError, DecodeError) as error:
            message = f"the LM {ref.name!r} cannot be used: {error}"
            raise InvalidRequest(message, param="lm", code="invalid_lm") from error
        return lm, fusion.nbytes + _BYTES_PER_LM
