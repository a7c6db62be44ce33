"""How all of Antiphon's numba code is compiled and cached, and how arrays are handed to it."""

import hashlib
import re
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Function = TypeVar("Function", bound=Callable[..., Any])
Array = TypeVar("Array", bound=NDArray[Any])
Record: TypeAlias = Any  # one element of a structured array, whose fields numba makes attributes

# numba compiles a helper again for each mix of integer types, so they are all widened to one.
wide = cast(Callable[[int], int], np.int64)

# What does not allocate needs no reference counts.
_NO_ALLOCATION = {"_nrt": False, "no_cfunc_wrapper": True}
_OWN_IMPORT = re.compile(r"^from (antiphon[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It runs without the GIL, and may not allocate."""
    return _compile(function, _NO_ALLOCATION)


def math_kernel(**options: Any) -> Callable[[Function], Function]:
    """Like `kernel`, for floating-point loops: it may allocate, and reorder sums."""
    return lambda function: _compile(function, {"fastmath": {"reassoc", "contract"}} | options)


def helper(function: Function) -> Function:
    """Compile a function into the kernels that call it. Python cannot, which saves compile time."""
    options = {"forceinline": True, "no_cpython_wrapper": True, **_NO_ALLOCATION}
    return cast(Function, numba.njit(error_model="numpy", **options)(function))


def math_helper(function: Function) -> Function:
    """Like `helper`, but it may reorder sums, and meets no NaN. So its loops vectorise."""
    options = {"forceinline": True, "no_cpython_wrapper": True, **_NO_ALLOCATION}
    fastmath = {"reassoc", "contract", "nnan", "nsz"}
    return cast(Function, numba.njit(error_model="numpy", fastmath=fastmath, **options)(function))


def read_only(array: Array) -> Array:
    """A view that cannot be written. numba would compile again for each mix of the two kinds."""
    view = array.view()
    view.flags.writeable = False
    return view


def _compile(function: Function, options: dict[str, Any]) -> Function:
    # numba notices changes to a kernel's own file only, so the cached name depends on the others.
    function.__qualname__ += f"_{source_digest(function.__module__)}"
    options = {"nogil": True, "error_model": "numpy"} | options
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # no folder that numba could cache in is writable
        return cast(Function, numba.njit(**options)(function))


@cache
def source_digest(module: str) -> str:
    """A hash of a loaded module, and of all of Antiphon that its top-level imports reach."""
    sources: dict[str, str] = {}
    waiting = [module]
    while waiting:
        if (name := waiting.pop()) not in sources and (file := _source_file(name)):
            sources[name] = file.read_text(encoding="utf-8")
            for package, names in _OWN_IMPORT.findall(sources[name]):
                waiting += [package, *(f"{package}.{each}" for each in re.findall(r"\w+", names))]
    return hashlib.sha256(repr(sorted(sources.items())).encode()).hexdigest()[:8]


def _source_file(module: str) -> Path | None:
    """Found by name, since what is loaded so far depends on the order of a program's imports."""
    top, *inner = module.split(".")
    if not inner or top not in sys.modules:
        file = getattr(sys.modules.get(module), "__file__", None)
        return Path(file) if file else None
    place = Path(sys.modules[top].__path__[0], *inner)
    files = place / "__init__.py", place.with_suffix(".py")
    return next((file for file in files if file.is_file()), None)
