import numpy as np
import pytest
from scipy.linalg import block_diag, eigvalsh
from scipy.spatial.distance import cdist

from layerscope.numerics.distances import squared_distances
from layerscope.numerics.spectra import leading_eigenpairs
from layerscope.numerics.spread import spread
from tests.numerics.awkward import KINDS, awkward


def kernel(name):
    points = np.random.default_rng(0).normal(size=(640, 4))
    if name == "repeated":
        return block_diag(*[np.ones((10, 10))] * 40, np.diag(np.linspace(1, 0, 240) ** 40))
    if name == "duplicates":
        points = points[np.arange(640) % 7]
    sigma = {"narrow": 0.2, "wide": 300}.get(name, 2)
    return np.exp(-cdist(points, points, "sqeuclidean") / (2 * sigma**2))


@pytest.mark.parametrize("name", ["ordinary", "narrow", "wide", "duplicates", "repeated"])
def test_leading_eigenpairs_match_a_full_decomposition(backend, name):
    matrix = kernel(name)
    values, vectors = map(backend.to_host, leading_eigenpairs(backend, backend.asarray(matrix), 48))
    expected = eigvalsh(matrix)[::-1][:48]
    floor = 1e-13 * expected[0]
    np.testing.assert_allclose(values, expected, rtol=1e-8, atol=floor)
    np.testing.assert_allclose(vectors @ vectors.T, np.eye(48), atol=1e-10)
    residuals = np.linalg.norm(vectors @ matrix - values[:, None] * vectors, axis=1)
    assert (residuals <= 2e-6 * np.abs(values) + floor).all()


@pytest.mark.parametrize("kind", KINDS)
def test_distances_match_direct_differences(small_blocks, kind):
    train, _, test, _ = awkward(kind, rows=100, test_rows=400)
    rows, others = small_blocks.asarray(train), small_blocks.asarray(test)
    found = small_blocks.to_host(squared_distances(small_blocks, others, rows))
    np.testing.assert_allclose(found, cdist(test, train, "sqeuclidean"), rtol=1e-8, atol=0)
    xp = small_blocks.xp
    _, distance = spread(small_blocks, others, xp.arange(len(test)), xp.ones(test.shape[1]))
    assert float(distance) == pytest.approx(cdist(test, test).mean())
