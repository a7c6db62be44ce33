"""Tells names from the other nouns of German, which all have a capital too."""

import re
from collections.abc import Sequence

_OWN_WORDS = re.compile(
    r"der|das|dem|und|ist|sind|nicht|ich|wir|mit|von|für|über|auf|auch|eine?[mnrs]?|zu[mr]?|bitte"
)
_DETERMINER = re.compile(
    r"d(?:er|ie|as|e[mns])|[aiz]u?m|zur|vom|beim|[ai]ns|heute|morgen|\d+|zwei|drei|vier|fünf|"
    r"(?:[dkms]?ein|ihr|unser|eue?r|dies|jed|welch|all|viel|einig|gut|herzlich)(?:e[mnrs]?)?"
)
_ADJECTIVE = re.compile(r".{3,}e[mnrs]?")
_NOUN = re.compile(r".{3,}(?:ung|[hk]eit|schaft|tion|tät)(?:en)?|Herrn?|Frau|Ih(?:nen|re[mnrs]?)")


def common_nouns(words: Sequence[str]) -> set[str]:
    """Those of a sentence that have an article or a noun's ending; none unless it is German."""
    if sum(bool(_OWN_WORDS.fullmatch(word.lower())) for word in words) < max(1, len(words) / 12):
        return set()
    nouns, is_determined = set(), False
    for word in words:
        if word.istitle() and (is_determined or _NOUN.fullmatch(word)):
            nouns.add(word)
        is_adjective = word.islower() and _ADJECTIVE.fullmatch(word)
        is_determined = bool(
            _DETERMINER.fullmatch(word.lower()) or (is_determined and is_adjective)
        )
    return nouns
