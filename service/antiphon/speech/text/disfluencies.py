"""Drops fillers, stutters and broken-off words.

A lost word is worse than a stutter that stays. So only a language's small words count as repeated
by mistake, and not where grammar doubles them, as in "had had" or "log in in the morning".
"""

from collections.abc import Sequence
from dataclasses import replace

from antiphon.speech.text.tokens import Token, word_set

_FILLERS_ANYWHERE = word_set("uh uhh uhm umm hmm hmmm mmm")
_FILLERS = {
    "en": word_set("um er erm hm mm"),
    "de": word_set("äh ähm öh öhm hm"),
    "fr": word_set("euh heu hum"),
    "es": word_set("eh ehh em"),
    "it": word_set("ehm"),
    "nl": word_set("eh ehm euh"),
    "pt": word_set("ãh ahn hum"),
    "da": word_set("øh øhm"),
    "sv": word_set("öh öhm eh"),
    "pl": word_set("yyy eee"),
    "ru": word_set("э ээ эм э-э"),
}

_ARTICLES = word_set("the a an our my your their")
_CLAUSE_OPENERS = word_set(
    "and but or if because when which i we they he she i'm i've i'll i'd we're we've we'll "
    "they're you're it's that's there's let's"
)
_NEVER_DOUBLED = {
    "en": _ARTICLES | _CLAUSE_OPENERS,
    "de": word_set("ich wir und aber dass ein eine"),
    "fr": word_set("je j'ai et mais on il de un une c'est"),
    "es": word_set("y el la los yo pero que de en un una"),
    "it": word_set("e il io ma di che un una"),
    "nl": word_set("ik we en de maar een"),
    "pt": word_set("eu e o mas de que um uma"),
}
_PREPOSITIONS = word_set("to in on of for with at from about into as")
# These may end one clause and begin the next: "I tell you, you are", "what it is is".
_DOUBLED_IN_MID_CLAUSE = word_set("that this it you is was are have what how can will")
_TAKES_A_PARTICLE = word_set(
    "come came comes coming go goes went gone going log logs logged logging check checked sign "
    "signed put turn turned move moved carry carried get got take took taken give gave listen "
    "listened talk talked talking speak spoke look looked looking want wanted have had used think "
    "thought made live lived work worked working rely depend forward it him her them me us"
)
_BEFORE_A_LAST_SUBJECT = word_set("said says cried thought replied am was is are than as do did")
_HELPERS = word_set("am be were do did don't had has would could not so then just also think mean")
_BEFORE_A_VERB = word_set("i we they he she it has have had is was are were will would can")
_LONGEST_REPEAT = 3
_LONGEST_FRAGMENT = 12

_SMALL_ENGLISH = _NEVER_DOUBLED["en"] | _PREPOSITIONS | _DOUBLED_IN_MID_CLAUSE


def without_disfluencies(tokens: Sequence[Token], language: str, before: str) -> list[Token]:
    """`before` is the key of the word before these, if they go on from one."""
    kept = _without_fillers(tokens, language)
    fluent: list[Token] = []
    at = 0
    while at < len(kept):
        previous = ("" if fluent[-1].trail else fluent[-1].key) if fluent else before
        if count := _false_start(kept[at : at + 2 * _LONGEST_REPEAT], language, previous):
            kept[at + count] = _in_place_of(kept[at], kept[at + count])
        else:
            fluent.append(_unstammered(kept[at], language))
        at += count or 1
    return fluent


def may_be_disfluent(token: Token, language: str) -> bool:
    """Whether the next word could show this one to be a stutter, or change its punctuation."""
    is_small = token.key in _small_words(language) or len(token.key) == 1
    return is_small or token.trail in (",", "-") or _is_filler(token, language)


def may_be_filler(word: str) -> bool:
    """In one language. In another it may be a word, as "um" is in Portuguese."""
    return any(word.lower().strip(",.") in fillers for fillers in _FILLERS.values())


def _small_words(language: str) -> frozenset[str]:
    return _SMALL_ENGLISH if language == "en" else _NEVER_DOUBLED.get(language, frozenset())


def _is_filler(token: Token, language: str) -> bool:
    is_acronym = len(token.core) > 1 and token.core.isupper()  # the ER
    is_listed = token.key in _FILLERS_ANYWHERE or token.key in _FILLERS.get(language, ())
    return is_listed and not is_acronym


