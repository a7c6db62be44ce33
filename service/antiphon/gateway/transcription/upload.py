"""A request's audio as a temporary file, whether it came in a form or in base64."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO

from antiphon.chat.image_sources import from_base64, from_data_url, is_data_url
from antiphon.errors import Unavailable
from antiphon.speech.alignment.script import Script
from antiphon_client.types.transcription import Task, TranscriptionRequest


@dataclass(frozen=True)
class AudioUpload:
    file: IO[bytes]
    fields: TranscriptionRequest
    warnings: list[str]
    task: Task = "transcribe"
    name: str = ""  # the file's, as the caller gave it
    script: Script | None = None  # the text to align to it


@contextmanager
def spooling() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Unavailable(f"the audio could not be spooled: {error.strerror}") from error


def spooled(text: str) -> IO[bytes]:
    """A temporary file of the audio in a data URL, or in plain base64. Blocks."""
    return spooled_bytes(from_data_url(text) if is_data_url(text) else from_base64(text))


def spooled_bytes(data: bytes) -> IO[bytes]:
    with spooling():
        file = tempfile.TemporaryFile()  # noqa: SIM115 (the caller closes it)
        file.write(data)
        file.flush()
    return file
