import numpy as np
import pytest
from scipy.linalg import svdvals
from scipy.stats import entropy

from tests.numerics.awkward import KINDS, awkward, brute_neighbours, standardised
from tests.probes.running import probe, value


@pytest.mark.parametrize("kind", KINDS)
def test_matches_the_definitions(device, kind):
    train, _, test, _ = data = awkward(kind)
    _, distances = brute_neighbours(standardised(train, test)[0], None, 2)
    ratios = np.sort([second / first for first, second in distances if first > 0])
    kept = int(0.9 * len(ratios))
    survival = -np.log(1 - np.arange(1, kept + 1) / len(ratios))
    (slope,), *_ = np.linalg.lstsq(np.log(ratios[:kept, None]), survival)
    variances = np.linalg.eigvalsh(np.cov(train.T))

    results = probe("dimension", device, *data)
    assert value(results, "twonn_dimension") == pytest.approx(slope)
    assert value(results, "rankme") == pytest.approx(np.exp(entropy(svdvals(train))), rel=1e-5)
    ratio = variances.sum() ** 2 / (variances**2).sum()
    assert value(results, "participation_ratio") == pytest.approx(ratio)


def test_twonn_finds_the_dimension_of_a_plane():
    random = np.random.default_rng(0)
    plane = random.random((3000, 2)) @ random.normal(size=(2, 9))
    labels = np.arange(3000) % 2
    results = probe("dimension", "cpu", plane, labels, plane[:2], labels[:2])
    assert value(results, "twonn_dimension") == pytest.approx(2, abs=0.15)


def test_twonn_is_undefined_on_a_grid(device):
    grid, labels = np.arange(100.0), np.arange(100) % 2
    assert set(probe("dimension", device, grid, labels, grid, labels).undefined["only"]) == {
        "twonn_dimension"
    }
