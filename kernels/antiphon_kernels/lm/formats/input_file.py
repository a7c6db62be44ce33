"""An LM or a text that is read in blocks, within a limit on its size."""

import codecs
import mmap
import os
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path

from antiphon_kernels.errors import LmError
from antiphon_kernels.files import read_blocks

File = str | os.PathLike[str]

MAX_BYTES = 4 << 30


class InputFile:
    """A file to read: plain, gzip, bzip2 or xz, told apart by content.

    `name` stands for it in messages, and `max_bytes` limits its unpacked size.
    """

    def __init__(self, path: File, name: str | None = None, max_bytes: int = MAX_BYTES) -> None:
        self.path = Path(path)
        self.name = name or str(path)
        self.max_bytes = max_bytes

    def error(self, cause: str, line: int | None = None) -> LmError:
        return LmError(f"{self.name}, line {line}: {cause}" if line else f"{self.name}: {cause}")

    def check_size(self, size: int) -> None:
        if size > self.max_bytes:
            raise self.error(f"unpacked, it is larger than the limit of {self.max_bytes:,} bytes")

    def blocks(self, on_read: Callable[[int], None] | None = None) -> Iterator[bytes]:
        """The unpacked bytes. `on_read` is told how much of the file itself has been read."""
        size = 0
        try:
            for block, position in read_blocks(self.path):
                self.check_size(size := size + len(block))
                if on_read:
                    on_read(position)
                yield block
        except OSError as error:
            raise self.error(error.strerror or str(error)) from None

    def head(self) -> bytes:
        """The first unpacked bytes, up to a mebibyte."""
        if self.path.is_fifo() or self.path.is_char_device():  # these bytes would be lost
            raise self.error("this is a pipe or a device; save its content to a file first")
        return next(self.blocks(), b"")

    def read(self) -> bytes:
        return b"".join(self.blocks())

    def mapped(self, magic: bytes) -> mmap.mmap | bytes:
        """The file's own pages if it begins with `magic`. If not, it is unpacked into memory."""
        try:
            with self.path.open("rb") as file:
                if file.read(len(magic)) != magic:
                    return self.read()
                self.check_size(file.seek(0, 2))
                flags = mmap.MAP_SHARED | getattr(mmap, "MAP_POPULATE", 0)
                return mmap.mmap(file.fileno(), 0, flags, mmap.PROT_READ)
        except OSError as error:
            raise self.error(error.strerror or str(error)) from None

    def text_blocks(self, on_read: Callable[[int], None] | None = None) -> Iterator[bytes]:
        """Like `blocks`, with no byte-order mark, UTF-16 or -32 as UTF-8, and lone CRs as LF."""
        from charset_normalizer.utils import identify_sig_or_bom

        blocks = self.blocks(on_read)
        first = next(blocks, b"")
        encoding, mark = identify_sig_or_bom(first)
        blocks = chain([first.removeprefix(mark) if encoding == "utf_8" else first], blocks)
        if encoding in ("utf_16", "utf_32"):
            blocks = map(str.encode, codecs.iterdecode(blocks, encoding, "replace"))
        return blocks if b"\n" in first else (block.replace(b"\r", b"\n") for block in blocks)


def input_files(texts: File | Iterable[File], name: str | None, max_bytes: int) -> list[InputFile]:
    paths = [texts] if isinstance(texts, str | os.PathLike) else list(texts)
    if not paths:
        raise LmError("no text file was given")
    return [InputFile(path, name, max_bytes) for path in paths]
