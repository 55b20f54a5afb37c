"""The dual of the two-class Gaussian SVM, for a batch of problems at once.

Each round takes the rows that most violate optimality, solves for those alone, and then updates
every row's residual with matrix products. No kernel rows are cached, so memory grows with the
rows and not with their square. It stops by libsvm's rule.

With β = y·α and residuals y − Kβ, the solution is where no row that can rise has a larger
residual than a row that can fall.
"""

from typing import NamedTuple

from layerscope.numerics.backend import Array, Backend
from layerscope.numerics.distances import as_queries
from layerscope.numerics.primitives import gaussian_sums, optimise_pairs

TOLERANCE = 1e-3
WORKING_SET = 512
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
        exponents = as_queries(self.backend, rows, -1) @ rows.swapaxes(1, 2)
        return exponentiate(self.backend, exponents)

    def restrict(self, members: Array) -> Array:
        """Gather, once for all rounds, what `sums` needs of the problems' rows."""
        return self.rows[members]

    def sums(self, chosen: Array, weights: Array, restricted: Array) -> Array:
        backend = self.backend
        queries = as_queries(backend, self.rows[chosen], -1)
        blocks = backend.blocks(restricted.shape[1], 8 * weights.size, at_least=64)
        parts = backend.map(
            lambda block: gaussian_sums(backend, queries, weights, restricted[:, block]), blocks
        )
        return backend.xp.concatenate(parts, axis=1)


class StoredKernel(Kernel):
    """The same kernel, computed once. Every row is in a problem with each of the other classes."""

    def __init__(self, backend: Backend, rows: Array) -> None:
        super().__init__(backend, rows)
        self.matrix = backend.xp.empty((len(rows), len(rows)), dtype="float32")

        def fill(block: slice) -> None:
            exponents = as_queries(backend, rows[block], -1) @ rows[: block.stop].T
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


def exponentiate(backend: Backend, exponents: Array) -> Array:
    # The floor keeps clear of subnormal numbers, which are a hundred times slower.
    return backend.xp.exp(backend.xp.clip(exponents, -60, 0, out=exponents), out=exponents)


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

    beta, residual, lower, upper = state.swapaxes(0, 1)
    rising, falling = _violations(backend, state)
    highest, lowest = rising.max(axis=1), -falling.max(axis=1)
    free = (beta > lower) & (beta < upper)
    count = free.sum(axis=1)
    mean = (residual * free).sum(axis=1) / xp.maximum(count, 1)
    bias = xp.where(count > 0, mean, (highest + lowest) / 2)
    return Duals(beta, bias, bool((highest - lowest < TOLERANCE).all()))


def _violations(backend: Backend, state: Array) -> tuple[Array, Array]:
    """Return how strongly each row asks to rise, and to fall."""
    xp = backend.xp
    beta, residual, lower, upper = state.swapaxes(0, 1)
    return xp.where(beta < upper, residual, _BLOCKED), xp.where(beta > lower, -residual, _BLOCKED)


def _optimise_in_rounds(kernel: Kernel, members: Array, state: Array) -> None:
    backend, xp = kernel.backend, kernel.backend.xp
    restricted = kernel.restrict(members)
    problem = xp.arange(len(members))[:, None]
    half = WORKING_SET // 2
    for _ in range(MAX_ROUNDS):
        rising, falling = _violations(backend, state)
        gap = rising.max(axis=1) + falling.max(axis=1)
        up = xp.argpartition(rising, -half, axis=1)[:, -half:]
        falling[problem, up] = -xp.inf
        chosen = xp.concatenate([up, xp.argpartition(falling, -half, axis=1)[:, -half:]], axis=1)

        local = xp.ascontiguousarray(state[problem, :, chosen].swapaxes(1, 2))
        rows = members[problem, chosen]
        # Precision is wasted on a subproblem while the rows outside it are far from settled.
        tolerance = xp.where(gap < TOLERANCE, xp.inf, xp.maximum(0.1 * gap, 0.5 * TOLERANCE))
        optimise_pairs(backend, kernel.among(rows), local, tolerance, 100 * WORKING_SET)
        change = local[:, 0] - state[problem, 0, chosen]
        state[problem, 0, chosen] = local[:, 0]

        # The round's only wait for the device. Solved problems do not move.
        count = int((change != 0).sum(axis=1).max())
        if count == 0:
            return
        moved = xp.argsort(change == 0, axis=1, kind="stable")[:, :count]
        weights = change[problem, moved].astype("float32")
        state[:, 1] -= kernel.sums(rows[problem, moved], weights, restricted)
