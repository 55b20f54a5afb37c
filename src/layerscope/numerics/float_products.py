"""Shortlists from float32 matrix products, on any device. `shortlists.py` states the interface."""

from typing import NamedTuple

from layerscope.numerics.backend import Array, Backend
from layerscope.numerics.distances import as_queries, product_error
from layerscope.numerics.primitives import keep_nearest
from layerscope.numerics.scaling import Scaling, scaled_with_norms

# Wider rows are not worth a second copy, since their products outweigh making one for each tile.
WIDEST_KEPT_TWICE = 128


class Packed(NamedTuple):
    rows: Array
    columns: Array | None


def pack(backend: Backend, rows: Array, scaling: Scaling) -> tuple[Packed, Array]:
    extended = scaled_with_norms(backend, rows, scaling, "float32")
    narrow = rows.shape[1] <= WIDEST_KEPT_TWICE
    columns = backend.xp.ascontiguousarray(as_queries(extended).T) if narrow else None
    return Packed(extended, columns), extended[:, -1]


def error(width: int, norms: Array, reach: Array) -> Array:
    return product_error(width + 2, 4, norms, reach)


def spare_entries(k: int, width: int) -> int:
    return 2 + width // 256


def _tile(references: Packed, queries: Packed, which: Array = slice(None)) -> Array:
    if queries.columns is None:
        return references.rows @ as_queries(queries.rows[which]).T
    return references.rows @ queries.columns[:, which]


def compare(
    backend: Backend, queries: Packed, which: Array, keys: Array, references: Packed, first: int
) -> None:
    chosen = slice(len(keys)) if len(which) == len(keys) else which
    tile, lists = _tile(references, queries, chosen), keys[chosen]
    if queries is references:
        tile[which, backend.xp.arange(len(which))] = backend.xp.inf
    keep_nearest(backend, tile, first, lists, axis=0)
    if chosen is which:
        keys[which] = lists


def compare_both_ways(
    backend: Backend,
    blocks: tuple[Packed, Packed],
    keys: tuple[Array, Array],
    firsts: tuple[int, int],
) -> None:
    tile = _tile(blocks[1], blocks[0])
    for axis in (0, 1):
        keep_nearest(backend, tile, firsts[1 - axis], keys[axis], axis)
