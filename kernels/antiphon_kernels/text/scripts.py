"""The scripts that put no spaces between words: those of Chinese, Japanese, Thai and a few more."""

import re

_WIDE = "\u3005-\u3007\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0002ffff"
_NARROW = "\u0e00-\u109f\u1780-\u17ff"  # Thai, Lao, Tibetan, Burmese and Khmer

UNSPACED_LETTER = re.compile(f"[{_WIDE}{_NARROW}]")
WIDE_LETTER = re.compile(f"[{_WIDE}\uac00-\ud7a3]")  # as wide as two Latin ones; Korean too


def space_out(text: str) -> str:
    """Make a word of each letter of these scripts."""
    return UNSPACED_LETTER.sub(r" \g<0> ", text).replace("  ", " ")
