import numpy as np
import pytest

from antiphon.evaluation.weight_search import TrialWeights, search_weights

START = TrialWeights(0.63, -0.3)


@pytest.mark.parametrize(
    "target", [TrialWeights(0.35, 1.5), TrialWeights(1.3, -4.5), TrialWeights(0.0, 0.0)]
)
def test_the_best_setting_is_found_between_and_beyond_the_grid(target):
    def errors_at(each):
        return [round(100 * abs(each.weight - target.weight)), round(10 * abs(each[1] - target[1]))]

    search = search_weights(errors_at, START, START.weight)
    assert (search.best, search.held_out_errors) == (target, None)


def test_no_evidence_means_no_change():
    assert search_weights(lambda weights: [1] * 9, START, START.weight).best == START


def test_a_gain_by_chance_does_not_survive_being_held_out():
    rng = np.random.default_rng(0)
    search = search_weights(lambda weights: rng.poisson(2, 400), START, START.weight)
    assert search.errors[search.best] < 760 < search.held_out_errors


def test_a_decoder_with_small_weights_gets_a_finer_search():
    target = TrialWeights(0.125, 0.25)

    def errors_at(each):
        return [round(1000 * abs(each.weight - target.weight)), round(100 * abs(each[1] - 0.25))]

    search = search_weights(errors_at, TrialWeights(0.15, 0.5), 0.15)
    assert search.best == target
    assert (search.grid.weights[0], search.grid.weights[-1]) == (0.05, 0.5)
