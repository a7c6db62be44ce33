"""Keywords, prompts and LMs on cased, punctuated pieces of several scripts."""

import pytest

from antiphon_kernels.lm import build_lm, load_builtin
from tests.kernels.ctc.speaking import word_lm
from tests.kernels.transducer.speaking import CASED, WITH_BYTES, decode, decoder_for, say


def streamed(script, keywords, vocab=CASED):
    stream = decoder_for(vocab).stream(keywords=keywords, forget=True)
    words = [word for frame in say(script, vocab) for word in stream.feed(frame[None])]
    return " ".join(word.text for word in [*words, *stream.finish().words])


@pytest.mark.parametrize(
    ("script", "keyword", "text"),
    [
        ("Sir(▁Ris)(den/don), come.", "Risdon", "Sir Risdon, come."),
        ("Ask risd(e/o)n.", "Risdon", "Ask Risdon."),
        ("It is risd(e/o)n's.", "RISDON", "It is RISDON's."),
        ("The barcl(e/a)ys' view", "Barclays", "The Barclays' view"),
        ("Go. Iph(a/o)ne sales fell.", "iPhone", "Go. iPhone sales fell."),
        ("¿Risd(e/o)n?", "RisDon", "¿RisDon?"),
        ("A team vi(o/e)wer's plan", "TeamViewer", "A TeamViewer's plan"),
        ("At morgan stanl(a/e)y, we", "Morgan Stanley", "At Morgan Stanley, we"),
        ("A non-g(u/a)ap, lin(a/u)x-based one", "GAAP|Linux", "A non-GAAP, Linux-based one"),
        ("Chez l'or(e/é)al.", "Oréal", "Chez l'Oréal."),
        ("Herr m(u/ü)ller.", "Müller", "Herr Müller."),
        ("Ж(е/у)ков, жуков", "Жуков", "Жуков, Жуков"),
        ("οδυσσ(ε/έ)α(<unk>),", "Οδυσσέας", "Οδυσσέας,"),
        ("Covid ninet(a/e)en, Covid-19", "COVID-19", "COVID-19, COVID-19"),
        ("Our R and (T/D).", "R&D", "Our R&D."),
    ],
)
def test_a_keyword_wins_a_close_call_and_is_written_as_given(script, keyword, text):
    keywords = keyword.split("|")
    assert decode(script).text.casefold() != text.casefold()
    result = decode(script, keywords)
    assert result.text == " ".join(word.text for word in result.words) == text
    assert streamed(script, keywords) == text


def test_a_keyword_is_not_found_inside_other_words():
    script = "We're sure I don't sap a saplings"
    assert decode(script, ["RE", "Don", "SAP"]).text == "We're sure I don't SAP a saplings"


def test_a_keyword_favours_no_ending():
    def earned(script):
        return decode(script, ["Risdon"]).score - decode(script).score

    assert earned("Risdon") > 5
    for script in ("Risdon is", "Risdon's", "Risdon-like", "ex-Risdon", "Risdon."):
        assert earned(script) == pytest.approx(earned("Risdon"), abs=1e-3)
    assert earned("Risdons") == pytest.approx(0, abs=1e-3)


def test_no_word_is_made_up_to_close_a_keyword():
    script = "Viskupicsson.(_/▁)(_/a)"
    assert decode(script, {"Viskupicsson": 3}, doubt=2).text == "Viskupicsson."


def test_weights_overrule_the_model_and_suppress():
    assert decode("Risd(e/o)n", ["Risdon"], doubt=14).text == "Risden"
    assert decode("Risd(e/o)n", {"Risdon": 3}, doubt=14).text == "Risdon"
    assert decode("Oh dar(n/k).", {"darn": -3}, doubt=12).text == "Oh dark."
    assert decode("I d(o/a)n't", {"don": -3}).text == "I don't"


@pytest.mark.parametrize("weight", [1, 5, 1000])
def test_a_keyword_does_not_repeat_through_silence(weight):
    script = "(▁Ris)(don)" + "(_/▁Ris)(_/don)(_/-)(_/R)(_/i)(_/s)(_/don)" * 5
    assert decode(script, {"Risdon": weight}, doubt=4).text == "Risdon"


