"""Finding rows that are the same input, from a few random projections of their features."""

import numpy as np

from layerscope.numerics.backend import Array, Backend

PROJECTIONS = 4
# The same input gives features that differ by rounding, if it comes in another batch.
ROUNDING = 1e-5
# In fewer dimensions, different rows come that close by chance.
NARROWEST_WITH_ROUNDING = 8


def projected(backend: Backend, rows: Array, position: int) -> np.ndarray:
    random = np.random.default_rng(position)
    directions = backend.asarray(random.normal(size=(rows.shape[1], PROJECTIONS)).T.copy())

    def part(block: slice) -> Array:
        # Not a matrix product, whose rounding can depend on where a row stands.
        return backend.xp.einsum("ij,kj->ik", rows[block].astype("float64"), directions)

    parts = backend.map(part, backend.blocks(len(rows), 8 * rows.shape[1]))
    return backend.to_host(backend.xp.concatenate(parts))


def signature(projections: np.ndarray) -> np.ndarray:
    """Scale one layer's projections so that every layer counts alike, whatever its outliers."""
    centred = projections - np.median(projections, axis=0)
    sizes = np.abs(centred[centred != 0])
    return centred / np.median(sizes) if len(sizes) else centred


def row_types(signatures: np.ndarray, width: int) -> np.ndarray:
    """Return a number for each row, which equal rows share."""
    order = np.argsort(signatures[:, 0], kind="stable")
    steps = np.abs(np.diff(signatures[order], axis=0)).max(axis=1, initial=0)
    types = np.empty(len(order), np.int64)
    types[order] = np.cumsum([0, *(steps > (ROUNDING if width >= NARROWEST_WITH_ROUNDING else 0))])
    return types
