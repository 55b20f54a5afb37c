"""The error of a model on d leading kernel components (Montavon et al. 2010, section 2)."""

from collections.abc import Sequence
from functools import partial, reduce
from itertools import product
from typing import NamedTuple

import numpy as np

from layerscope.numerics.backend import Array, Backend, slices
from layerscope.numerics.exponential_fit import fit_exponential
from layerscope.numerics.primitives import scaled_exp
from layerscope.numerics.spectra import NEGLIGIBLE_EIGENVALUE, leading_eigenpairs

QUANTILES = (0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99)


class KernelErrors(NamedTuple):
    """Both are (bandwidths, dimensions), on the host."""

    train: np.ndarray
    test: np.ndarray


def bandwidths(backend: Backend, squared: Array) -> np.ndarray:
    """Return the quantiles of the positive distances: none if all rows are the same."""
    xp = backend.xp
    position = xp.arange(len(squared))
    positive = squared[(squared > 0) & (position[:, None] < position)]
    if not len(positive):
        return np.empty(0)
    ranks = np.array(QUANTILES) * (len(positive) - 1)
    around = backend.asarray(np.stack([np.floor(ranks), np.ceil(ranks)]).astype(np.int64))
    below, above = np.sqrt(backend.to_host(xp.sort(positive)[around]))
    return below + (above - below) * (ranks % 1)


def kernel_errors(
    backend: Backend,
    squared: tuple[Array, Array],
    labels: tuple[Array, Array],
    sigmas: np.ndarray,
    dimensions: Sequence[int],
) -> KernelErrors:
    """`squared` and `labels` are of the fitting and the test rows; distances are to the former."""
    xp, n = backend.xp, len(squared[0])
    classes, count = xp.unique(labels[0]), min(max(dimensions), n)
    pairs = backend.map(
        lambda sigma: leading_eigenpairs(backend, _gaussian(backend, squared[0], sigma), count),
        sigmas.tolist(),
    )
    values, vectors = (xp.stack(list(side)) for side in zip(*pairs, strict=True))
    kept = values >= NEGLIGIBLE_EIGENVALUE * values[:, :1]
    bases = vectors * kept[:, :, None] * n**0.5
    weights = _fits(backend, bases, (labels[0] == classes[:, None]).astype("float64"), dimensions)

    def mistakes(scores: Array, truth: Array) -> Array:
        winners = scores.reshape(len(truth), len(dimensions), len(classes)).argmax(axis=2)
        return (classes[winners] != truth[:, None]).sum(axis=0)

    def test_mistakes(sigma: float, factors: list[Array], block: slice) -> Array:
        scores = reduce(xp.matmul, factors, _gaussian(backend, squared[1][block], sigma))
        return mistakes(scores, labels[1][block])

    train, test = xp.zeros((2, len(sigmas), len(dimensions)))
    blocks = backend.blocks(len(labels[1]), 8 * n, at_least=256)
    for position, sigma in enumerate(sigmas.tolist()):
        basis, model = bases[position].T, weights[position].reshape(-1, count).T
        train[position] = mistakes(basis @ model, labels[0])
        # A test row's components are k(x, X) Û Λ̂⁻¹.
        extension = basis / xp.where(kept[position], values[position], 1)
        factors = [extension @ model] if model.shape[1] < count else [extension, model]
        test[position] = sum(backend.imap(partial(test_mistakes, sigma, factors), blocks))
    return KernelErrors(backend.to_host(train) / n, backend.to_host(test) / len(labels[1]))


def _gaussian(backend: Backend, squared: Array, sigma: float) -> Array:
    return scaled_exp(backend, squared, -0.5 / sigma**2)


def _fits(backend: Backend, bases: Array, targets: Array, dimensions: Sequence[int]) -> Array:
    """Return weights as (bandwidths, dimensions, classes, components)."""
    bandwidths, count, n = bases.shape
    weights = backend.xp.zeros((bandwidths, len(dimensions), len(targets), count))
    # A GPU takes all bandwidths as one batch. On a CPU each fit is a task for a thread.
    batch = bandwidths if backend.on_gpu else 1

    def fit(task: tuple[int, slice]) -> None:
        position, group = task
        d = dimensions[position]
        for block in backend.blocks(len(targets), 8 * batch * max(n, d * d), at_least=16):
            found = fit_exponential(backend, bases[group, :d], targets[block])
            weights[group, position, block, :d] = found

    # The longest fits go first, so that the threads finish together.
    backend.map(fit, product(reversed(range(len(dimensions))), slices(bandwidths, batch)))
    return weights
