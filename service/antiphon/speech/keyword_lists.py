"""Compiles keyword lists for many callers, within a bound on the memory that all of them take."""

import gc
import threading
from collections import Counter
from collections.abc import Callable, Collection
from typing import Any
from weakref import WeakKeyDictionary

from antiphon.errors import Overloaded
from antiphon.speech.single_flight import SingleFlightCache
from antiphon.speech.types import DecodeOptions
from antiphon.system.callers import caller_id
from antiphon.system.fair_queue import has_room
from antiphon.system.fair_share import FairThreads
from antiphon_kernels import Keywords, NGramLM

_CACHED_BYTES = 256 << 20
_MOST_BYTES = 768 << 20  # of the lists that are cached or in use
_BYTES_PER_CHARACTER = 50  # to expect of a list that is yet to be built
_BYTES_PER_LIST = 64 << 10  # so that there are never so many that adding them up is slow
# In characters. A long list takes seconds, and several times its size while it is built.
_SHORT, _LONG = 5_000, 200_000


class KeywordLists:
    def __init__(self, give_way: Callable[[], object]) -> None:
        """The build of any but a short list calls `give_way` now and then."""
        self._cache = SingleFlightCache[Keywords](_CACHED_BYTES)
        self._short_threads = FairThreads("short-keywords", 2)
        self._threads = FairThreads("keywords", 1, give_way=give_way)
        self._long_thread = FairThreads("long-keywords", 1, give_way=give_way)
        self._owners: WeakKeyDictionary[Keywords, str] = WeakKeyDictionary()
        self._lock = threading.Lock()

    async def get(self, decoder: Any, options: DecodeOptions) -> Keywords:
        characters, weights = options.keyword_characters, options.keyword_weights

        def build() -> tuple[Keywords, int]:
            self._check_room(characters * _BYTES_PER_CHARACTER)
            keywords = decoder.compile_keywords(options.keywords, weights, options.prompt)
            key_bytes = 4 * characters + 64 * len(options.keywords) + 160 * len(weights)
            size = keywords.nbytes + key_bytes + _BYTES_PER_LIST
            with self._lock:
                self._owners[keywords] = caller_id.get()
            return keywords, size

        # A list keeps its LM alive, and so keeps that id from being used again.
        key = id(decoder.fusion.lm), options.keywords, tuple(weights.items()), options.prompt
        lanes = self._short_threads, self._threads, self._long_thread
        threads = lanes[(characters > _SHORT) + (characters > _LONG)]
        return await self._cache.get(key, lambda: threads.run(characters, build))

    def keep_only(self, lms: Collection[NGramLM]) -> None:
        """Drop the lists that would keep other LMs alive."""
        self._cache.drop(lambda keywords: keywords.models.lm not in (None, *lms))

    def close(self) -> None:
        self._cache.cancel()

    def _check_room(self, size: int) -> None:
        if not self._has_room(size):
            gc.collect()  # a request that has ended may hold its list in a cycle
            if not self._has_room(size):
                raise Overloaded(
                    f"the keyword lists in use leave no room for this one, within the "
                    f"{_MOST_BYTES >> 20} MiB that a worker has for them",
                    param="keywords",
                    code="keywords_overloaded",
                )

    def _has_room(self, size: int) -> bool:
        held: Counter[str] = Counter()
        with self._lock:
            for keywords, caller in self._owners.items():
                held[caller] += keywords.nbytes
        return has_room(held, caller_id.get(), min(size, _MOST_BYTES - _CACHED_BYTES), _MOST_BYTES)
