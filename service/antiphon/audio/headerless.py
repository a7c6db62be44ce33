"""The files that a telephone exchange writes: bare samples, which only their extension names."""

from pathlib import PurePath
from typing import NamedTuple


class RawFormat(NamedTuple):
    subtype: str  # as libsndfile calls it
    rate: int = 8000


_LINEAR_RATES = {"": 8000, "44": 44_100} | {
    str(khz): 1000 * khz for khz in (8, 12, 16, 24, 32, 48, 96, 192)
}
_FORMATS = {
    **dict.fromkeys((".ulaw", ".ul", ".mu", ".ulw", ".pcmu"), RawFormat("ULAW")),
    **dict.fromkeys((".alaw", ".al", ".alw", ".pcma"), RawFormat("ALAW")),
    ".gsm": RawFormat("GSM610"),
    ".vox": RawFormat("VOX_ADPCM"),
    **{f".sln{khz}": RawFormat("PCM_16", rate) for khz, rate in _LINEAR_RATES.items()},
}


def raw_format(name: str) -> RawFormat | None:
    return _FORMATS.get(PurePath(name).suffix.lower())
