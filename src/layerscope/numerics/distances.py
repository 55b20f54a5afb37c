"""Euclidean distances from matrix products, with a bound on what rounding does to them."""

import math

from layerscope.numerics.backend import Array, Backend
from layerscope.numerics.primitives import listed_distances
from layerscope.numerics.scaling import centring, scaled_with_norms

# Below this share of the squared norms, a float64 product has lost half of its digits.
_CANCELLED = 1e-7


def as_queries(extended: Array, sign: int = 1) -> Array:
    """Turn [x, 1, ‖x‖²] into [−2x, ‖x‖², 1], whose product with [y, 1, ‖y‖²] is ‖x − y‖²."""
    queries = extended * (-2 * sign)
    queries[..., -2] = extended[..., -1] * sign
    queries[..., -1] = sign
    return queries


def product_error(terms: int, itemsize: int, norms: Array, reach: Array) -> Array:
    """Bound the rounding in ‖x − y‖², for x of squared norm `norms` and y within `reach` of it.

    A sum of w products is off by at most w·u·Σ|terms|, and Σ|terms| ≤ (‖x‖ + ‖y‖)².
    """
    roundoff = 2.0**-24 if itemsize == 4 else 2.0**-53
    underflow = 1e-36 if itemsize == 4 else 0.0
    return (terms + 8) * (roundoff * (2 * norms**0.5 + reach) ** 2 + underflow)


def tile_side(backend: Backend, width: int, itemsize: int) -> int:
    """The side of a square tile. Long rows need larger tiles to repay their packing."""
    side = math.isqrt(backend.block_bytes // itemsize)
    return max(1, side * 2 if width > 254 and not backend.on_gpu else side)


def squared_distances(backend: Backend, queries: Array, references: Array) -> Array:
    """Return the whole float64 matrix. Duplicates are at exactly 0."""
    xp = backend.xp
    scaling = centring(backend, references)
    extended = scaled_with_norms(backend, references, scaling, "float64")
    squared = xp.empty((len(queries), len(references)))

    def fill(block: slice) -> None:
        rows = scaled_with_norms(backend, queries[block], scaling, "float64")
        tile = xp.matmul(as_queries(rows), extended.T, out=squared[block])
        row, column = xp.nonzero(tile < _CANCELLED * rows[:, -1:])
        tile[row, column] = listed_distances(
            backend, queries[block], row, references, column[:, None], scaling.factor
        )[:, 0]

    backend.map(fill, backend.blocks(len(queries), 8 * sum(references.shape), at_least=625))
    return squared
