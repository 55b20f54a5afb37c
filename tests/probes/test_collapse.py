import numpy as np
import pytest

from tests.numerics.awkward import KINDS, awkward
from tests.probes.running import probe, value


def nc1(train, labels, classes):
    centred = train - train.mean(axis=0)
    means = np.array([centred[labels == label].mean(axis=0) for label in range(classes)])
    within = (centred - means[labels]).T @ (centred - means[labels]) / len(train)
    inverse = np.linalg.pinv(means.T @ means / classes, rcond=1e-10, hermitian=True)
    return np.trace(within @ inverse) / classes


@pytest.mark.parametrize("classes", [3, 12])
@pytest.mark.parametrize("kind", KINDS)
def test_matches_the_pseudo_inverse(device, kind, classes):
    train, labels, *_ = data = awkward(kind, classes=classes)
    expected = nc1(train, labels, classes)
    assert value(probe("collapse", device, *data), "nc1") == pytest.approx(expected)


def test_the_ratio_is_to_the_median_of_seeded_shuffles(device):
    train, labels, *_ = data = awkward("unbalanced")
    random = np.random.default_rng(7)
    shuffled = np.median([nc1(random.permutation(train), labels, 3) for _ in range(5)])
    results = probe("collapse", device, *data, seed=7)
    assert value(results, "nc1_shuffled") == pytest.approx(shuffled)
    assert value(results, "nc1_ratio") == pytest.approx(nc1(train, labels, 3) / shuffled)


@pytest.mark.parametrize(("width", "rank"), [(64, 64), (1000, 1000), (64, 1)])
def test_noise_does_not_look_collapsed(width, rank):
    random, labels = np.random.default_rng(0), np.arange(320) % 10

    def ratio(gap):
        rows = random.normal(size=(320, rank)) + gap * random.normal(size=(10, rank))[labels]
        rows = np.tile(rows, width // rank)
        return value(probe("collapse", "cpu", rows, labels, rows, labels), "nc1_ratio")

    assert 0.7 < np.median([ratio(0) for _ in range(3 if rank > 1 else 30)]) < 1.4
    assert ratio(1) < 0.2


def test_classes_of_one_row_have_no_ratio(device):
    results = probe("collapse", device, np.eye(3), [0, 1, 2], np.eye(3), [0, 1, 2])
    assert (value(results, "nc1"), list(results.undefined["only"])) == (0, ["nc1_ratio"])


def test_equal_means_leave_it_undefined(device):
    rows, labels = np.array([0.1, 0.7, 0.3, 0.5]), [0, 0, 1, 1]
    results = probe("collapse", device, rows, labels, rows, labels)
    assert results.undefined == {
        "only": dict.fromkeys(["nc1", "nc1_ratio"], "All classes have the same mean.")
    }
