"""The error of a model on d leading kernel components (Montavon et al. 2010, section 2)."""

from collections.abc import Sequence
from functools import reduce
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
    # A GPU takes all bandwidths as one batch. On a CPU each is a task for a thread.
    groups = slices(len(sigmas), len(sigmas) if backend.on_gpu else 1)
    parts = backend.map(
        lambda group: _errors(backend, squared, labels, sigmas[group], dimensions), groups
    )
    return KernelErrors(*(np.concatenate(side) for side in zip(*parts, strict=True)))


def _gaussian(backend: Backend, squared: Array, sigma: float) -> Array:
    return scaled_exp(backend, squared, -0.5 / sigma**2)


def _errors(
    backend: Backend,
    squared: tuple[Array, Array],
    labels: tuple[Array, Array],
    sigmas: np.ndarray,
    dimensions: Sequence[int],
) -> KernelErrors:
    xp = backend.xp
    n = len(squared[0])
    classes = xp.unique(labels[0])
    targets = (labels[0] == classes[:, None]).astype("float64")
    count = min(max(dimensions), n)
    pairs = [
        leading_eigenpairs(backend, _gaussian(backend, squared[0], sigma), count)
        for sigma in sigmas.tolist()
    ]
    values, vectors = (xp.stack(list(side)) for side in zip(*pairs, strict=True))
    kept = values >= NEGLIGIBLE_EIGENVALUE * values[:, :1]
    bases = vectors * kept[:, :, None] * n**0.5

    weights = xp.zeros((len(sigmas), len(dimensions), len(classes), count))
    for position, d in enumerate(dimensions):
        for block in backend.blocks(len(classes), 8 * len(sigmas) * max(n, d * d), at_least=16):
            weights[:, position, block, :d] = fit_exponential(backend, bases[:, :d], targets[block])

    def mistakes(scores: Array, truth: Array) -> Array:
        winners = scores.reshape(len(truth), len(dimensions), len(classes)).argmax(axis=2)
        return (classes[winners] != truth[:, None]).sum(axis=0)

    train, test = xp.zeros((2, len(sigmas), len(dimensions)))
    for position, sigma in enumerate(sigmas.tolist()):
        basis, model = bases[position].T, weights[position].reshape(-1, count).T
        train[position] = mistakes(basis @ model, labels[0])
        # A test row's components are k(x, X) Û Λ̂⁻¹.
        extension = basis / xp.where(kept[position], values[position], 1)
        factors = [extension @ model] if model.shape[1] < count else [extension, model]
        for block in backend.blocks(len(labels[1]), 8 * n, at_least=256):
            scores = reduce(xp.matmul, factors, _gaussian(backend, squared[1][block], sigma))
            test[position] += mistakes(scores, labels[1][block])
    return KernelErrors(backend.to_host(train) / n, backend.to_host(test) / len(labels[1]))
