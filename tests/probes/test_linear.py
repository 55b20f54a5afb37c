import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from tests.numerics.awkward import KINDS, awkward, standardised
from tests.probes.running import probe, value


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("kind", KINDS)
def test_matches_a_converged_scikit_learn(device, kind, classes):
    train, labels, test, truth = data = awkward(kind, classes=classes)
    train, test = standardised(train, test)
    oracle = LogisticRegression(tol=1e-10, solver="newton-cg").fit(train, labels)
    penalty = (oracle.coef_**2).sum() / 2 / len(train)
    objective = log_loss(labels, oracle.predict_proba(train)) + penalty
    results = probe("linear", device, *data, linear_c=1)
    assert value(results, "linear_objective") == pytest.approx(objective, rel=2e-5)
    assert value(results, "linear_accuracy") == oracle.score(test, truth)
    assert not [note for note in results.notes if "linear" in note]
