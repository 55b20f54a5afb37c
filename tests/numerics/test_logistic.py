from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression

from layerscope.numerics import logistic
from layerscope.numerics.logistic import C_GRID, SHARPENINGS, fit_logistic, fit_multilabel
from tests.numerics.awkward import awkward, standardised


def with_ones(features):
    rows = standardised(features, features)[0]
    return np.column_stack([rows, np.ones(len(rows))]).astype("float32")


def fit(backend, rows, labels, c=None, folds=None):
    """A table of labels goes to the multi-label fit."""
    data = backend, backend.asarray(rows), backend.asarray(labels)
    if labels.ndim == 2:
        found = fit_multilabel(*data, c, folds)
    else:
        found = fit_logistic(*data, labels.max() + 1, c, folds)
    return found._replace(weights=backend.to_host(found.weights))


def oracle(rows, labels, c):
    model = LogisticRegression(C=c, tol=1e-9, solver="newton-cg")
    return model.fit(rows[:, :-1].astype(float), labels)


def objective(model, rows, labels):
    own = model.predict_log_proba(rows[:, :-1].astype(float))[np.arange(len(rows)), labels]
    return (model.coef_**2).sum() / 2 / model.C - own.sum()


@pytest.fixture
def tried(monkeypatch):
    """The value of C at each pass over the rows."""
    values, evaluate = [], logistic._Problem.evaluate

    def spy(problem, weights, c, seen):
        values.append(c)
        return evaluate(problem, weights, c, seen)

    monkeypatch.setattr(logistic._Problem, "evaluate", spy)
    return values


@settings(
    max_examples=8,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.differing_executors],
)
@given(
    st.sampled_from(["plain", "duplicates", "constant", "unbalanced", "wide", "low-rank"]),
    st.integers(12, 80),
    st.integers(2, 4),
    st.sampled_from(C_GRID[:-2]),
)
def test_a_given_c_matches_scikit_learn(small_blocks, kind, count, classes, c):
    features, labels, _, _ = awkward(kind, count, classes=classes)
    rows = with_ones(features)
    found, model = fit(small_blocks, rows, labels, c), oracle(rows, labels, c)
    assert (found.c, found.converged, found.held_out) == (c, True, None)
    assert found.objective == pytest.approx(objective(model, rows, labels), rel=1e-4, abs=1e-4)
    chances = softmax(rows @ found.weights.T, axis=1)
    np.testing.assert_allclose(chances, model.predict_proba(rows[:, :-1]), atol=5e-3)

    targets = np.column_stack([labels == 0, np.arange(count) % 5 == 0]).astype(int)
    found, models = fit(small_blocks, rows, targets, c), [oracle(rows, t, c) for t in targets.T]
    expected = sum(objective(m, rows, t) for m, t in zip(models, targets.T, strict=True))
    assert found.objective == pytest.approx(expected, rel=1e-4, abs=1e-4)
    chances = [model.predict_proba(rows[:, :-1])[:, 1] for model in models]
    np.testing.assert_allclose(expit(found.weights @ rows.T), chances, atol=5e-3)


def held_out(rows, labels, c, folds):
    """Return scikit-learn's logits as (rows, outputs), with one output for two classes."""
    logits = [
        oracle(rows[folds != fold], labels[folds != fold], c).decision_function(rows[:, :-1])
        for fold in np.unique(folds)
    ]
    return np.array(logits)[folds, np.arange(len(rows))].reshape(len(rows), -1)


def check_tuning(found, logits_at, squash, truth):
    def brier(c):
        logits = logits_at(c)
        return min(((squash(factor * logits) - truth) ** 2).sum() for factor in SHARPENINGS)

    assert found.converged
    assert brier(found.c) <= 1.005 * min(map(brier, C_GRID[2:10]))
    assert found.held_out.dtype == "float32"
    chances = squash(found.held_out[:, : truth.shape[1]])
    assert np.abs(chances - squash(logits_at(found.c))).mean() < 0.01


