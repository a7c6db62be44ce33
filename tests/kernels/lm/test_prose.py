from string import ascii_letters

import pytest

from antiphon_kernels.text.normalizer import Normalizer
from tests.kernels.lm.plain import LETTERS


def spoken(text, normalizer=None):
    normalizer = normalizer or Normalizer(LETTERS.alphabet, "lower")
    return " / ".join(" ".join(words) for words in normalizer.sentences(text))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('He said, "Stop!" Why? I don’t know…', "he said stop / why / i don't know"),
        (
            "Dr. J. Müller met Mrs. Ørsted in the U.S. today.",
            "doctor j muller met missus orsted in the u s today",
        ),
        (
            "It is 'fine' (well-known; and/or snake_case).",
            "it is fine well known and or snake case",
        ),
        ("GIVE 'EM THE DOGS' BONES\nAND GO", "give 'em the dogs' bones / and go"),
        ("# Title\n\n- **one** item\n- `two`", "title / one item / two"),
        ("<p>See https://a.example/b?c=1 [noise] now</p>", "see now"),
        ("\x1b[32mAll\x1b[0m done.\0 Next", "all done / next"),
        ("R&amp;D in C++ at Acme™", "r and d in c plus plus at acme"),
        (
            "0 13 40 105 1,250 3000000",
            "zero thirteen forty one hundred five one thousand two hundred fifty three million",
        ),
        ("3.14% of 007", "three point one four percent of zero zero seven"),
        ("1st 12th 23rd 30th", "first twelfth twenty third thirtieth"),
        (
            "1900 1905 2003 2021 1990s",
            "nineteen hundred nineteen oh five two thousand three "
            "twenty twenty one nineteen nineties",
        ),
        (
            "$1 $4.2 million €3bn £2.50",
            "one dollar four point two million dollars three billion euros two pounds fifty pence",
        ),
        ("Q3 COVID-19 at 9:05", "q three covid nineteen at nine oh five"),
        ("mail sam@acme.com", "mail sam at acme dot com"),
    ],
)
def test_prose_is_read_out(text, expected):
    assert spoken(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2-3 mins", "two to three minutes"),
        ("3-4% or $5–10 million", "three to four percent or five to ten million dollars"),
        ("25 mg, 1 km, a 5-mg dose", "twenty five milligrams one kilometer a five milligram dose"),
        ("5 mg/kg at 60 mph", "five milligrams per kilogram at sixty miles per hour"),
        ("1/2 or 2/3 of 1½ hrs", "one half or two thirds of one and a half hours"),
        ("-5 °C ±2", "minus five degrees celsius plus or minus two"),
        ("Capt. Li of Main St, St. Louis", "captain li of main street saint louis"),
        ("24/7 5G won 3-2 on 1/2/20", "twenty four seven five g won three two on one two twenty"),
        ("- 5 apples", "five apples"),
    ],
)
def test_units_ranges_fractions_and_signs_are_read_out(text, expected):
    assert spoken(text) == expected


def test_wrapped_prose_is_joined_and_unpunctuated_lines_are_not():
    line = "this line is long enough for a program to have wrapped it"
    assert spoken(f"{line}\nhere.\n\n{line}\n- item") == f"{line} here / {line} / item"
    assert spoken(f"{line}\nhere\n") == f"{line} / here"


def test_a_huge_number_is_read_digit_by_digit():
    assert spoken("9" * 5000) == " ".join(["nine"] * 5000)


def test_another_language_keeps_its_letters_and_gets_no_english_numbers():
    german = Normalizer(set("abcdefghijklmnopqrstuvwxyzäöüß"), "lower")
    assert spoken("Größe 42 im Café, да.", german) == "größe im cafe"
    assert list(german.unspellable) == ["42", "да"]


def test_a_model_that_writes_case_digits_and_punctuation_keeps_them():
    alphabet = set(ascii_letters + "0123456789.,-")
    text = "Mr. Li sold 42, well-known!"
    assert spoken(text, Normalizer(alphabet, "mixed", punctuation=True)) == text[:-1]
    assert spoken(text, Normalizer(alphabet, "mixed")) == "Mr Li sold 42 well-known"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("The café made $4 in 2021.", "The café made four dollars in twenty twenty one"),
        ("Das Café hat 2021 geöffnet.", "Das Café hat 2021 geöffnet"),
        ("THE TEAM IN APAC GREW", "the team in apac grew"),
    ],
)
def test_a_multilingual_model_gets_english_numbers_as_words_and_no_text_in_capitals(text, expected):
    alphabet = set(ascii_letters + "éöяЯ0123456789.")
    assert (
        spoken(text, Normalizer.for_model(alphabet, "mixed", text, punctuation=False)) == expected
    )


def test_any_script_will_do_without_an_alphabet():
    assert (
        spoken("Привет, 42! नमस्ते। 你好。再见", Normalizer(None, "lower"))
        == "привет 42 / नमस्ते / 你好 / 再见"
    )