def _without_fillers(tokens: Sequence[Token], language: str) -> list[Token]:
    waiting, kept = list(tokens), list[Token]()
    for at, token in enumerate(waiting):
        following = waiting[at + 1] if at + 1 < len(waiting) else None
        if not _is_filler(token, language) or _means_something(kept[-1:], token, following):
            kept.append(token)
            continue
        if kept and not kept[-1].ends_sentence:
            if token.ends_sentence:
                kept[-1] = replace(kept[-1], trail=kept[-1].trail.rstrip(",") + token.trail)
            elif kept[-1].trail == token.trail == "," and not _keeps_comma(kept, following):
                kept[-1] = replace(kept[-1], trail="")
        elif following:
            waiting[at + 1] = _in_place_of(token, following)
    return kept


def _means_something(before: list[Token], token: Token, following: Token | None) -> bool:
    if token.key == "mm" and any(each.core[-1:].isdigit() for each in before):
        return True
    if token.key == "hmm" and any(each.key == "mm" for each in before):
        return True
    answer = following.key if following and not token.trail else ""
    return (token.key, answer) in (("uh", "huh"), ("uh", "oh"), ("mm", "hmm"))


def _keeps_comma(before: list[Token], following: Token | None) -> bool:
    """Of the two around a filler: "However, uh, we" and "late, uh, but" need one."""
    if before[-1].key in _SMALL_ENGLISH:
        return False
    opens_sentence = len(before) == 1 or before[-2].ends_sentence
    is_opening = opens_sentence and before[-1].core[:1].isupper()
    return is_opening or following is None or following.key in _CLAUSE_OPENERS | {"so", "it", "uh"}


def _false_start(tokens: Sequence[Token], language: str, previous: str) -> int:
    """How many of these tokens are said again straight after."""
    first, keys, small = tokens[0], [token.key for token in tokens], _small_words(language)
    if len(tokens) < 2 or not first.key or first.ends_sentence or first.key.isdigit():
        return 0
    begins_next = tokens[1].core.lower().startswith(first.key)
    if first.trail == "-" and begins_next and len(first.key) <= _LONGEST_FRAGMENT:
        return 1
    if language == "en" and first.core in "bfhmstwy" and len(first.core) == 1 and not first.trail:
        return int(begins_next and keys[1] in small)
    if language == "en" and first.core == "i" and previous in _ARTICLES:
        return int(begins_next)
    if language == "en" and _restarts_a_word(tokens):
        return 2
    if first.key not in small:
        return 0
    if keys[0] == keys[1]:
        is_letter = first.key == "a" and tokens[1].core == "A"  # "a A A battery"
        return int(not is_letter and (language != "en" or _is_stutter(first.key, previous)))
    for size in range(2, _LONGEST_REPEAT + 1):
        is_repeated = all(keys[:size]) and keys[:size] == keys[size : 2 * size]
        if is_repeated and not any(token.ends_sentence for token in tokens[:size]):
            has_content = not (small | _HELPERS).issuperset(keys[:size])  # "the dogs, the dogs!"
            # "on and on and on"
            is_idiom = size == 2 and {"and", "or"} & {*keys[:2]} and _PREPOSITIONS & {*keys[:2]}
            return 0 if has_content or is_idiom or keys[size - 1] == previous else size
    return 0


def _restarts_a_word(tokens: Sequence[Token]) -> bool:
    """As in "has sub has substantially". Not after an article: "the man the manager saw"."""
    if len(tokens) < 4 or any(token.trail for token in tokens[:3]):
        return False
    first, fragment, again, whole = (token.key for token in tokens[:4])
    is_begun = len(fragment) > 1 and whole.startswith(fragment) and len(whole) > len(fragment) + 3
    return is_begun and first == again and first in _BEFORE_A_VERB


def _is_stutter(doubled: str, previous: str) -> bool:
    if doubled in _PREPOSITIONS:
        return previous not in _TAKES_A_PARTICLE
    if doubled in _DOUBLED_IN_MID_CLAUSE:
        return previous in ("", "and", "but", "so", "if", "because")
    return doubled not in ("i", "we", "he", "she", "they") or previous not in _BEFORE_A_LAST_SUBJECT


def _unstammered(token: Token, language: str) -> Token:
    """ "W-what" is "What", but "re-read" and "D-day" are words."""
    head, _, rest = token.key.rpartition("-")
    is_stammer = head and all(rest.startswith(part) for part in head.split("-"))
    if not (is_stammer and rest in _small_words(language)):
        return token
    return _in_place_of(token, replace(token, lead="", core=token.core[-len(rest) :]))


def _in_place_of(dropped: Token, token: Token) -> Token:
    """The token takes over the capital and the opening quote of the one before it."""
    needs_capital = dropped.core[:1].isupper() and token.key and token.core.islower()
    core = token.core[0].upper() + token.core[1:] if needs_capital else token.core
    word = replace(token.word, joined=dropped.word.joined)
    return replace(token, word=word, lead=dropped.lead + token.lead, core=core)
