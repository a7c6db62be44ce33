"""A few seeded cases of each target that needs no server, so that the fuzzers keep working."""

import pytest

from antiphon_kernels import NGramLM
from antiphon_kernels.lm.formats.sphinx import MAGIC
from tests.fuzz import lms, model_output
from tests.fuzz.runner import Target, run
from tests.kernels.lm.plain import random_model


@pytest.mark.parametrize("target", [lms.arpa, lms.sphinx, lms.kenlm, lms.compiled])
def test_a_damaged_lm_is_either_refused_or_usable(target, tmp_path):
    report = run(target(tmp_path), range(50))
    assert not report.findings
    assert set(report.outcomes) == {"refused", "decoded"}


@pytest.mark.parametrize("target", [model_output.tool_calls, model_output.calculator])
def test_whatever_a_model_writes_is_read_or_refused(target):
    report = run(target(), range(300))
    assert not report.findings
    assert len(report.outcomes) == 2


def test_a_finding_is_reported_once_with_its_seed():
    report = run(Target(lambda rng: 0, lambda case: 1 / case), range(7, 10))
    (finding,) = report.findings.values()
    assert finding.startswith("seed 7: 0")
    assert "ZeroDivisionError" in finding


@pytest.mark.parametrize("order", [1, 2, 3, 4])
def test_the_undamaged_sphinx_files_are_valid(order, tmp_path):
    model = random_model(0, order, lms.WORDS, 6)
    (tmp_path / "lm").write_bytes(MAGIC + b"".join(lms.sphinx_parts(model, order)))
    lm = NGramLM.load(tmp_path / "lm", cache=False)
    assert (lm.order, set(lm.words[3:])) == (order, set(lms.WORDS))
    assert lm.num_ngrams == len({ngram[at:] for ngram in model for at in range(len(ngram))})
