import pytest

from antiphon.errors import InvalidRequest
from antiphon.speech.keyword_file import read_keyword_file

PLAIN = {"Modern": 1, "Acme, Inc.": 1, "Risdon": 1}


@pytest.fixture
def read(tmp_path):
    def read(text, most=None):
        (tmp_path / "terms").write_text(text)
        return read_keyword_file(tmp_path / "terms", most)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffModern\r\n\r\n Acme, Inc.\r\nRisdon\r\nModern",
        'Modern,,\n"Acme, Inc.",,\n,,\nRisdon,,\n',
        "sep=;\nModern;\nAcme, Inc.;\nRisdon;\n",
        "\tModern\n\tAcme, Inc.\n\tRisdon\n",
        "\"Modern\"\n“Acme, Inc.”\n'Risdon'\n",
        "# Our terms\n- Modern\n* **Acme, Inc.**\n•\tRisdon\n",
        "1. Modern\n2. Acme, Inc.\n3. Risdon\n",
        "Modern, Acme, Inc., Risdon\n",
        '[\n  "Modern", "Acme, Inc.",\n  "Risdon"\n]',
        '```json\n// ours\n["Modern", "Acme, Inc.", "Risdon"]\n```',
        '{"keywords": ["Modern", "Acme, Inc.", "Risdon"]}',
    ],
)
def test_a_list_gives_its_terms_however_it_is_marked(read, caplog, text):
    assert (read(text), caplog.text) == (PLAIN, "")


@pytest.mark.parametrize(
    "text",
    [
        "Modern\nRisdon\t2.5\n",
        "Modern,\nRisdon,2.5\n",
        "Modern\nRisdon:2.5\n",
        "Keyword;Weight\nModern;1\nRisdon;2,5\n",
        "weight,term\n,Modern\n2.5,Risdon\n",
        "| Term | Boost |\n|---|---|\n| Modern | 1 |\n| Risdon | 2.5 |\n",
        '{"Modern": 1, "Risdon": 2.5}',
        '{"keyword": "Modern"}\n{"keyword": "Risdon", "weight": 2.5}\n',
    ],
)
def test_a_second_column_gives_weights(read, caplog, text):
    assert (read(text), caplog.text) == ({"Modern": 1, "Risdon": 2.5}, "")


def test_a_stray_mark_is_not_taken_for_the_delimiter(read):
    assert read("A;B,2\nRisdon,3") == {"A;B": 2, "Risdon": 3}


def test_marks_that_belong_to_a_term_stay(read, caplog):
    terms = ["#1", "1. FC Köln", "1,000 Guineas", "-5", "C++", "John 3:16", "'Tis", "737", "Word"]
    assert (list(read("\n".join(terms))), caplog.text) == (terms, "")


@pytest.mark.parametrize(
    ("text", "terms", "warning"),
    [
        ("Goodman, Barclays\nABB", ["Goodman", "Barclays", "ABB"], "line 1 was read as 2"),
        ("Keywords\nABB", ["ABB"], "'Keywords', was read as a header"),
        ("Begriff;Gewicht\nABB;2", ["ABB"], "'Begriff', was read as a header"),
        ("Our list,\n,\nterm,weight\nABB,2", ["ABB"], "line 3, 'term', was read as a header"),
        ("ABB,a maker\nUBS,a bank", ["ABB", "UBS"], "'a maker' on line 1"),
        ("Boeing,737", ["Boeing"], "737 was read as the weight of 'Boeing'"),
    ],
)
def test_a_guess_comes_with_a_warning(read, caplog, text, terms, warning):
    assert list(read(text)) == terms
    assert warning in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (",,\n\n", "lists no keywords"),
        ("keyword,weight\n", "lists no keywords"),
        ("term,weight\nABB,high", "line 2: the weight of 'ABB' must be a number"),
        ('["ABB",\n"UBS" "SAP"]', "begins as JSON, but is not valid.*line 2"),
        ('["ABB", 3]', "entry 2: expected a keyword"),
        (r"{\rtf1\ansi ABB\par}", "is an RTF document"),
        ("a\nb\nc\nd", r"more than 3 keywords \(limits.keywords\)"),
    ],
)
def test_a_refusal_names_its_cause(read, text, message):
    with pytest.raises(InvalidRequest, match=message):
        read(text, most=3)
