"""The dual of the two-class Gaussian SVM, for a batch of problems at once.

Each round takes a few hundred rows that violate optimality, solves for those alone, and then
updates every row's residual with matrix products. No kernel rows are cached, so memory grows with
the rows and not with their square. It stops by libsvm's rule.

With β = y·α and residuals y − Kβ, the solution is where no row that can rise has a larger
residual than a row that can fall.
"""

from typing import NamedTuple

import numpy as np

from layerscope.numerics.backend import Array, Backend
from layerscope.numerics.distances import as_queries
from layerscope.numerics.primitives import exponentiate, gaussian_sums, optimise_pairs

TOLERANCE = 1e-3
WORKING_SET = 512
LARGEST_WORKING_SET = 2048
MAX_ROUNDS = 100_000
_BLOCKED = -1e30


class Duals(NamedTuple):
    beta: Array
    bias: Array
    converged: bool


class Kernel:
    """exp(−‖x − y‖²) between rows given as [x, 1, ‖x‖²], computed when it is asked for."""

    def __init__(self, backend: Backend, rows: Array) -> None:
        self.backend, self.rows = backend, rows

    def bytes_per_row(self) -> int:
        return 8 * self.rows.shape[1]

    def among(self, chosen: Array) -> Array:
        rows = self.rows[chosen]
        return exponentiate(self.backend, as_queries(rows, -1) @ rows.swapaxes(1, 2))

    def restrict(self, members: Array) -> Array:
        """Gather, once for all rounds, what `sums` needs of the problems' rows."""
        return self.backend.xp.ascontiguousarray(self.rows[members].swapaxes(1, 2))

    def sums(self, chosen: Array, weights: Array, restricted: Array) -> Array:
        backend = self.backend
        queries = as_queries(self.rows[chosen], -1)
        blocks = backend.blocks(restricted.shape[2], 8 * weights.size, at_least=64)
        parts = backend.map(
            lambda block: gaussian_sums(backend, queries, weights, restricted[..., block]), blocks
        )
        return backend.xp.concatenate(parts, axis=1)


class StoredKernel(Kernel):
    """The same kernel, computed once. Every row is in a problem with each of the other classes."""

    def __init__(self, backend: Backend, rows: Array) -> None:
        super().__init__(backend, rows)
        self.matrix = backend.xp.empty((len(rows), len(rows)), dtype="float32")

        def fill(block: slice) -> None:
            exponents = as_queries(rows[block], -1) @ rows[: block.stop].T
            self.matrix[block, : block.stop] = strip = exponentiate(backend, exponents)
            self.matrix[: block.start, block] = strip[:, : block.start].T

        backend.map(fill, backend.blocks(len(rows), 4 * len(rows), at_least=256)[::-1])

    def bytes_per_row(self) -> int:
        return 0

    def among(self, chosen: Array) -> Array:
        return self._entries(chosen, chosen)

    def restrict(self, members: Array) -> Array:
        return members

    def sums(self, chosen: Array, weights: Array, restricted: Array) -> Array:
        return (weights[:, None, :] @ self._entries(chosen, restricted))[:, 0]

    def _entries(self, rows: Array, columns: Array) -> Array:
        return self.matrix.take((rows * len(self.matrix))[:, :, None] + columns[:, None, :])


def solve_duals(kernel: Kernel, members: Array, signs: Array, c: float) -> Duals:
    """Solve the problems whose rows are `members` (b, n). `signs` are ±1, and 0 for padding."""
    backend, xp = kernel.backend, kernel.backend.xp
    bounds = [xp.minimum(signs * c, 0), xp.maximum(signs * c, 0)]
    state = xp.stack([xp.zeros_like(signs), signs, *bounds], axis=1)
    if members.shape[1] <= WORKING_SET:
        tolerance = xp.full(len(members), 0.99 * TOLERANCE)
        optimise_pairs(backend, kernel.among(members), state, tolerance, 10_000_000)
    else:
        _optimise_in_rounds(kernel, members, state)

    standing = _Standing(backend, state)
    return Duals(state[:, 0], standing.bias, bool((standing.gap < TOLERANCE).all()))


class _Standing:
    """How far a batch of problems is from its solution."""

    def __init__(self, backend: Backend, state: Array) -> None:
        xp = backend.xp
        beta, residual, lower, upper = state.swapaxes(0, 1)
        can_rise, can_fall = beta < upper, beta > lower
        # Adding a mask is several times faster than `where` on masks with no pattern.
        self.rising = residual + ~can_rise * _BLOCKED
        self.falling = ~can_fall * _BLOCKED - residual
        highest, lowest = self.rising.max(axis=1), -self.falling.max(axis=1)
        self.gap = highest - lowest
        free = can_rise & can_fall
        self.free = free.sum(axis=1)
        mean = (residual * free).sum(axis=1) / xp.maximum(self.free, 1)
        self.bias = xp.where(self.free > 0, mean, (highest + lowest) / 2)


def _working_set(backend: Backend, standing: _Standing, lottery: Array, size: int) -> Array:
    """Choose the worst pair, then violators at random, then the rows nearest to violating.

    The worst violators all lie on one side of the data. Taking only those makes the solution
    swing from side to side, for ten times as many rounds.
    """
    xp = backend.xp
    bias = standing.bias[:, None]
    violation = xp.maximum(standing.rising - bias, standing.falling + bias)
    priority = xp.minimum(violation, 0) + (violation > 0) * lottery
    problem = xp.arange(len(priority))
    priority[problem, standing.rising.argmax(axis=1)] = 2
    priority[problem, standing.falling.argmax(axis=1)] = 2
    # Sorting undoes the order that partitioning leaves, which depends on the processor.
    return xp.sort(xp.argpartition(priority, -size, axis=1)[:, -size:], axis=1)


def _optimise_in_rounds(kernel: Kernel, members: Array, state: Array) -> None:
    backend, xp = kernel.backend, kernel.backend.xp
    restricted = kernel.restrict(members)
    problem, n = xp.arange(len(members))[:, None], members.shape[1]
    random = np.random.default_rng(0)
    tickets = backend.asarray(random.random(2 * n))
    for _ in range(MAX_ROUNDS):
        standing = _Standing(backend, state)
        gap = standing.gap
        if float(gap.max()) < TOLERANCE:
            return
        # The last rounds are quick only if all free rows fit into one working set.
        size = min(max(WORKING_SET, int(1.25 * int(standing.free.max()))), LARGEST_WORKING_SET, n)
        start = int(random.integers(n))
        chosen = _working_set(backend, standing, tickets[start : start + n], size)

        local = xp.ascontiguousarray(state.swapaxes(1, 2)[problem, chosen].swapaxes(1, 2))
        rows = members[problem, chosen]
        # Precision is wasted on a subproblem while the rows outside it are far from settled.
        tolerance = xp.where(gap < TOLERANCE, xp.inf, xp.maximum(0.1 * gap, 0.5 * TOLERANCE))
        optimise_pairs(backend, kernel.among(rows), local, tolerance, 100 * size)
        beta = state[:, 0]
        change = local[:, 0] - beta[problem, chosen]
        beta[problem, chosen] = local[:, 0]

        count = int((change != 0).sum(axis=1).max())
        if count == 0:
            return
        moved = xp.argsort((change == 0).astype("int8"), axis=1, kind="stable")[:, :count]
        weights = change[problem, moved].astype("float32")
        state[:, 1] -= kernel.sums(rows[problem, moved], weights, restricted)
