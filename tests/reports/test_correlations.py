from itertools import permutations

import numpy as np
import pytest
from scipy.stats import binom, spearmanr

from layerscope.reports.correlations import correlations


def test_the_correlations_are_spearmans_with_ties_and_gaps_left_out():
    random = np.random.default_rng(0)
    measures, scores = random.integers(4, size=(12, 6)).astype(float), random.integers(5, size=12)
    measures[:, 4], measures[3, 5] = 7, np.nan
    found = correlations(measures, scores)
    assert found.rho[:4] == pytest.approx([spearmanr(m, scores)[0] for m in measures.T[:4]])
    assert np.isnan([*found.rho[4:], *found.p[4:]]).all()
    assert not found.clear[4:].any()


def test_the_p_values_are_those_of_all_orders():
    random = np.random.default_rng(1)
    scores = np.arange(6.0)
    measures = scores[:, None] + random.normal(size=(6, 4)) * [0.1, 1, 3, 9]
    ranks = measures.argsort(0).argsort(0)
    strongest = np.array(
        [np.abs(np.corrcoef(order, ranks.T)[0, 1:]).max() for order in permutations(scores)]
    )
    found = correlations(measures, scores)
    exact = [(strongest >= abs(rho) - 1e-6).mean() for rho in found.rho]
    assert found.p == pytest.approx(exact, abs=0.02)
    assert found.clear.tolist() == (found.p <= 0.05).tolist()


def share_with_a_finding(trials, draw, draws):
    random = np.random.default_rng(trials)
    return sum(correlations(*draw(random), 599).clear.any() for _ in range(draws)) / draws


@pytest.mark.parametrize(("trials", "alike"), [(6, False), (10, True), (30, False)])
def test_noise_gives_a_finding_in_one_sweep_of_twenty(trials, alike):
    def draw(random):
        measures = random.standard_t(2, (trials, 5, 8))
        # Neighbouring layers are alike, and accuracies on few rows tie.
        measures = measures.cumsum(axis=2).round() if alike else measures
        return measures.reshape(trials, -1), random.normal(size=trials).round(1)

    assert share_with_a_finding(trials, draw, 400) <= binom.ppf(0.995, 400, 0.05) / 400


def test_one_true_link_among_forty_measures_is_found():
    def draw(random):
        measures = random.normal(size=(20, 40))
        return measures, measures[:, 7] + 0.5 * random.normal(size=20)

    assert share_with_a_finding(20, draw, 100) >= 0.9
