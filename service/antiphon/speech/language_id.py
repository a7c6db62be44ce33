"""Names the language of a transcript, for models that know several and do not say which."""

from collections.abc import Sequence
from functools import cache

SAMPLE_CHARACTERS = 2000  # more text than this changes no answer

# A word or two could be of many languages. These odds decide such texts, and no sentence.
_EXPECTED_ODDS = 20.0
_FIRST_LANGUAGE_ODDS = 4.0


class TextLanguageDetector:
    """Chooses among a model's languages, of which the first is taken for its commonest."""

    def __init__(self, languages: Sequence[str]) -> None:
        self._languages, self._identifier = languages, None
        if len(languages) > 1:
            from py3langid.langid import MODEL_FILE, LanguageIdentifier

            identifier = LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
            if set(languages) <= set(identifier.labels):  # or it would misname the others
                identifier.set_languages(languages)
                self._identifier = identifier

    def detect(self, text: str, expected: Sequence[str] = ()) -> str | None:
        """An ISO 639-1 code, or None if there is nothing to go by."""
        if self._identifier is None or not any(map(str.isalpha, text)):
            return None
        odds = dict.fromkeys(expected, _EXPECTED_ODDS) or {self._languages[0]: _FIRST_LANGUAGE_ODDS}
        chances: dict[str, float] = dict(self._identifier.rank(text[:SAMPLE_CHARACTERS]))
        return max(chances, key=lambda code: chances[code] * odds.get(code, 1.0))


@cache
def detector_for(languages: tuple[str, ...]) -> TextLanguageDetector:
    """The first call for these languages takes about a second."""
    return TextLanguageDetector(languages)


def likeliest_language(known: tuple[str, ...], expected: Sequence[str], text: str) -> str | None:
    """If the text does not tell, the first that the caller expects, or else the model's first."""
    return detector_for(known).detect(text, expected) or next(iter(expected or known), None)
