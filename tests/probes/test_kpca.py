import numpy as np
import pytest
from scipy.linalg import eigh
from scipy.optimize import minimize
from scipy.spatial.distance import cdist, pdist
from scipy.special import softmax

from layerscope.numerics.kernel_analysis import kernel_errors
from layerscope.probes.measures import kpca
from tests.numerics.awkward import awkward
from tests.probes.running import probe, value, values


def oracle_errors(train, labels, test, truth, sigma, d):
    """The paper's equations, with a full decomposition and L-BFGS."""
    among, across = (
        np.exp(-cdist(x, train, "sqeuclidean") / (2 * sigma**2)) for x in (train, test)
    )
    eigenvalues, vectors = eigh(among)
    kept = np.flatnonzero(eigenvalues >= 1e-10 * eigenvalues[-1])[::-1][:d]
    basis = vectors[:, kept] * len(train) ** 0.5
    targets = np.eye(labels.max() + 1)[labels]

    def objective(w):
        fitted = np.exp(np.minimum(basis @ w.reshape(len(kept), -1), 30))
        return ((fitted - targets) ** 2).sum(), 2 * (
            basis.T @ (fitted * (fitted - targets))
        ).ravel()

    start = np.zeros(len(kept) * targets.shape[1])
    w = minimize(objective, start, jac=True, method="L-BFGS-B", tol=1e-10).x.reshape(len(kept), -1)
    scores = basis @ w, across @ (basis / eigenvalues[kept]) @ w
    return np.mean(scores[0].argmax(1) != labels), np.mean(scores[1].argmax(1) != truth)


@pytest.mark.parametrize("kind", ["plain", "duplicates", "offset"])
def test_matches_the_papers_equations(device, kind, monkeypatch):
    monkeypatch.setattr(kpca, "DIMENSIONS", (1, 2, 4, 8))
    data = awkward(kind, rows=300, test_rows=400)
    distances = pdist(data[0])
    sigmas = np.quantile(
        distances[distances > 0], [0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99]
    )
    results = probe("kpca", device, *data)
    found = (values(results, f"kpca_{name}") for name in ("train_error", "test_error", "sigma"))
    for d, train_error, test_error, sigma in zip(kpca.DIMENSIONS, *found, strict=True):
        errors = np.array([oracle_errors(*data, width, d) for width in sigmas])
        assert test_error == pytest.approx(errors[:, 1].min(), abs=0.005)
        (chosen, *_) = np.flatnonzero(np.isclose(sigmas, sigma, rtol=1e-7))
        assert train_error == pytest.approx(errors[chosen, 0], abs=0.01)


def test_block_size_changes_no_error(backend, small_blocks):
    train, labels, test, truth = awkward("plain", rows=200, test_rows=300, classes=20)
    squared = tuple(backend.asarray(cdist(rows, train, "sqeuclidean")) for rows in (train, test))
    classes = backend.asarray(labels), backend.asarray(truth)
    whole, pieces = (
        kernel_errors(either, squared, classes, np.array([5.0, 9.0]), (2, 4))
        for either in (backend, small_blocks)
    )
    np.testing.assert_array_equal(whole, pieces)


def test_a_saturated_softmax_is_separable_and_of_low_rank(device):
    labels = np.arange(260) % 3
    noise = np.random.default_rng(0).normal(size=(260, 3))
    rows = softmax(25 * np.eye(3)[labels] + noise, axis=1).astype(np.float32)
    results = probe("kpca", device, rows[:100], labels[:100], rows[100:], labels[100:])
    assert not values(results, "kpca_test_error")[2:].any()
    assert not values(results, "kpca_train_error")[2:].any()


def test_components_beyond_the_rank_change_nothing(device):
    errors = values(probe("kpca", device, *awkward("plain", rows=12)), "kpca_test_error")
    assert len(set(errors[4:])) == 1
    assert errors[-1] < 0.5


def test_more_rows_than_the_limits_are_sampled_and_stated(monkeypatch):
    monkeypatch.setattr(kpca, "FIT_ROWS", 30)
    monkeypatch.setattr(kpca, "TEST_ROWS", 50)
    results = probe("kpca", "cpu", *awkward("plain"))
    assert (value(results, "kpca_fit_rows"), value(results, "kpca_test_rows")) == (30, 50)
    assert "30 fitting and 50 test rows" in results.notes[0]
