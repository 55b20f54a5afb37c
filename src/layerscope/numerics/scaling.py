"""Standardisation, applied to a block at a time so that no second copy of a layer is needed."""

from typing import Any, NamedTuple

import numpy as np

from layerscope.numerics.backend import Array, Backend
from layerscope.numerics.lazy import lazily

# Its square, summed over a row, still fits a float32.
FARTHEST = 1e15
ROUNDING_STEPS = 4


class Scaling(NamedTuple):
    centre: Array
    factor: Array

    def __call__(self, rows: Array) -> Array:
        """Return float64, in which large offsets cancel safely."""
        scaled = rows - self.centre
        scaled *= self.factor
        return scaled


def column_means(backend: Backend, rows: Array) -> Array:
    """Average about the first row, so that a constant column's mean is exactly its value."""
    origin = rows[:1][0].astype("float64")
    blocks = backend.blocks(len(rows), 8 * rows.shape[1])
    return origin + sum(backend.imap(lambda b: (rows[b] - origin).sum(axis=0), blocks)) / len(rows)


def varies(backend: Backend, rows: Array) -> Array:
    """Mark the features whose values differ by more than a few steps of their own precision."""
    xp, step = backend.xp, ROUNDING_STEPS * float(np.finfo(rows.dtype).eps)

    def extremes(block: slice) -> tuple[Array, Array]:
        part = rows[block]
        return part.min(axis=0), part.max(axis=0)

    def spans(lowest: Array, highest: Array) -> Array:
        return highest - lowest > step * xp.abs(highest)

    # The first rows settle it for most layers.
    lowest, highest = extremes(slice(256))
    if not spans(lowest, highest).all():
        for low, high in backend.imap(extremes, backend.blocks(len(rows), 4 * rows.shape[1], 64)):
            lowest, highest = xp.minimum(lowest, low), xp.maximum(highest, high)
    return spans(lowest, highest)


def standardisation(backend: Backend, rows: Array) -> Scaling:
    """Return the z-score of `rows`. A constant feature becomes 0 in whatever it is applied to."""
    xp = backend.xp
    mean = column_means(backend, rows)

    def squares(block: slice) -> Array:
        centred = rows[block] - mean
        return xp.einsum("ij,ij->j", centred, centred)

    blocks = backend.blocks(len(rows), 8 * rows.shape[1])
    deviation = xp.sqrt(sum(backend.imap(squares, blocks)) / len(rows))
    return Scaling(mean, 1 / xp.where(varies(backend, rows) & (deviation > 0), deviation, xp.inf))


def centring(backend: Backend, rows: Array) -> Scaling:
    return Scaling(column_means(backend, rows), backend.xp.ones(rows.shape[1]))


def scaled_with_ones(backend: Backend, rows: Array, scaling: Scaling) -> Array:
    """Return the rows that `scaling` came from as [x, 1]: contiguous float32, or `LazyRows`."""
    width = rows.shape[1] + 1

    def read(index: Any) -> Array:
        scaled = scaling(rows[index])
        extended = backend.xp.empty((len(scaled), width), dtype="float32")
        extended[:, :-1], extended[:, -1] = scaled, 1
        return extended

    return lazily(backend, read, (len(rows), width), "float32")


def scaled_with_norms(backend: Backend, rows: Array, scaling: Scaling, dtype: Any) -> Array:
    """Return scaled rows as [x, 1, ‖x‖²]. See `distances.as_queries` for what that gives."""
    xp = backend.xp
    extended = xp.empty((len(rows), rows.shape[1] + 2), dtype=dtype)
    extended[:, -2] = 1

    def fill(block: slice) -> None:
        scaled = scaling(rows[block])
        norms = xp.einsum("ij,ij->i", scaled, scaled)
        if extended.itemsize == 4:
            scaled = xp.clip(scaled, -FARTHEST, FARTHEST, out=scaled)
            norms = xp.minimum(norms, rows.shape[1] * FARTHEST**2)
        extended[block, :-2] = scaled
        extended[block, -1] = norms

    backend.map(fill, backend.blocks(len(rows), 8 * rows.shape[1]))
    return extended
