from string import ascii_letters

import numpy as np
import pytest

from antiphon_kernels import CtcDecoder, DecodeError, Vocabulary
from tests.kernels.ctc.speaking import LETTERS, say, word_lm

searches = pytest.mark.parametrize("beam_size", [1, 16], ids=["greedy", "beam"])


def decode(script, keywords, beam_size=16, vocab=LETTERS, lm=None, **saying):
    decoder = CtcDecoder(vocab, lm, beam_size=beam_size)
    return decoder.decode(say(script, vocab, **saying), keywords=keywords)[0]


def earned(script, keywords, beam_size):
    boosted, plain = (decode(script, each, beam_size, certainty=40) for each in (keywords, None))
    assert boosted.tokens == plain.tokens
    return boosted.score - plain.score


@searches
def test_a_keyword_wins_a_close_call_and_is_spelled_as_written(beam_size):
    assert decode("SIR RISD(E/O)N IS IN", None, beam_size).text == "SIR RISDEN IS IN"
    result = decode("SIR RISD(E/O)N IS IN", ["Risdon"], beam_size)
    assert result.text == "SIR Risdon IS IN"
    assert [word.is_keyword for word in result.words] == [False, True, False, False]


@searches
@pytest.mark.parametrize("script", ["RISD", "RISDONS", "ARISDON", "RIS DON", "NEW", "NEW YORKER"])
def test_a_partial_match_earns_nothing(script, beam_size):
    keywords = {"Risdon": 1, "New York": 1, "ris": 0, "aris": -1}
    assert earned(script, keywords, beam_size) == pytest.approx(0, abs=1e-4)


@searches
def test_every_match_earns_wherever_it_stands(beam_size):
    keywords = ["new york", "york city hall", "city"]
    new_york, city = (earned(text, keywords, beam_size) for text in ("NEW YORK", "CITY"))
    assert min(new_york, city) > 1
    assert earned("NEW NEW  YORK CITY CITY HA", keywords, beam_size) == pytest.approx(
        new_york + 2 * city, abs=1e-3
    )
    assert earned("CITY", {"city": 2.5}, beam_size) == pytest.approx(2.5 * city, abs=1e-3)


@searches
@pytest.mark.parametrize("ending", ["", " IT"])
def test_a_negative_weight_suppresses_the_word_but_not_longer_ones(beam_size, ending):
    assert decode(f"DAR(N/K){ending}", {"darn": -1}, beam_size).text == f"DARK{ending}"
    assert decode(f"DARNING{ending}", {"darn": -1}, beam_size).text == f"DARNING{ending}"


def test_a_large_weight_overrules_a_confident_model():
    assert "DARN" not in decode("OH DARN", {"darn": -5}, certainty=15).text.split()
    assert decode("RISD(E/O)N", ["Risdon"], doubt=12, certainty=20).text == "RISDEN"
    assert decode("RISD(E/O)N", {"Risdon": 4}, doubt=12, certainty=20).text == "Risdon"


def test_a_keyword_that_the_word_lm_lacks_beats_a_word_that_it_has(tmp_path):
    filler = {f"q{a}{b}{c}": -6 for a in "abcdefghij" for b in "abcdefghij" for c in "abcdefghij"}
    lm = word_lm(tmp_path, {"sir": -2, "risden": -3, **filler})
    assert decode("SIR RISD(O/E)N", None, lm=lm).text == "SIR RISDEN"
    assert decode("SIR RISD(E/O)N", ["Risdon"], lm=lm, doubt=3).text == "SIR Risdon"
    assert decode("SIR RIS(|/<pad>)DON", ["Risdon"], lm=lm, doubt=3).text == "SIR Risdon"


@searches
@pytest.mark.parametrize("script", [["▁ris", "(den/don)"], ["▁r", "is", "d", "(en/on)"]])
def test_word_pieces_match_in_any_segmentation(script, beam_size):
    vocab = Vocabulary(["▁ris", "▁r", "is", "d", "den", "don", "en", "on", ",", "▁s"], blank=10)
    result = decode([*script, ",", "▁s", "on"], ["Risdon", "rod"], beam_size, vocab)
    assert result.text == "Risdon, son"
    assert result.unspellable == ("rod",)  # it has the letters, but no pieces that spell this