@pytest.mark.parametrize("classes", [2, 3])
def test_the_chosen_c_has_the_least_brier_score(backend, classes):
    features, labels, _, _ = awkward("wide", 90, classes=classes)
    rows, folds = with_ones(features[:, :140]), np.arange(90) // 30
    found = fit(backend, rows, labels, folds=folds)

    def logits_at(c):
        logits = held_out(rows, labels, c, folds)
        return logits * [-0.5, 0.5] if classes == 2 else logits

    check_tuning(found, logits_at, partial(softmax, axis=1), np.eye(classes)[labels])
    expected = objective(oracle(rows, labels, found.c), rows, labels)
    assert found.objective == pytest.approx(expected, rel=2e-5)


def test_labels_share_one_c_even_if_some_are_constant(backend):
    features, labels, _, _ = awkward("wide", 90)
    rows, folds = with_ones(features[:, :100]), np.arange(90) // 45
    varied = np.column_stack([labels == 0, labels == 1])
    constant = np.column_stack([labels < 0, labels >= 0])
    found = fit(backend, rows, np.hstack([varied, constant]), folds=folds)

    def logits_at(c):
        return np.hstack([held_out(rows, column, c, folds) for column in varied.T])

    check_tuning(found, logits_at, expit, varied)
    np.testing.assert_allclose(expit(rows @ found.weights[2:].T), constant, atol=1e-3)
    assert fit(backend, rows, constant, folds=folds).converged


@pytest.mark.parametrize("width", [4, 200])
def test_noise_ends_the_walk_early(backend, tried, width):
    rows = with_ones(np.random.default_rng(0).normal(size=(200, width)))
    assert fit(backend, rows, np.arange(200) % 2, folds=np.arange(200) % 5).converged
    assert max(tried) <= 3.2


def test_separable_rows_take_few_steps(backend, tried):
    features, labels, _, _ = awkward("separable")
    found = fit(backend, with_ones(features), labels, folds=np.arange(240) % 5)
    assert found.converged
    assert (found.held_out.argmax(axis=1) == labels).all()
    assert len(tried) < 120


def test_a_signal_behind_strong_noise_is_found(backend):
    random, labels = np.random.default_rng(0), np.arange(200) % 2
    shared = random.normal(size=(200, 1)) + 0.02 * random.normal(size=(200, 20))
    rows = with_ones(shared + 0.02 * np.outer(labels, np.resize([1, -1], 20)))
    found = fit(backend, rows, labels, folds=np.arange(200) % 5)
    assert (found.held_out.argmax(axis=1) == labels).mean() > 0.9


def test_a_rare_class_is_not_mistaken_for_a_perfect_fit(backend):
    labels = (np.arange(10_000) < 4).astype(int)
    rows = with_ones(np.random.default_rng(0).normal(size=(10_000, 1)) + 10 * labels[:, None])
    found = fit(backend, rows, labels, folds=np.arange(10_000) % 2)
    assert ((rows @ found.weights.T).argmax(axis=1) == labels).all()


def test_a_constant_layer_predicts_the_shares_of_the_classes(backend, tried):
    rows, labels = with_ones(np.ones((12, 200))), np.repeat([0, 1], [8, 4])
    found = fit(backend, rows, labels, folds=np.arange(12) % 2)
    np.testing.assert_allclose(softmax(found.weights @ rows[0]), [2 / 3, 1 / 3], atol=1e-3)
    assert len(set(tried)) <= 2


@pytest.mark.parametrize("width", [1, 200])
@pytest.mark.parametrize("labels", [[0, 1], [0, 0, 1, 1, 2], [0, 0, 2, 2], [0, 0]])
def test_a_fold_may_lack_a_class(backend, labels, width):
    labels = np.array(labels)
    rows = with_ones(np.random.default_rng(0).normal(size=(len(labels), width)))
    found = fit(backend, rows, labels, folds=np.arange(len(labels)) % 2)
    assert found.converged
    assert np.isfinite(found.weights).all()
    assert np.isfinite(found.held_out).all()


def test_threads_change_nothing(backend):
    features, labels, _, _ = awkward("wide", 520)
    data = with_ones(features[:, :130]), labels, None, np.arange(520) % 2
    one, many = (fit(replace(backend, block_bytes=1, threads=t), *data) for t in (1, 3))
    np.testing.assert_equal(tuple(one), tuple(many))
