"""Sizes as people write them. Pydantic reads up to the first comma, and drops the rest."""

import re
from typing import Annotated

from pydantic import BeforeValidator, ByteSize, Field

_SIZE = re.compile(r"\s*([\d.][\d.,'’_\s]*?)\s*([kmgtpe]?(?:i?bit|i?b|i)?|bytes?)\s*", re.I)
_THOUSANDS = re.compile(r"[1-9]\d{0,2}([.,'’_\s])\d{3}(\1\d{3})*")
_DECIMAL = re.compile(r"\d*[.,]?\d+")


def _plain_size(value: object) -> object:
    """The same size with no thousands separators, and a point for its decimals."""
    if type(value) is float and value.is_integer():  # as 1e9 is in TOML
        value = int(value)
    if type(value) in (int, ByteSize):
        return value
    unreadable = ValueError(f'must be a number of bytes, or a size such as "512MiB", not "{value}"')
    if not (isinstance(value, str) and (size := _SIZE.fullmatch(value))):
        raise unreadable
    number, unit = size[1], re.sub("^bytes?$|(?<=i)$", "b", size[2].lower()) or "b"
    if grouped := _THOUSANDS.fullmatch(number):
        digits = number.replace(grouped[1], "")
        may_be_decimal = grouped[1] in ".," and not grouped[2] and unit != "b"
        if not may_be_decimal:
            return digits + unit
        if grouped[1] == ",":
            choices = f'"{digits} {size[2]}" or "{number.replace(",", ".")} {size[2]}"'
            raise ValueError(f'"{value}" is ambiguous: write {choices}')
    if not _DECIMAL.fullmatch(number) or (unit == "b" and not number.isdecimal()):
        raise unreadable
    return number.replace(",", ".") + unit


Size = Annotated[ByteSize, Field(gt=0), BeforeValidator(_plain_size)]
