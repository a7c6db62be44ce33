"""The plain letters and marks that stand in for those that a speech model lacks."""

import re
import unicodedata

APOSTROPHES = "’‘ʼ`´′"

_PLAIN = {
    **{"æ": "ae", "œ": "oe", "ß": "ss", "þ": "th", "ŋ": "ng", "ʻ": "", "ʿ": "", "ʾ": "", "·": ""},
    **dict(zip("ðıəǝɛɔĸ", "dieeeok", strict=True)),
}
_MARKED = re.compile(r"LATIN \w+ LETTER (\w) WITH ")  # a stroke or a hook: ø, ł, ħ, ɗ


def plain_letters(text: str) -> str:
    """With no accents, strokes or ligatures: "Łódź" is "Lodz", and "Cœur" is "Coeur"."""
    return "".join(map(_plain, unicodedata.normalize("NFKD", text)))


def _plain(character: str) -> str:
    if unicodedata.combining(character):
        return ""
    marked = _MARKED.match(unicodedata.name(character, ""))
    plain = marked[1].lower() if marked else _PLAIN.get(character.lower(), character)
    return plain.upper() if character.isupper() else plain
