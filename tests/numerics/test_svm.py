import tracemalloc

import numpy as np
import pytest
from sklearn.svm import SVC

from layerscope.numerics import svm, svm_solver
from layerscope.numerics.backend import select_backend
from layerscope.numerics.scaling import standardisation
from tests.numerics.awkward import KINDS, awkward, standardised
from tests.numerics.stand_in import DeviceArray


def fit(backend, train, labels, c=1.0):
    rows = backend.asarray(train)
    return svm.fit_svm(backend, rows, labels, standardisation(backend, rows), c)


def check(backend, train, labels, test, c=1.0):
    """Compare the dual objective's linear term and the predictions, which are unique."""
    model = fit(backend, train, labels, c)
    predicted = backend.to_host(svm.predict_svm(backend, model, backend.asarray(test)))
    train, test = standardised(train, test)
    gamma = 0.5 / np.linalg.norm(train, axis=1).mean() ** 2
    oracle = SVC(C=c, gamma=gamma, decision_function_shape="ovo").fit(train, labels)
    assert model.converged
    assert float(model.alpha.sum()) == pytest.approx(np.abs(oracle.dual_coef_).sum(), rel=2e-3)
    clear = np.abs(oracle.decision_function(test)).reshape(len(test), -1).min(axis=1) > 3e-3
    assert clear.mean() > 0.5
    np.testing.assert_array_equal(predicted[clear], oracle.predict(test)[clear])


@pytest.mark.parametrize("kind", KINDS)
def test_matches_libsvm_with_whole_and_partial_working_sets(
    backend, small_blocks, kind, monkeypatch
):
    train, labels, test, _ = awkward(kind)
    check(backend, train, labels, test)
    monkeypatch.setattr(svm_solver, "WORKING_SET", 24)
    check(backend, train, labels, test)
    check(small_blocks, train, labels, test)


@pytest.mark.parametrize("c", [0.1, 100])
@pytest.mark.parametrize("classes", [2, 7])
def test_other_penalties_and_class_counts(backend, c, classes, monkeypatch):
    monkeypatch.setattr(svm_solver, "WORKING_SET", 32)
    train, labels, test, _ = awkward("plain", rows=150, classes=classes)
    check(backend, train, labels, test, c)


def test_class_of_one_row(backend):
    train, labels, test, _ = awkward("plain", rows=60)
    labels[7] = 3
    check(backend, train, labels, test)


def test_memory_does_not_grow_with_the_square_of_a_class():
    backend = select_backend("cpu")
    train, labels, *_ = awkward("unbalanced", rows=20_000, classes=2)
    fit(backend, train[:600], labels[:600])
    tracemalloc.start()
    try:
        assert fit(backend, train, labels).converged
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4 * len(train) ** 2 / 20


@pytest.mark.usefixtures("stand_in")
def test_a_gpu_solves_all_pairs_between_the_same_few_waits():
    train, labels, *_ = awkward("plain", rows=200, classes=20)
    before = DeviceArray.host_waits
    fit(select_backend("cuda"), train, labels)
    assert DeviceArray.host_waits - before <= 5
