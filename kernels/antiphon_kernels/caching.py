"""Keeps what is derived from a large object, such as an LM, for as long as that object lives."""

import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

Function = TypeVar("Function", bound=Callable[..., Any])


def cache_while_alive(function: Function) -> Function:
    """Like `functools.cache`, but the first argument is held weakly, and each result is made once.

    Neither a result nor another argument may refer to the first, or it would never be freed.
    """
    results: WeakKeyDictionary[Any, dict[Any, Any]] = WeakKeyDictionary()
    making = threading.RLock()

    def cached(owner: Any, *arguments: Any) -> Any:
        known = results.setdefault(owner, {})
        if arguments not in known:  # a hit does not wait for another thread's miss
            with making:
                if arguments not in known:
                    known[arguments] = function(owner, *arguments)
        return known[arguments]

    return cast(Function, cached)
