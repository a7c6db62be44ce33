"""What the gateway tells the process that builds an LM, and what it gets back."""

from typing import Literal

from msgspec import Struct

from antiphon.link.messages import JobFailure


class LmBuildRequest(Struct, frozen=True):
    name: str
    upload: str
    output: str
    max_bytes: int
    tokens: tuple[str, ...]
    blank: int
    unit: Literal["word", "token"] | None
    order: int | None
    prune: tuple[int, ...]
    base: str | None  # the built-in LM's name, or a file


class LmBuildResult(Struct, frozen=True):
    built: bool = False  # False: the upload is an LM already
    failure: JobFailure | None = None
