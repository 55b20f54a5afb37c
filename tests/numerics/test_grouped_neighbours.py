import numpy as np
import pytest
from scipy.spatial.distance import cdist

from layerscope.numerics import grouped_neighbours
from layerscope.numerics.grouped_neighbours import nearest_in_other_groups
from layerscope.numerics.neighbours import nearest
from layerscope.numerics.scaling import Scaling, centring

SIZES = {
    "single rows": [1] * 60,
    "small": [3] * 20,
    "mixed": [1, 1, 2, 5, 9, 20, 3, 30],
    "fewer outside than k": [57, 1, 2],
    "one group": [20],
}


@pytest.mark.parametrize("ties", [False, True])
@pytest.mark.parametrize("case", SIZES)
def test_matches_brute_force(backend, monkeypatch, case, ties):
    monkeypatch.setattr(grouped_neighbours, "SMALL_GROUP", 4)
    random, sizes = np.random.default_rng(0), SIZES[case]
    groups = random.permutation(np.repeat(7 * np.arange(len(sizes)) - 9, sizes))
    rows, factor = random.normal(size=(len(groups), 3)), np.array([1, 2, 0.5])
    rows = rows.round() if ties else rows
    distances = np.where(groups[:, None] == groups, np.inf, cdist(rows * factor, rows * factor))
    order = np.argsort(distances, axis=1, kind="stable")[:, : min(5, len(rows) - max(sizes))]

    scaling = Scaling(backend.asarray(rows.mean(axis=0)), backend.asarray(factor))
    found = nearest_in_other_groups(backend, backend.asarray(rows), groups, 5, scaling)
    np.testing.assert_array_equal(backend.to_host(found.indices), order)
    expected = np.take_along_axis(distances, order, 1)
    np.testing.assert_allclose(backend.to_host(found.distances), expected, rtol=1e-12)


@pytest.mark.parametrize("device", ["cpu"])
@pytest.mark.parametrize("sizes", [[70] * 14, [700] + [1] * 300, [2**n for n in range(10)]])
def test_no_pair_is_searched_twice_and_no_list_is_long(backend, monkeypatch, sizes):
    pairs = []

    def counting(backend, references, queries, k, scaling):
        assert k < 5 + grouped_neighbours.SMALL_GROUP
        pairs.append(len(references) * len(references if queries is None else queries))
        return nearest(backend, references, queries, k, scaling)

    monkeypatch.setattr(grouped_neighbours, "nearest", counting)
    groups = np.repeat(np.arange(len(sizes)), sizes)
    rows = np.random.default_rng(0).normal(size=(len(groups), 2))
    nearest_in_other_groups(backend, rows, groups, 5, centring(backend, rows))
    assert sum(pairs) <= len(rows) ** 2
