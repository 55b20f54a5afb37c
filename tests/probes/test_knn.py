import numpy as np
import pytest
from scipy.stats import binomtest

from tests.numerics.awkward import KINDS, awkward, brute_neighbours, standardised
from tests.probes.running import probe, value


@pytest.mark.parametrize("kind", KINDS)
def test_matches_brute_force(device, kind):
    train, labels, test, truth = data = awkward(kind)
    nearest, _ = brute_neighbours(*standardised(train, test), 1)
    correct = int(np.sum(labels[nearest[:, 0]] == truth))
    results = probe("knn", device, *data)
    interval = binomtest(correct, len(truth)).proportion_ci(method="wilson")
    assert value(results, "nn_accuracy") == correct / len(truth)
    assert value(results, "nn_accuracy_low") == pytest.approx(interval.low)
    assert value(results, "nn_accuracy_high") == pytest.approx(interval.high)
    assert value(results, "chance_accuracy") == np.bincount(truth).max() / len(truth)


def test_standardising_keeps_exact_ties(device):
    train = np.arange(0.0, 140, 2)[:, None]
    data = train, np.arange(70), train[:-1] + 1, np.arange(69)
    results = probe("knn", device, *data, task="classification")
    assert value(results, "nn_accuracy") == 1
