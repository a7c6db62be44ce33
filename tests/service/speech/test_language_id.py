import pytest

from antiphon.speech.language_id import TextLanguageDetector


@pytest.fixture(scope="module")
def detector():
    return TextLanguageDetector(["en", "de", "es", "fi", "uk"])


@pytest.mark.parametrize(
    ("text", "expected", "language"),
    [
        ("Der Zug hatte heute Morgen wieder Verspätung.", (), "de"),
        ("Потяг сьогодні знову запізнився.", (), "uk"),
        ("No.", (), "en"),
        ("No.", ("es",), "es"),
        ("Der Zug hatte heute Morgen wieder Verspätung, also gingen wir zu Fuß.", ("en",), "de"),
        ("", ("de",), None),
        ("42.", (), None),
    ],
)
def test_a_sentence_names_its_language_and_a_word_follows_what_was_expected(
    detector, text, expected, language
):
    assert detector.detect(text, expected) == language


@pytest.mark.parametrize("languages", [(), ("en",), ("en", "zz")])
def test_nothing_is_detected_without_a_choice_among_known_languages(languages):
    assert TextLanguageDetector(languages).detect("The morning train was late again.") is None
