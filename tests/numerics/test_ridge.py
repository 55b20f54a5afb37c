from dataclasses import replace

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score

from layerscope.numerics.logistic import C_GRID
from layerscope.numerics.ridge import fit_ridge
from tests.numerics.awkward import KINDS, awkward, standardised


def with_ones(features):
    rows = standardised(features, features)[0]
    return np.column_stack([rows, np.ones(len(rows))]).astype("float32")


def noisy_targets(rows, columns, seed=0):
    random = np.random.default_rng(seed)
    signal = rows @ random.normal(size=(rows.shape[1], columns))
    return (signal + 2 * random.normal(size=signal.shape)) * 30.0 ** np.arange(columns) + 100


def fit(backend, rows, targets, c=None, folds=None):
    found = fit_ridge(backend, backend.asarray(rows), backend.asarray(targets), c, folds)
    return found._replace(weights=backend.to_host(found.weights))


def oracle(rows, targets, c):
    model = Ridge(alpha=1 / c).fit(rows[:, :-1].astype(float), targets)
    return np.column_stack([np.atleast_2d(model.coef_), model.intercept_])


def held_out(rows, targets, c, folds):
    predictions = np.empty(targets.shape)
    for unseen in folds == np.unique(folds)[:, None]:
        predictions[unseen] = rows[unseen] @ oracle(rows[~unseen], targets[~unseen], c).T
    return predictions


@pytest.mark.parametrize("kind", KINDS)
def test_a_given_c_matches_scikit_learn(small_blocks, kind):
    rows = with_ones(awkward(kind, rows=100)[0])
    targets = noisy_targets(rows, 2)
    found, expected = fit(small_blocks, rows, targets, 0.3), oracle(rows, targets, 0.3)
    np.testing.assert_allclose(found.weights, expected, atol=1e-7)
    squares = ((rows @ expected.T - targets) ** 2).sum() + (expected[:, :-1] ** 2).sum() / 0.3
    assert found.objective == pytest.approx(squares)
    assert (found.c, found.converged, found.held_out) == (0.3, True, None)


@settings(
    max_examples=10,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.differing_executors],
)
@given(st.integers(4, 40), st.integers(1, 40), st.integers(1, 3), st.integers(2, 3))
def test_the_chosen_c_has_the_best_held_out_r2(backend, count, width, columns, fold_count):
    rows = with_ones(np.random.default_rng(count).normal(size=(count, width)))
    targets, folds = noisy_targets(rows, columns), np.arange(count) % fold_count
    found = fit(backend, rows, targets, folds=folds)
    expected = {c: held_out(rows, targets, c, folds) for c in C_GRID}
    scores = {c: r2_score(targets, expected[c]) for c in C_GRID}
    assert scores[found.c] == pytest.approx(max(scores.values()), abs=1e-9)
    assert found.held_out.dtype == "float32"
    np.testing.assert_allclose(found.held_out, expected[found.c], rtol=1e-4, atol=1e-3)
    np.testing.assert_allclose(found.weights, oracle(rows, targets, found.c), atol=1e-6)


@pytest.mark.parametrize("width", [3, 50])
def test_constant_layers_and_columns_predict_the_mean(backend, width):
    folds, random = np.arange(20) % 2, np.random.default_rng(0)
    rows = with_ones(random.normal(size=(20, width)))
    varied = noisy_targets(rows, 1)
    targets = np.column_stack([varied, np.full(20, 0.1)])
    found = fit(backend, rows, targets, folds=folds)
    assert found.c == fit(backend, rows, varied, folds=folds).c
    assert found.weights[1].tolist() == [0] * width + [0.1]
    blind = fit(backend, with_ones(np.ones((20, width))), targets, folds=folds)
    np.testing.assert_allclose(blind.weights[:, -1], targets.mean(axis=0))
    assert not blind.weights[:, :-1].any()


@pytest.mark.parametrize("kind", ["plain", "wide"])
def test_threads_change_nothing(backend, kind):
    rows = with_ones(awkward(kind, rows=100)[0])
    data = rows, noisy_targets(rows, 2), None, np.arange(100) % 3
    one, many = (fit(replace(backend, block_bytes=500, threads=t), *data) for t in (1, 3))
    np.testing.assert_equal(tuple(one), tuple(many))
