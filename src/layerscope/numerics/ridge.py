"""Ridge regression as scikit-learn defines it at alpha = 1/c, in closed form."""

from collections.abc import Callable

import numpy as np

from layerscope.numerics.backend import Array, Backend
from layerscope.numerics.logistic import C_GRID, Fit
from layerscope.numerics.scaling import column_means

# From c to coefficients as (inputs, targets), and the intercepts.
Path = Callable[[float], tuple[Array, Array]]


class _OverFeatures:
    """The normal equations, for more rows than features."""

    def __init__(self, backend: Backend, rows: Array, targets: Array) -> None:
        self.backend, self.rows, self.targets = backend, rows, targets
        self.moments: Array = self._moments(backend.xp.arange(len(rows)))

    def _moments(self, chosen: Array) -> Array:
        """Return [XᵀX, XᵀY]. The column of ones puts the sums in its last row."""
        backend, width = self.backend, self.rows.shape[1]

        def part(block: slice) -> Array:
            rows = self.rows[chosen[block]].astype("float64")
            return backend.xp.hstack([rows.T @ rows, rows.T @ self.targets[chosen[block]]])

        return sum(backend.imap(part, backend.blocks(len(chosen), 8 * width, at_least=width)))

    def path(self, seen: Array, unseen: Array) -> Path:
        width = self.rows.shape[1]
        moments = self.moments - self._moments(unseen)
        means = moments[-1] / len(seen)
        centred = moments[:-1] - moments[:-1, width - 1, None] * means
        scatter, right = centred[:, : width - 1], centred[:, width:]
        return _path(self.backend, scatter, right, means[: width - 1], means[width:])

    def inputs(self, seen: Array, unseen: Array) -> Array:
        return self.rows[unseen][:, :-1].astype("float64")

    def weights(self, coefficients: Array) -> Array:
        return coefficients


class _OverRows:
    """The kernel form, for more features than rows."""

    def __init__(self, backend: Backend, rows: Array, targets: Array) -> None:
        self.backend, self.features, self.targets = backend, rows[:, :-1], targets
        self.blocks = backend.blocks(rows.shape[1] - 1, 8 * len(rows), at_least=len(rows))

        def part(block: slice) -> Array:
            columns = self.features[:, block].astype("float64")
            return columns @ columns.T

        self.kernel: Array = sum(backend.imap(part, self.blocks))

    def path(self, seen: Array, unseen: Array) -> Path:
        kernel, targets = self.inputs(seen, seen), self.targets[seen]
        means, target_means = kernel.mean(axis=0), targets.mean(axis=0)
        kernel -= means + means[:, None] - means.mean()
        return _path(self.backend, kernel, targets - target_means, means, target_means)

    def inputs(self, seen: Array, unseen: Array) -> Array:
        return self.kernel[unseen[:, None], seen]

    def weights(self, coefficients: Array) -> Array:
        parts = self.backend.map(lambda b: self.features[:, b].T @ coefficients, self.blocks)
        return self.backend.xp.concatenate(parts)


def fit_ridge(
    backend: Backend, rows: Array, targets: Array, c: float | None, folds: np.ndarray | None
) -> Fit:
    """As `fit_logistic`, for columns of numbers. The objective is ‖Y − XWᵀ‖² + ‖W‖²/c.

    If `c` is None, it is the one of `C_GRID` whose held-out predictions have the best mean R².
    """
    xp, (n, width) = backend.xp, rows.shape
    offsets = column_means(backend, targets)
    targets = targets - offsets
    side = (_OverFeatures if n >= width else _OverRows)(backend, rows, targets)
    held_out = None
    if c is None:
        assert folds is not None
        c, predictions = _tune(side, folds)
        held_out = backend.to_host(predictions + offsets).astype("float32")
    coefficients, intercepts = side.path(xp.arange(n), xp.arange(0))(c)
    weights = xp.vstack([side.weights(coefficients), intercepts])

    def squares(block: slice) -> Array:
        return ((rows[block] @ weights - targets[block]) ** 2).sum()

    error = sum(backend.imap(squares, backend.blocks(n, 8 * width)))
    objective = float(error + (weights[:-1] ** 2).sum() / c)
    weights[-1] += offsets
    return Fit(weights.T, c, objective, True, held_out)


def _tune(side: _OverFeatures | _OverRows, folds: np.ndarray) -> tuple[float, Array]:
    """Return the best c and its held-out predictions. A constant column has no say."""
    backend, xp, targets = side.backend, side.backend.xp, side.targets
    predictions = xp.empty((len(C_GRID), *targets.shape), dtype="float32")

    def errors(fold: int) -> Array:
        seen, unseen = (backend.asarray(np.flatnonzero(m)) for m in (folds != fold, folds == fold))
        solutions = list(map(side.path(seen, unseen), C_GRID))
        squares = xp.zeros((len(C_GRID), targets.shape[1]))
        for block in backend.blocks(len(unseen), 8 * len(solutions[0][0]), 1024):
            some = unseen[block]
            inputs, truth = side.inputs(seen, some), targets[some]
            for index, (coefficients, intercepts) in enumerate(solutions):
                predictions[index, some] = predicted = inputs @ coefficients + intercepts
                squares[index] += ((predicted - truth) ** 2).sum(axis=0)
        return squares

    spread = (targets**2).sum(axis=0)
    # One fold at a time, since each holds several square matrices.
    unexplained = sum(map(errors, np.unique(folds))) / xp.where(spread > 0, spread, xp.inf)
    best = int(unexplained.sum(axis=1).argmin())
    return C_GRID[best], predictions[best]


def _path(backend: Backend, matrix: Array, right: Array, means: Array, target_means: Array) -> Path:
    """Solve (matrix + I/c) x = right for any c, from one eigendecomposition."""
    values, vectors = backend.xp.linalg.eigh(matrix)
    values, along = backend.xp.maximum(values, 0)[:, None], vectors.T @ right

    def solve(c: float) -> tuple[Array, Array]:
        coefficients = vectors @ (along / (values + 1 / c))
        return coefficients, target_means - means @ coefficients

    return solve
