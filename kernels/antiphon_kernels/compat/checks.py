"""Checks arguments, and refuses them under the names that pyctcdecode gives them."""

import math
from collections.abc import Iterable
from typing import Any

from antiphon_kernels.errors import DecodeError

MAX_WEIGHT = 1e3  # far past where a weight decides everything, and safe in float32


def check_number(
    name: str, value: Any, least: float = -MAX_WEIGHT, most: float = MAX_WEIGHT
) -> float:
    try:
        number = math.nan if isinstance(value, str | bytes) else float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not least <= number <= most:
        raise DecodeError(f"{name} must be a number from {least:g} to {most:g}, not {value!r}")
    return number


def check_flag(name: str, value: Any) -> bool:
    if value not in (True, False):
        raise DecodeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def check_strings(name: str, values: Any) -> list[str]:
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise DecodeError(f"{name} must be a list of strings, not {values!r:.60}")
    strings = list(values)
    for value in strings:
        if not isinstance(value, str):
            raise DecodeError(f"{name} must hold only strings, not {value!r:.60}")
    return strings
