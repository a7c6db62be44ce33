import random
from pathlib import Path

from antiphon.evaluation.manifest import ManifestClip
from antiphon.evaluation.scorer import TranscriptScorer
from antiphon.evaluation.wer import count_errors


def test_each_kind_of_error_is_counted():
    errors = count_errors(["a b c d e f", "", "g"], ["a x c e f y", "z", ""])
    assert (errors.substitutions, errors.insertions, errors.deletions) == (1, 2, 2)
    assert errors.wer == 100 * 5 / 7


def test_errors_are_the_edit_distance():
    def distance(one, other):
        row = list(range(len(other) + 1))
        for word in one:
            above, row = row, [row[0] + 1]
            for at, rival in enumerate(other):
                row.append(min(above[at] + (word != rival), above[at + 1] + 1, row[-1] + 1))
        return row[-1]

    rng = random.Random(0)
    for _ in range(200):
        said, written = (rng.choices("abc", k=rng.randint(0, 9)) for _ in range(2))
        assert count_errors([" ".join(said)], [" ".join(written)]).errors == distance(said, written)


def test_case_and_punctuation_are_no_errors():
    assert count_errors(["It’s 'well-known', Zoë!"], ["IT'S WELL KNOWN ZOË"]).errors == 0
    assert count_errors(["it's"], ["its"]).errors == 1


def test_a_run_of_errors_is_one_confusion():
    errors = count_errors(["on kubernetes now"] * 2, ["on cooper netties now"] * 2)
    assert errors.confusions == {("kubernetes", "cooper netties"): 2}


def test_a_keyword_is_found_only_whole_and_in_its_place():
    said = "ask acme cloud or acme cloud to call the zed office"
    written = "ask acme cloud or acme crowd to fall the said office zed"
    errors = count_errors([said], [written], [["Acme Cloud", "Zed", "absent"]])
    assert (errors.keywords, errors.keywords_found, errors.false_keywords) == (3, 1, 1)
    assert (errors.errors, errors.other_errors) == (4, 1)
    assert set(errors.keyword_confusions) == {("cloud", "crowd"), ("zed", "said")}


def test_english_references_are_read_out_and_others_keep_their_letters():
    english = ManifestClip("a", Path(), "Mr. Li paid $5 [noise] in 2021.")
    heard = "MISTER LI PAID FIVE DOLLARS IN TWENTY TWENTY ONE"
    assert TranscriptScorer([english]).count(english, heard) == 0
    russian = ManifestClip("b", Path(), "Привет, мир!")
    assert TranscriptScorer([russian]).count(russian, "привет мор") == 1


def test_a_foreign_name_does_not_change_how_the_rest_is_scored():
    for name, errors in (("Stefan", 0), ("Stéfan", 0), ("stéfan", 0), ("Стефан", 1)):
        clip = ManifestClip("a", Path(), f"{name} ordered 86 boxes")
        assert TranscriptScorer([clip]).count(clip, "stefan ordered eighty six boxes") == errors
    french = ManifestClip("b", Path(), "Il a été à Paris")
    assert TranscriptScorer([clip, french]).count(french, "il a ete à paris") == 1
