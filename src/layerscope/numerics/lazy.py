"""Matrices that are too large to hold, whose rows are worked out whenever they are read."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from layerscope.numerics.backend import Array, Backend

HELD_BYTES = 2**28


@dataclass(frozen=True)
class LazyRows:
    """Index it by a slice or an array of row numbers, and by nothing else."""

    read: Callable[[Any], Array]
    shape: tuple[int, int]
    dtype: np.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Array:
        return self.read(index)


def can_stream(backend: Backend, count: int, width: int) -> bool:
    """With fewer rows than features, the work goes over columns, which needs all rows at once."""
    return count >= width and not backend.on_gpu


def lazily(
    backend: Backend,
    read: Callable[[Any], Array],
    shape: tuple[int, int],
    dtype: Any,
    sharers: int = 1,
) -> Array:
    """Return an array if `sharers` of its size are small enough to hold, and else `LazyRows`."""
    rows = LazyRows(read, shape, np.dtype(dtype))
    is_large = sharers * shape[0] * shape[1] * rows.dtype.itemsize > HELD_BYTES
    return rows if is_large and can_stream(backend, *shape) else whole(backend, rows)


def whole(backend: Backend, rows: Array) -> Array:
    if not isinstance(rows, LazyRows):
        return rows
    array = backend.xp.empty(rows.shape, dtype=rows.dtype)

    def fill(block: slice) -> None:
        array[block] = rows[block]

    backend.map(fill, backend.blocks(len(rows), 8 * rows.shape[1]))
    return array
