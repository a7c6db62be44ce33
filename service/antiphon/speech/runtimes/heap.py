"""Giving back the memory that loading a model has freed."""

import ctypes
import sys


def trim_heap() -> None:
    """glibc keeps freed blocks that lie between live ones: gigabytes, after converting weights."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
