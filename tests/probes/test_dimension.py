import numpy as np
import pytest
from scipy.linalg import svdvals
from scipy.stats import entropy

from layerscope.probes.measures.dimension import twonn_dimension
from tests.numerics.awkward import KINDS, awkward, brute_neighbours, standardised
from tests.probes.running import probe, value


@pytest.mark.parametrize("kind", KINDS)
def test_matches_the_definitions(device, kind):
    train, _, test, _ = data = awkward(kind)
    distinct = np.unique(standardised(train, test)[0], axis=0)
    _, distances = brute_neighbours(distinct, None, 2)
    ratios = np.sort(distances[:, 1] / distances[:, 0])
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


def twonn(rows, device="cpu"):
    labels = np.arange(len(rows)) % 2
    return value(probe("dimension", device, rows, labels, rows[:2], labels[:2]), "twonn_dimension")


def plain_twonn(rows):
    return twonn_dimension(brute_neighbours(standardised(rows, rows)[0], None, 2)[1]).value


def noisy(rows, size):
    return rows + size * np.random.default_rng(1).normal(size=rows.shape).astype("float32")


COPIES = {
    "one step off": lambda rows: np.nextafter(rows[:30], np.float32(99)),
    "noisy": lambda rows: noisy(rows[:30], 0.002),
    "of every row": lambda rows: noisy(rows, 0.0005),
    "six each": lambda rows: noisy(np.tile(rows[:10], (6, 1)), 0.002),
    "many exact ones of a row": lambda rows: rows[[0] * 400],
    "many noisy ones of a row": lambda rows: noisy(rows[[0] * 150], 0.002),
}


@pytest.mark.parametrize("dimension", [2, 6])
@pytest.mark.parametrize("kind", COPIES)
def test_twonn_ignores_copies(device, kind, dimension):
    random = np.random.default_rng(0)
    rows = (random.normal(size=(300, dimension)) @ random.normal(size=(dimension, 12))).astype("f4")
    with_copies = random.permutation(np.vstack([rows, COPIES[kind](rows)]))
    assert twonn(with_copies, device) == pytest.approx(plain_twonn(rows), rel=0.07)


@pytest.mark.parametrize("dimension", [1, 2, 3, 10])
def test_twonn_keeps_every_row_of_clean_data(dimension):
    random = np.random.default_rng(0)
    for draw in (random.normal, random.random, random.lognormal):
        for count in (12, 100, 500):
            rows = draw(size=(count, dimension))
            assert twonn(rows) == pytest.approx(plain_twonn(rows))


@pytest.mark.parametrize("count", [100, 300])
def test_a_dense_line_among_scattered_rows_is_not_taken_for_copies(count):
    random = np.random.default_rng(0)
    rows = random.normal(size=(1000, 10))
    rows[:count] = 5 + random.normal(size=(count, 1)) * random.normal(size=10)
    assert twonn(rows) == pytest.approx(plain_twonn(rows))


def test_twonn_is_undefined_on_a_grid(device):
    grid, labels = np.arange(100.0), np.arange(100) % 2
    assert set(probe("dimension", device, grid, labels, grid, labels).undefined["only"]) == {
        "twonn_dimension"
    }
