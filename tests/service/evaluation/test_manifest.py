import json
import shutil

import pytest

from antiphon.clips import QUESTION
from antiphon.errors import InvalidRequest
from antiphon.evaluation.manifest import read_manifest

ROWS = [
    {"audio_filepath": "a.flac", "text": "café", "duration": 0.1, "keywords": ["own"]},
    {"audio_filepath": "b.flac", "text": "", "offset": 0.5, "duration": 0.25},
]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


@pytest.fixture
def read(tmp_path):
    for name in ("a.flac", "b.flac"):
        shutil.copy(QUESTION.path, tmp_path / name)

    def read(content, keywords_file=None):
        (tmp_path / "m.jsonl").write_bytes(content if type(content) is bytes else content.encode())
        (tmp_path / "k").write_text(keywords_file or "")
        return read_manifest(tmp_path / "m.jsonl", ["given"], keywords_file and tmp_path / "k")

    return read


@pytest.mark.parametrize(
    "content",
    [
        LINES.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        LINES.encode("utf-16"),
        LINES.replace('"text"', '"Text"').rstrip(),
        json.dumps(ROWS, indent=2),
    ],
)
def test_an_ordinary_variant_gives_the_same_clips(read, content):
    assert read(content) == read(LINES)


def test_only_an_offset_cuts_a_file(read):
    whole, part = (clip.samples(16_000) for clip in read(LINES))
    assert len(whole) > 16_000
    assert part.tolist() == whole[8000:12_000].tolist()


def test_keywords_come_from_the_line_the_flags_and_the_file(read):
    assert read(LINES, "one term\r\n\n two\n")[0].keywords == ("own", "given", "one term", "two")
    for_each = '{"audio_filepath": "b.flac", "biasing_list": ["listed"]}'
    assert [c.keywords for c in read(LINES, for_each)] == [("own", "given"), ("listed", "given")]
    with pytest.raises(InvalidRequest, match="names no clip"):
        read(LINES, for_each.replace("b.flac", "c.flac"))


def test_clips_share_one_copy_of_a_list_and_its_weights(read):
    first, second = read(LINES, '{"Risdon": 2, "darn": -1}')
    assert first.shared_weights is second.shared_weights
    assert first.keyword_weights(2) == {"own": 2, "given": 2, "Risdon": 4, "darn": -2}
    assert second.keywords == ("given", "Risdon")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("a.flac,hello", "expected JSON like"),
        ("3", "expected an object"),
        ('{"text": "hi"}', '"audio_filepath" must name'),
        ('{"audio_filepath": "a.flac"}', '"text" must hold'),
        ('{"audio_filepath": "c.flac", "text": ""}', "there is no file .*c.flac"),
        ('{"audio_filepath": "a.flac", "text": "", "offset": -1}', '"offset" must be a number'),
        ('{"audio_filepath": "a.flac", "text": "", "keywords": "x"}', "the keywords must be"),
    ],
)
def test_a_bad_line_is_named(read, line, message):
    with pytest.raises(InvalidRequest, match=rf"m\.jsonl, line 4: {message}"):
        read(f"{LINES}\n{line}\n")


def test_an_empty_manifest_is_refused(read):
    with pytest.raises(InvalidRequest, match="lists no clips"):
        read("\n")
    with pytest.raises(InvalidRequest, match="lists no keywords"):
        read(LINES, "\n")
