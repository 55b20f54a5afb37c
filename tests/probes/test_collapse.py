import numpy as np
import pytest

from tests.numerics.awkward import KINDS, awkward
from tests.probes.running import probe, value


@pytest.mark.parametrize("classes", [3, 12])
@pytest.mark.parametrize("kind", KINDS)
def test_matches_the_pseudo_inverse(device, kind, classes):
    train, labels, *_ = data = awkward(kind, classes=classes)
    centred = train - train.mean(axis=0)
    means = np.array([centred[labels == label].mean(axis=0) for label in range(classes)])
    within = (centred - means[labels]).T @ (centred - means[labels]) / len(train)
    inverse = np.linalg.pinv(means.T @ means / classes, rcond=1e-10, hermitian=True)
    expected = np.trace(within @ inverse) / classes
    assert value(probe("collapse", device, *data), "nc1") == pytest.approx(expected)


def test_equal_means_leave_it_undefined(device):
    rows, labels = np.array([0.1, 0.7, 0.3, 0.5]), [0, 0, 1, 1]
    results = probe("collapse", device, rows, labels, rows, labels)
    assert results.undefined == {"only": {"nc1": "All classes have the same mean."}}
