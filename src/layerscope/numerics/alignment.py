"""Linear centred kernel alignment from the unbiased HSIC, without n×n matrices."""

import math

from layerscope.numerics.backend import Array, Backend
from layerscope.numerics.lazy import lazily
from layerscope.numerics.scaling import column_means, varies

MIN_ROWS = 4
STRIP = 256


class Centred:
    """A layer's centred rows, and their HSIC with themselves unless that is known already."""

    def __init__(self, backend: Backend, rows: Array, hsic: float | None = None) -> None:
        self.backend = backend
        mean = column_means(backend, rows)
        self.rows = lazily(backend, lambda index: rows[index] - mean, rows.shape, "float64")

        def norms(block: slice) -> Array:
            part = self.rows[block]
            return backend.xp.einsum("ij,ij->i", part, part)

        blocks = backend.blocks(len(rows), 8 * rows.shape[1])
        self.norms = backend.xp.concatenate(backend.map(norms, blocks))
        if hsic is None:
            hsic = _hsic(self, self) if varies(backend, rows).any() else 0.0
            # If all rows but one are equal, the true value is 0, and what is left is rounding.
            hsic = hsic if hsic > 1e-12 * float(self.norms @ self.norms) else 0.0
        self.hsic: float = hsic


def alignment(first: Centred, second: Centred) -> float:
    if not (first.hsic > 0 and second.hsic > 0):
        return math.nan
    if first is second:
        return 1.0
    return _hsic(first, second) / math.sqrt(first.hsic) / math.sqrt(second.hsic)


def _hsic(first: Centred, second: Centred) -> float:
    """Return n(n − 3) times the estimator. Centring reduces its other terms to the row norms."""
    n = len(first.rows)
    a, b = first.norms, second.norms
    trace = _trace_of_gram_product(first.backend, first.rows, second.rows)
    return float(trace - n / (n - 2) * (a @ b) + a.sum() * b.sum() / ((n - 1) * (n - 2)))


def _trace_of_gram_product(backend: Backend, x: Array, y: Array) -> Array:
    """Return tr(XXᵀYYᵀ) = ‖XᵀY‖², a strip at a time, on whichever side is cheaper."""
    n, x_width, y_width = len(x), x.shape[1], y.shape[1]

    def mirrored(products: Array, strip: slice) -> Array:
        """Sum a strip of a symmetric matrix that starts at the diagonal, and its mirror image."""
        return 2 * products.sum() - products[:, : strip.stop - strip.start].sum()

    def over_features(strip: slice) -> Array:
        def part(block: slice) -> Array:
            rows = x[block]
            return rows[:, strip].T @ (rows[:, strip.start :] if x is y else y[block])

        squares: Array = sum(map(part, backend.blocks(n, 8 * (x_width + y_width), 4 * STRIP))) ** 2
        return mirrored(squares, strip) if x is y else squares.sum()

    def over_rows(strip: slice) -> Array:
        gram = x[strip] @ x[strip.start :].T
        return mirrored(gram * (gram if x is y else y[strip] @ y[strip.start :].T), strip)

    if x_width * y_width <= n * (x_width + y_width):
        return sum(backend.imap(over_features, backend.blocks(x_width, 8 * y_width, STRIP)))
    return sum(backend.imap(over_rows, backend.blocks(n, 16 * n, STRIP)))
