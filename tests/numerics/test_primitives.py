"""Each device's form of a primitive against one oracle."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

from layerscope.numerics import gpu_kernels, primitives


@pytest.mark.parametrize("axis", [0, 1])
def test_keep_nearest_merges_tiles(backend, axis):
    distances = np.random.default_rng(0).random((70, 300), dtype=np.float32)
    distances[:, 5] = -1e-7
    empty = np.column_stack([np.full((70, 16), primitives.EMPTY_KEY), np.full(70, -1)])
    keys = backend.asarray(empty)
    for start, stop in ((130, 300), (0, 130)):
        tile = distances[:, start:stop] if axis == 1 else distances[:, start:stop].T
        primitives.keep_nearest(backend, backend.asarray(tile.copy()), start, keys, axis)
    kept = backend.to_host(keys)[:, -2::-1] & 0xFFFFFFFF
    np.testing.assert_array_equal(kept, np.argsort(distances, axis=1)[:, :16])


def test_listed_distances(small_blocks):
    random = np.random.default_rng(0)
    queries, references = random.normal(size=(2, 50, 37)).astype(np.float32)
    which, listed, factor = (
        random.permutation(50),
        random.integers(50, size=(50, 4)),
        np.arange(37.0),
    )
    arguments = map(small_blocks.asarray, (queries, which, references, listed, factor))
    expected = np.take_along_axis(cdist(queries[which], references, w=factor**2) ** 2, listed, 1)
    found = primitives.listed_distances(small_blocks, *arguments)
    np.testing.assert_allclose(small_blocks.to_host(found), expected, rtol=1e-12)


def test_exponentials_are_as_precise_as_float32(backend):
    exponents = np.concatenate([np.linspace(-100, 0, 9999), [-1e30, 1e-3]]).astype(np.float32)
    found = primitives.exponentiate(backend, backend.asarray(exponents.copy()))
    expected = np.exp(np.minimum(exponents, 0).astype(float))
    np.testing.assert_allclose(backend.to_host(found), expected, rtol=2e-7, atol=3e-8)


def test_scaled_exponentials_are_precise_and_clipped(backend):
    values = np.concatenate([np.linspace(-70, 700, 9998), [0, 1e-9, np.inf, -1e300]]).reshape(2, -1)
    found = backend.to_host(primitives.scaled_exp(backend, backend.asarray(values), -0.5))
    exponents = np.clip(values / -2, *primitives.EXPONENT_RANGE)
    # Rounding an exponent x alone moves exp(x) by x rounding errors.
    assert np.all(np.abs(found / np.exp(exponents) - 1) <= 2**-51 * (2 + np.abs(exponents)))


def test_gaussian_sums(backend):
    random = np.random.default_rng(0)
    queries, rows = random.random((2, 9, 3), np.float32), -random.random((2, 3, 70), np.float32)
    weights = random.random((2, 9), np.float32)
    found = primitives.gaussian_sums(backend, *map(backend.asarray, (queries, weights, rows)))
    expected = np.einsum("bi,bij->bj", weights, np.exp(queries @ rows))
    np.testing.assert_allclose(backend.to_host(found), expected, rtol=1e-5)


def test_weighted_grams(small_blocks):
    random = np.random.default_rng(0)
    rows, weights = random.random((2, 400, 5), np.float32), random.random((2, 3, 400)) ** 9
    found = primitives.weighted_grams(small_blocks, *map(small_blocks.asarray, (rows, weights)))
    expected = np.einsum("bci,bij,bik->bcjk", weights, rows, rows)
    np.testing.assert_allclose(small_blocks.to_host(found), expected, rtol=1e-3)


def test_smo_reaches_the_optimum_of_a_general_solver(backend, monkeypatch):
    monkeypatch.setattr(gpu_kernels, "THREADS", 32)
    points = np.random.default_rng(0).normal(size=(2, 40, 3))
    points[1, 20:25] = points[1, :5]
    kernels = np.exp(-(np.stack([cdist(rows, rows) for rows in points]) ** 2) / 4).astype(
        np.float32
    )
    signs = np.repeat([1.0, -1, 0], [20, 18, 2])
    lower, upper = np.minimum(signs, 0), np.maximum(signs, 0)
    state = backend.asarray(np.array([[0 * signs, signs, lower, upper]] * 2))
    tolerance = backend.asarray(np.full(2, 1e-5))
    primitives.optimise_pairs(backend, backend.asarray(kernels), state, tolerance, 10_000)

    for kernel, (beta, residual, _, _) in zip(kernels, backend.to_host(state), strict=True):
        best = minimize(
            lambda b, kernel=kernel: b @ kernel @ b / 2 - signs @ b,
            0 * signs,
            bounds=list(zip(lower, upper, strict=True)),
            constraints={"type": "eq", "fun": np.sum},
            tol=1e-10,
        )
        assert beta @ kernel @ beta / 2 - signs @ beta == pytest.approx(best.fun, rel=1e-6)
        np.testing.assert_allclose(residual, signs - kernel @ beta, atol=1e-5)
        assert beta.sum() == pytest.approx(0, abs=1e-9)
