import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from layerscope.reports.statistics import Estimate, depth_correlation
from tests.reports.builders import geometry


@given(st.lists(st.integers(0, 5), min_size=3, max_size=25).filter(lambda v: len(set(v)) > 1))
def test_depth_correlation_is_spearmans_with_ties(values):
    expected = stats.spearmanr(range(len(values)), values).statistic
    assert depth_correlation(np.array(values)) == pytest.approx(expected, abs=1e-9)


def test_a_flat_curve_has_no_trend():
    assert np.isnan(depth_correlation(np.ones(5)))


def test_noise_over_rows_is_twice_the_standard_error_of_the_difference():
    right = [np.arange(1000) < count for count in (800, 750)]
    expected = 2 * np.hypot(*(stats.sem(rows, ddof=0) for rows in right))
    assert Estimate.of([0.8], 1000).noise(Estimate.of([0.75], 1000)) == pytest.approx(expected)


def test_three_scattered_seeds_set_the_noise():
    a, b = [0.80, 0.86, 0.92], [0.78, 0.80, 0.85]
    welch = stats.ttest_ind(a, b, equal_var=False).statistic
    high, low = Estimate.of(a, 10_000), Estimate.of(b, 10_000)
    assert (high.mean - low.mean) / high.noise(low) == pytest.approx(welch / 2)
    assert not high.clearly_above(low)


@pytest.mark.parametrize("seeds", [[0.7, 0.9], [0.8, 0.8, 0.8]])
def test_two_seeds_or_agreeing_seeds_leave_the_noise_over_rows(seeds):
    one = Estimate.of([0.8], 1000)
    assert Estimate.of(seeds, 1000).noise(one) == pytest.approx(one.noise(one))


@pytest.mark.parametrize(
    ("metric", "x"),
    [("nn_accuracy", None), ("class_variance", 2), ("local_support_vectors", 30), ("nc1", None)],
)
def test_curves_agree_with_the_result_table(metric, x):
    results = geometry()
    results.table = results.table.sample(frac=1, random_state=0)
    results.table.loc[results.table["layer"] == "layer03", "value"] = np.nan
    rows = results.table.query("metric == @metric" + ("" if x is None else " and x == @x"))
    expected = rows.groupby("layer")["value"].mean().reindex(results.layers)
    np.testing.assert_allclose(results.curve(metric, x), expected)