@pytest.mark.parametrize(
    ("spoken", "keyword", "words"),
    [
        ("NEW YORK", " New \t York\r\n", ["New", "York"]),
        ("WI FI", "Wi-Fi", ["Wi-Fi"]),
        ("WIFI", "Wi-Fi", ["Wi-Fi"]),
        ("POWER POINT", "PowerPoint", ["PowerPoint"]),
        ("CAFE", "Café", ["Café"]),
        ("O'NEIL", "O’Neil", ["O’Neil"]),
        ("NODE JS", "Node.js", ["Node.js"]),
        ("YAHOO", "\ufeffYahoo!", ["Yahoo!"]),
        ("VITAMIN B TWELVE", "vitamin B12", ["vitamin B12"]),
        ("G P T FOUR", "GPT-4", ["GPT-4"]),
        ("GPT THREE POINT FIVE", "GPT-3.5", ["GPT-3.5"]),
        ("PYTHON THREE ELEVEN", "Python 3.11", ["Python 3.11"]),
        ("WEB TWO POINT OH", "Web 2.0", ["Web 2.0"]),
        ("M P THREE", "mp3", ["mp3"]),
        ("C PLUS PLUS", "C++", ["C++"]),
        ("C SHARP", "C#", ["C#"]),
        ("NUMBER ONE", "#1", ["#1"]),
        ("R AND D", "R&D", ["R&D"]),
        ("DOT NET", ".NET", [".NET"]),
        ("C O TWO", "CO₂", ["CO₂"]),
        ("R TWO D TWO'S", "R2D2's", ["R2D2's"]),
        ("FOUR OH ONE K", "401(k)", ["401(k)"]),
        ("BOEING SEVEN THIRTY SEVEN", "Boeing 737", ["Boeing 737"]),
        ("BOEING SEVEN THREE SEVEN", "Boeing 737", ["Boeing 737"]),
        ("ISO NINE THOUSAND AND ONE", "ISO 9001", ["ISO 9001"]),
        ("TWENTY FIRST CENTURY", "21st Century", ["21st Century"]),
        ("TWENTY FOUR SEVEN", "24/7", ["24/7"]),
        ("FIVE DOLLARS", "$5", ["$5"]),
        ("MISTER RAYSTOKE", "Mr. Raystoke", ["Mr.", "Raystoke"]),
        ("SAINT LOUIS", "St Louis", ["St", "Louis"]),
        ("BAKER STREET", "Baker St.", ["Baker", "St."]),
        ("ACME LIMITED", "Acme Ltd", ["Acme", "Ltd"]),
        ("SOREN", "Søren", ["Søren"]),
        ("LODZ", "Łódź", ["Łódź"]),
        ("COEUR", "Cœur", ["Cœur"]),
        ("HAMRUN", "Ħamrun", ["Ħamrun"]),
        ("O'NEIL", "O`Neil", ["O`Neil"]),
        ("A B B", "ABB", ["ABB"]),
        ("N A A C P", "NAACP", ["NAACP"]),
        ("K P I'S", "KPIs", ["KPIs"]),
        ("P H D", "PhD", ["PhD"]),
        ("NASA J P L", "NASA JPL", ["NASA JPL"]),
        ("TWENTY FIVE MILLIGRAMS", "25 mg", ["25 mg"]),
        ("TWO TO THREE MINUTES", "2-3 mins", ["2-3 mins"]),
        ("SEVEN ELEVEN", "7-11", ["7-11"]),
        ("NINE AND THREE QUARTERS", "9¾", ["9¾"]),
    ],
)
def test_written_forms_match_what_the_model_can_say(spoken, keyword, words):
    result = decode(spoken, [keyword])
    assert [word.text for word in result.words] == words
    assert result.text == " ".join(words)
    assert (result.words[0].start, result.words[-1].end) == (0, 2 * len(spoken) - 1)


@pytest.mark.parametrize(
    ("heard", "keyword", "text"),
    [
        ("Mr. Raystoke", "Mr. Raystoke", "Mr. Raystoke"),
        ("mister Raystoke", "Mr. Raystoke", "Mr. Raystoke"),
        ("Dr. Who", "Doctor Who", "Doctor Who"),
        ("Soren", "Søren", "Søren"),
        ("A B B.", "ABB", "ABB."),
        ("Mutter", "Mütter", "Mutter"),
    ],
)
def test_written_forms_match_what_a_cased_model_of_many_languages_writes(heard, keyword, text):
    vocab = Vocabulary(["<pad>", "|", *ascii_letters, *"øüяλ."], blank=0)
    script = list(heard.replace(" ", "|"))
    assert decode(script, [keyword], vocab=vocab, certainty=40).text == text


