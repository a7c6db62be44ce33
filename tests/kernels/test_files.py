"""Text reads the same whole, as the service reads it, and in blocks, as LMs are read."""

import bz2
import gzip
import lzma

import pytest

from antiphon_kernels import LmError
from antiphon_kernels.errors import TextError
from antiphon_kernels.files import decode_lines, read_text
from antiphon_kernels.lm.formats.input_file import InputFile

FIRST, SECOND = "BZh is a “name”\n", "café crème\n"
TEXT = FIRST + SECOND
FORMS = {
    "plain.txt": TEXT.encode(),
    "plain.gz": TEXT.encode(),
    "gzip.txt": gzip.compress(TEXT.encode()),
    "bzip2.xz": bz2.compress(TEXT.encode()),
    "xz.txt": lzma.compress(TEXT.encode("utf-16")),
    "marked.txt": TEXT.encode("utf-8-sig"),
    "big-endian.txt": ("\ufeff" + TEXT).encode("utf-16-be"),
    "utf-32.txt": TEXT.encode("utf-32"),
    "windows.txt": TEXT.encode("cp1252"),
    "joined.txt": FIRST.encode("utf-8-sig") + SECOND.encode("cp1252"),
    "old-mac.txt": TEXT.replace("\n", "\r").encode(),
}


@pytest.mark.parametrize("name", FORMS)
def test_a_file_is_read_by_its_content_whatever_its_name(tmp_path, name):
    (path := tmp_path / name).write_bytes(FORMS[name])
    assert read_text(path) == TEXT
    assert decode_lines(b"".join(InputFile(path).text_blocks())) == TEXT


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress])
def test_a_broken_archive_is_named_with_the_cause(tmp_path, pack):
    packed, path = pack(TEXT.encode() * 50), tmp_path / "broken"
    for data, cause in (
        (packed[:-9], "cut off"),
        (packed[:12] + bytes(20) + packed[32:], "damaged"),
    ):
        path.write_bytes(data)
        with pytest.raises(TextError, match=f"broken: the compressed data is {cause}"):
            read_text(path)
        with pytest.raises(LmError, match=f"broken: the compressed data is {cause}"):
            InputFile(path).read()


def test_what_is_not_text_is_refused(tmp_path):
    (tmp_path / "binary").write_bytes(bytes(range(256)))
    for name, cause in (("binary", "not text"), ("absent", "No such file"), ("", "Is a directory")):
        with pytest.raises(TextError, match=cause):
            read_text(tmp_path / name)
