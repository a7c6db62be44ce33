import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from antiphon.speech.language_id import detector_for
from antiphon.speech.text.writer import TextWriter, write, write_text
from antiphon.speech.types import Word, join_words
from antiphon_kernels.text.english import say


def timed(text):
    return [Word(word, at, at + 0.5, 1 / (at + 1), (at,)) for at, word in enumerate(text.split())]


@pytest.mark.parametrize(
    ("said", "written"),
    [
        ("Uh up twelve percent to three point five million dollars.", "Up 12% to $3.5 million."),
        ("in twenty twenty one we grew ninety eight per cent", "in 2021 we grew 98%"),
        ("from three to five million dollars", "from $3 to $5 million"),
        ("thirty to fifty thousand subscribers", "30 to 50,000 subscribers"),
        ("twenty-five dollars and fifty cents", "$25.50"),
        ("four hundred fifty-five million euros", "€455 million"),
        ("12 percent of 3.5 million dollars", "12% of $3.5 million"),
        ("one and a half percent", "1.5%"),
        ("two hundred and five people and one dog", "205 people and one dog"),
        ("one million two hundred thousand", "1,200,000"),
        ("on March third twenty twenty two at three thirty p m", "on March 3rd, 2022 at 3:30 PM"),
        ("the twenty first of May nineteen oh five", "the 21st of May 1905"),
        ("ten thirty in the morning", "10:30 in the morning"),
        ("the nineteen eighties, two thousand and eight", "the 1980s, 2008"),
        ("Covid nineteen in Q three, on slide four", "COVID-19 in Q3, on slide 4"),
        ("Please dial zero one, or nine one one.", "Please dial 01, or 911."),
        ("We we think that that is, um, the the best.", "We think that that is the best."),
        ("I I I don't I don't know, uh.", "I don't know."),
        ("W-what a com- comparison", "What a comparison"),
        ("It has sub has substantially cut the i input", "It has substantially cut the input"),
        ("However, uh, we stayed.", "However, we stayed."),
        ("Um.", ""),
    ],
)
def test_english(said, written):
    assert write_text(said, "en") == written
    assert write_text(written, "en") == written


@pytest.mark.parametrize(
    "text",
    [
        "One of them came for the first time.",
        "No one to ten people was told",
        "a thousand thanks for half a million dollars",
        "two thirds of them, a tenth of it, a second ago",
        "It costs three fifty, twenty four seven.",
        "At one point two men came.",
        "We saw Ocean's Eleven.",
        "It went on and on and on.",
        "the man the manager saw, we work we worked",
        "The dogs, the dogs! No, no, very very good.",
        "She had had to log in in the morning.",
        "Mm-hmm. Uh-huh. He is in the ER, 5 mm from it.",
    ],
)
def test_what_a_person_would_leave_in_words_stays(text):
    assert write_text(text, "en") == text.replace("to ten", "to 10")


@pytest.mark.parametrize(
    ("language", "said", "written"),
    [
        ("de", "Äh, es sind zweiundzwanzig Prozent", "Es sind 22 %"),
        ("de", "ein Hund und zwei Millionen, um acht", "ein Hund und 2 Millionen, um acht"),
        (
            "fr",
            "deux billets en deux mille vingt, mille mercis",
            "deux billets en 2020, mille mercis",
        ),
        ("es", "veinte por ciento", "20 %"),
        ("pt", "um momento, vinte e cinco por cento", "um momento, 25%"),
        ("ar", "هل جاء uh؟ نعم", "هل جاء؟ نعم"),
        ("pl", "dwadzieścia yyy lat", "dwadzieścia lat"),
    ],
)
def test_other_languages(language, said, written):
    assert write_text(said, language) == written


def test_a_word_that_is_a_filler_elsewhere_does_not_decide_the_language():
    writer = TextWriter(detector_for(("en", "pt")).detect)
    assert join_words(writer.sentence(timed("Um pouco melhor."))) == "Um pouco melhor."
    assert (
        join_words(
            writer.sentence(
                timed("Um, that is a whole lot better than it was the other day, I think.")
            )
        )[:4]
        == "That"
    )


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.integers(10, 999_999))
def test_any_sum_comes_back_from_its_words(number):
    assert write_text(f"{say(f'{number:,}')} dollars", "en") == f"${number:,}"


def test_merged_words_keep_their_times_tokens_and_least_confidence():
    assert write(timed("up uh twenty one percent"), "en") == [
        Word("up", 0, 0.5, 1, (0,)),
        Word("21%", 2, 4.5, 1 / 5, (2, 3, 4)),
    ]


def test_a_keyword_stays_as_it_was_given():
    words = [Word(text, 0, 1, 1, is_keyword=True) for text in ("twenty", "one", "Um", "the", "the")]
    assert write(words, "en") == words


SPOKEN = "uh um the the we to and a half point twenty one five hundred million percent dollars "
SPOKEN += "March third oh p m cat grew. up, nineteen"


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.lists(st.sampled_from(SPOKEN.split()), max_size=14))
def test_words_fed_one_by_one_give_the_whole_sentences_text(said):
    words, writer = timed(" ".join(said)), TextWriter(lambda text: "en")
    fed = [out for word in words for out in writer.feed([word])] + writer.finish()
    assert fed == write(words, "en")
    assert all(a.end <= b.start for a, b in itertools.pairwise(fed))
