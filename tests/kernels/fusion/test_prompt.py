import pytest

from antiphon_kernels import CtcDecoder
from antiphon_kernels.fusion.prompt import prompt_keywords
from tests.kernels.ctc.speaking import LETTERS, say


@pytest.mark.parametrize(
    "prompt",
    [
        "Risdon, Bank of America, cloud",
        "Glossary: Risdon; Bank of America; cloud.",
        "Risdon, Bank of America, and cloud",
        "\ufeffRisdon\r\n\r\nBank of America\r\ncloud\r\n",
        "- Risdon\n- Bank  of America\n- cloud",
        '["Risdon", "Bank of America", "cloud"]',
    ],
)
def test_a_list_gives_all_its_items(prompt):
    assert list(prompt_keywords(prompt).weights) == ["Risdon", "Bank of America", "cloud"]


@pytest.mark.parametrize(("last", "item"), [("Node.js.", "Node.js"), ("U.S.", "U.S.")])
def test_the_full_stop_of_a_list_is_no_part_of_its_last_item(last, item):
    assert list(prompt_keywords(f"Risdon, {last}").weights) == ["Risdon", item]


@pytest.mark.parametrize(
    ("prompt", "rare"),
    [
        (
            "Today we talk to Risdon, who moved 40 of our servers to Kubernetes.",
            ["Risdon", "Kubernetes"],
        ),
        ("THEY PLUNDERED THE HOUSES AND WENT AWAY", ["PLUNDERED"]),
        ("Well, yes, I know, it is.", []),
        ("Hello, welcome to my lecture.", []),
        ("Thank you. Good morning, everyone.", []),
        ("Okay, thanks, goodbye!", []),
        ("In the 1990s we had no GPT-3.5 and took B12 on the 21st.", ["GPT-3.5", "B12"]),
        ("Revenue was 1,000,000", []),
        ("Risdon", ["Risdon"]),
        (" \n", []),
        pytest.param("z" * 100_000 + ", Risdon", ["Risdon"], id="endless word"),
    ],
)
def test_prose_gives_only_its_rare_words(prompt, rare):
    assert list(prompt_keywords(prompt).weights) == rare


@pytest.mark.parametrize(
    ("prompt", "rare"),
    [
        (
            "Wir sprechen mit Herrn Okafor über die neuen Preise und den Umzug auf Kubernetes.",
            ["Okafor", "Kubernetes"],
        ),
        ("Guten Morgen, wir fahren nach Tübingen, weil es regnet.", ["Tübingen"]),
        ("Nous avons parlé avec Risdon des résultats du trimestre.", ["Risdon"]),
        ("Сегодня мы говорим с Ивановым о новых ценах.", ["Ивановым"]),
        ("She takes metoprolol and lisinopril at the café.", ["metoprolol", "lisinopril", "café"]),
        ("git npm kubectl", ["kubectl"]),
    ],
)
def test_prose_in_another_language_is_not_judged_by_english_frequencies(prompt, rare):
    assert list(prompt_keywords(prompt).weights) == rare


@pytest.mark.parametrize(
    ("prompt", "text"),
    [
        ("Plundered again, said the man to Risdon.", "Risdon PLUNDERED"),
        ("they plundered the house of risdon", "RISDON PLUNDERED"),
    ],
)
def test_only_deliberate_capitals_are_copied_from_prose(prompt, text):
    decoder = CtcDecoder(LETTERS)
    keywords = decoder.compile_keywords(prompt=prompt)
    assert decoder.decode(say("RISD(E/O)N PLUNDERED"), keywords=keywords)[0].text == text


def test_a_weight_overrules_the_prompt():
    decoder = CtcDecoder(LETTERS)
    keywords = decoder.compile_keywords(weights={"risdon": -1}, prompt="Risdon, Acme")
    assert decoder.decode(say("RISD(O/E)N ACME"), keywords=keywords)[0].text == "RISDEN Acme"


def test_no_prompt_needs_no_language_model(monkeypatch):
    monkeypatch.delattr("antiphon_kernels.fusion.prompt._frequencies")
    assert prompt_keywords(" ") == ({}, frozenset())
