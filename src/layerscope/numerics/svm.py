"""The one-against-one Gaussian SVM: its class pairs, and their vote."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from layerscope.numerics.backend import Array, Backend
from layerscope.numerics.distances import as_queries
from layerscope.numerics.primitives import exponentiate
from layerscope.numerics.scaling import Scaling, scaled_with_norms
from layerscope.numerics.svm_solver import (
    WORKING_SET,
    Kernel,
    StoredKernel,
    solve_duals,
)

STORED_KERNEL_BYTES = 2**29
_CPU_BATCH_BLOCKS = 4


class Svm(NamedTuple):
    """Support vectors are sorted by class: class c has rows `starts[c]` to `starts[c + 1]`."""

    scaling: Scaling
    vectors: Array
    starts: np.ndarray
    alpha: Array  # (vectors, classes): each one's weight in the pair with each other class.
    bias: Array  # (classes, classes), above the diagonal.
    converged: bool


def fit_svm(backend: Backend, rows: Array, labels: np.ndarray, scaling: Scaling, c: float) -> Svm:
    """Fit on scaled rows, with σ their mean norm. Labels are 0, 1, …, and each occurs."""
    xp = backend.xp
    sizes = np.bincount(labels)
    starts = np.concatenate([[0], np.cumsum(sizes)])
    extended = scaled_with_norms(backend, rows, scaling, "float32")
    extended = extended[backend.asarray(np.argsort(labels, kind="stable"))]
    # Dividing rows by σ√2 turns the kernel into exp(−‖x − y‖²).
    shrink = 1 / ((float(xp.sqrt(extended[:, -1]).mean(dtype="float64")) or 1.0) * 2**0.5)
    extended[:, :-2] *= shrink
    extended[:, -1] *= shrink**2

    worth_storing = rows.shape[1] > 128 and len(sizes) > 2
    stored = worth_storing and 4 * len(rows) ** 2 <= STORED_KERNEL_BYTES
    kernel = (StoredKernel if stored else Kernel)(backend, extended)
    # Short problems are padded, and the padding's weights go to a spare last row.
    alpha = xp.zeros((len(rows) + 1, len(sizes)), dtype="float32")
    bias = xp.zeros((len(sizes), len(sizes)), dtype="float32")

    def solve(pairs: np.ndarray) -> bool:
        first, second = pairs[:, :1], pairs[:, 1:]
        position = np.arange(sizes[pairs].sum(axis=1).max())
        beyond = position - sizes[first]
        signs = np.where(beyond < 0, 1.0, np.where(beyond < sizes[second], -1.0, 0.0))
        members = np.where(beyond < 0, starts[first] + position, starts[second] + beyond)
        members, signs, first, second = map(backend.asarray, (members, signs, first, second))
        duals = solve_duals(kernel, xp.where(signs == 0, 0, members), signs, c)
        opponent = xp.where(signs > 0, second, first)
        alpha[xp.where(signs == 0, len(rows), members), opponent] = xp.abs(duals.beta)
        bias[first[:, 0], second[:, 0]] = duals.bias
        return duals.converged

    converged = all(backend.map(solve, _batches_of_pairs(kernel, sizes)))
    support = xp.flatnonzero(alpha[:-1].any(axis=1))
    return Svm(
        Scaling(scaling.centre, scaling.factor * shrink),
        extended[support],
        np.searchsorted(backend.to_host(support), starts),
        alpha[support],
        bias,
        converged,
    )


def _batches_of_pairs(kernel: Kernel, sizes: np.ndarray) -> Iterator[np.ndarray]:
    """Group pairs of like size, largest first: little is padded, and threads end together."""
    backend = kernel.backend
    budget = backend.block_bytes * (1 if backend.on_gpu else _CPU_BATCH_BLOCKS)
    pairs = np.stack(np.triu_indices(len(sizes), 1), axis=1)
    pairs = pairs[np.argsort(-sizes[pairs].sum(axis=1), kind="stable")]
    while len(pairs):
        rows = int(sizes[pairs[0]].sum())
        pair_bytes = rows * (kernel.bytes_per_row() + 4 * min(rows, WORKING_SET) + 100)
        count = max(1, budget // pair_bytes)
        yield pairs[:count]
        pairs = pairs[count:]


def predict_svm(backend: Backend, svm: Svm, rows: Array) -> Array:
    """Return each row's class. Tied votes go to the first class, as in libsvm."""
    xp = backend.xp
    classes = len(svm.bias)
    owned = [slice(*map(int, svm.starts[label : label + 2])) for label in range(classes)]

    def winners(block: slice) -> Array:
        scaled = scaled_with_norms(backend, rows[block], svm.scaling, "float32")
        queries = xp.ascontiguousarray(as_queries(scaled, -1).T)
        # pull[a, b, t] is what class a's vectors add to its side against b, for row t.
        pull = xp.zeros((classes, classes, len(scaled)), dtype="float32")
        for label, own in enumerate(owned):
            vectors, alpha = svm.vectors[own], svm.alpha[own]
            for part in backend.blocks(len(vectors), 8 * len(scaled), at_least=256):
                pull[label] += alpha[part].T @ exponentiate(backend, vectors[part] @ queries)
        votes = xp.zeros((classes, len(scaled)), dtype="int32")
        for label in range(classes - 1):
            later = slice(label + 1, None)
            wins = pull[label, later] + svm.bias[label, later, None] > pull[later, label]
            votes[label] += wins.sum(axis=0, dtype="int32")
            votes[later] += ~wins
        return votes.argmax(axis=0)

    at_least = min(256, max(1, 2**26 // classes**2))
    blocks = backend.blocks(len(rows), 4 * (classes**2 + 1024), at_least)
    return xp.concatenate(backend.map(winners, blocks))