def test_an_acronym_earns_no_more_for_being_spelled_out():
    assert 1 < earned("A B B", ["ABB"], 16) <= earned("ABB", ["ABB"], 16)


def test_a_keyword_with_digits_wins_a_close_call():
    assert decode("TAKE (D/B) TWELVE NOW", ["B12"]).text == "TAKE B12 NOW"


def test_a_keyword_does_not_claim_another_number():
    assert decode("TWENTY ONE", ["20.1"]).text == "TWENTY ONE"


def test_a_model_with_digits_may_write_them_or_read_them_out():
    vocab = Vocabulary([*LETTERS.tokens, *"0123456789"])
    assert decode("B12 OR B TWELVE", ["b12"], vocab=vocab).text == "b12 OR b12"


def test_numbers_are_not_read_in_english_to_a_model_of_another_alphabet():
    assert decode("A", ["B12"], vocab=Vocabulary([*LETTERS.tokens, "Ä"])).unspellable == ("B12",)


def test_a_model_that_marks_no_words_reports_its_keywords():
    assert decode("CAB", ["AB"], vocab=Vocabulary("_ABC")).unspellable == ("AB",)


def test_each_phrase_of_a_long_list_keeps_its_likeliest_reading():
    codes = [f"X-{number}" for number in range(1000, 21_000)]
    result = decode("X TWELVE THIRTY FOUR", codes, certainty=30)
    assert (result.text, result.unspellable) == ("X-1234", ())


def test_the_forms_of_a_phrase_do_not_make_a_list_long():
    others = [f"RTX {number}" for number in range(4001, 4091)]
    assert earned("CITY", ["city", *others], 16) == pytest.approx(earned("CITY", ["city"], 16))


def test_the_longest_phrase_gives_the_spelling():
    result = decode("ACME CLOUD AND ACME", ["ACME", "Acme Cloud", "Cloud Nine"])
    assert result.text == "Acme Cloud AND ACME"


@searches
def test_what_the_model_cannot_spell_is_reported_and_the_rest_works(beam_size):
    strange = ["東京", "東京2", "?!", "&", "I ♥ NY", "7" * 200, "\ud800"]
    result = decode("C(A/U)T", [*strange, "", "  ", "cut"], beam_size)
    assert (result.text, result.unspellable) == ("cut", tuple(strange))
    assert decode("CAT", ["東京"], beam_size).unspellable == ("東京",)


@searches
def test_rows_have_their_own_lists(beam_size):
    decoder = CtcDecoder(LETTERS, beam_size=beam_size)
    lists = [["cut"], None, {"cot": 2}, decoder.compile_keywords(["Cut"]), []]
    results = decoder.decode(np.repeat(say("C(A/U/O)T", doubt=0.4), 5, axis=0), keywords=lists)
    assert [result.text for result in results] == ["cut", "CAT", "cot", "Cut", "CAT"]


def test_a_weight_finds_its_phrase_in_any_case_or_adds_it():
    keywords = CtcDecoder(LETTERS).compile_keywords(["Cut"], {"CUT": 3, "Dog": 1})
    assert decode("C(A/U)T DOG", keywords, doubt=8, certainty=20).text == "Cut Dog"


def test_a_long_list_boosts_each_phrase_less():
    rng = np.random.default_rng(0)
    others = ["".join(word) for word in rng.choice(list("abcdefgh"), (5000, 7))]
    assert 0 < earned("CITY", ["city", *others], 16) < earned("CITY", ["city"], 16) / 2


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ("Risdon", "not the string"),
        ([["a"], ["b"]], "one list for each of the 1 rows"),
        ([[3]], "must be a string"),
        (7, "must be a list"),
        ({"a": float("nan")}, "weight of 'a'"),
        ({"a": "high"}, "weight of 'a'"),
    ],
)
def test_malformed_keywords_are_refused(keywords, message):
    with pytest.raises(DecodeError, match=message):
        decode("A", keywords)


def test_a_list_compiled_for_another_model_is_refused():
    with pytest.raises(DecodeError, match="another vocabulary"):
        decode("A", CtcDecoder(Vocabulary("_|ab")).compile_keywords(["ab"]))