@pytest.mark.parametrize("beam_size", [1, None], ids=["greedy", "beam"])
def test_a_boosted_token_need_not_keep_the_duration_of_the_one_it_displaced(beam_size):
    script = "Sir Ris(t/d:3)on is"
    assert decode(script).text == "Sir Rist is"
    assert decode(script, ["Risdon"], beam_size=beam_size).text == "Sir Risdon is"


@pytest.mark.parametrize("first_letter", ["(<0xC3>)(<0x9E>)", "(<0xC3>)(<0xBE>)"], ids=["Þ", "þ"])
def test_byte_tokens_spell_text_and_keywords(first_letter):
    script = f"To {first_letter}(<0xC3>)(<0xB6>/<0xB3>)r, (<0xE4>)(<0xBA>)(<0xAC>)"
    assert decode(script, vocab=WITH_BYTES).text.lower() == "to þör, 京"
    result = decode(script, ["Þór", "京"], WITH_BYTES)
    assert (result.text, result.unspellable) == ("To Þór, 京", ())
    assert streamed(script, ["Þór"], WITH_BYTES) == "To Þór, 京"
    assert decode("a(<0xE4>)", vocab=WITH_BYTES).text == "a\ufffd"


def test_a_prompt_boosts_its_rare_words_and_leaves_the_models_capitals():
    decoder = decoder_for()
    prompt = "We met with Risdon, who had plundered the town."
    frames = say("Plund(a/e)red, said risd(e/o)n.")[None]
    [result] = decoder.decode(frames, keywords=decoder.compile_keywords(prompt=prompt))
    assert result.text == "Plundered, said Risdon."


@pytest.mark.parametrize("case", [str.upper, str.lower, str.title])
def test_a_word_lm_of_any_case_picks_words_and_leaves_capitals_and_punctuation(case, tmp_path):
    lm = word_lm(tmp_path, {case("the"): -1, case("cat"): -2, case("cot"): -9, "sat": -9})
    assert decode("The c(o/a)t, the C(o/a)t.", lm=lm, doubt=0.5).text == "The cat, the Cat."


def test_the_built_in_lm_works_amid_capitals_and_punctuation():
    result = decode("Well, thank y(e/o)u.", lm=load_builtin(), doubt=0.3)
    assert result.text == "Well, thank you."


@pytest.mark.parametrize("unit", ["word", "token"])
@pytest.mark.parametrize("case", [str, str.upper])
def test_an_lm_is_built_from_text_in_sentence_case_or_capitals(case, unit, tmp_path):
    lines = [f"So {a} saw the zebra by {b}." for a in ("we", "you", "she") for b in ("us", "me")]
    (tmp_path / "text").write_text(case("\n".join(lines)))
    lm = build_lm(tmp_path / "text", vocab=CASED, unit=unit)
    assert decode("So we saw the z(i/e)bra.", lm=lm, doubt=0.2).text == "So we saw the zebra."


def test_a_token_lm_of_plain_text_charges_nothing_for_capitals_and_punctuation(tmp_path):
    (tmp_path / "text").write_text("so we saw the zebra\nso you saw me\n")
    lm = build_lm(tmp_path / "text", vocab=CASED, unit="token")
    plain, written = (decode(script, lm=lm) for script in ("so we saw me", "So, we saw Me."))
    assert written.score == pytest.approx(plain.score, abs=1e-3)
    assert decode("so we saw xq", lm=lm).score < plain.score - 0.5


def test_rows_have_their_own_keywords_and_weights(tmp_path):
    decoder = decoder_for(lm=word_lm(tmp_path, {"carts": -9, "curts": -1, "corts": -9}))
    frames = say("c(a/u/o)rts", doubt=0.4)[None].repeat(4, axis=0)
    results = decoder.decode(
        frames, keywords=[None, None, ["Corts"], {"curts": -2}], lm_weight=[0, None, 0, None]
    )
    assert [result.text for result in results] == ["carts", "curts", "Corts", "carts"]
