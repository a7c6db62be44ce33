"""How people write a list of terms on one line."""

import re

# The comma of "1,000", "Acme, Inc." or "King, Jr." separates nothing.
INNER_COMMA = re.compile(
    r",(?:(?<=\d,)(?=\d{3}\b)|(?= (?:Inc|Ltd|LLC|LLP|Jr|Sr|Ph\.?D|D\.C)\.?(?! ?\w)))",
)
SEPARATOR = re.compile(rf"(?!{INNER_COMMA.pattern})[,;\r\n\t|•、，；]")


def looks_like_list(phrase: str) -> bool:
    return sum(bool(part.strip()) for part in SEPARATOR.split(phrase, maxsplit=8)) > 1
