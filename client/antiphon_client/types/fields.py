"""What the request bodies share."""

from typing import Annotated, TypeVar

from pydantic import Field


def is_none(value: object) -> bool:
    """For `exclude_if`."""
    return value is None


Item = TypeVar("Item")

# A list whose check stops at its first bad item. A report on a million would take gigabytes.
Many = Annotated[list[Item], Field(fail_fast=True)]
