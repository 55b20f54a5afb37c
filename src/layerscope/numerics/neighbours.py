"""Exact nearest neighbours at the speed of float32 matrix products.

Products in float32 give each query a shortlist, whose distances are then recomputed directly.
A rounding bound proves that nothing off the list is nearer. The few queries for which it
cannot, because of ties or near-duplicates, are searched again in float64.
"""

import threading
from typing import NamedTuple

import numpy as np

from layerscope.numerics.backend import Array, Backend, slices
from layerscope.numerics.distances import as_queries, product_error, tile_side
from layerscope.numerics.primitives import (
    EMPTY_KEY,
    SHORTLIST_STEP,
    keep_nearest,
    listed_distances,
)
from layerscope.numerics.scaling import Scaling, scaled_with_norms


class Neighbours(NamedTuple):
    """Both are (queries, k), nearest first. Ties go to the lower index."""

    indices: Array
    distances: Array


class _Search(NamedTuple):
    backend: Backend
    queries: Array
    references: Array
    scaling: Scaling
    k: int
    among_themselves: bool


def nearest(
    backend: Backend, references: Array, queries: Array | None, k: int, scaling: Scaling
) -> Neighbours:
    """Return up to k neighbours of each query, with distances measured after `scaling`.

    Without queries, each reference row gets its neighbours among the others.
    """
    xp = backend.xp
    among_themselves = queries is None
    queries = references if queries is None else queries
    available = len(references) - among_themselves
    search = _Search(backend, queries, references, scaling, min(k, available), among_themselves)
    indices = xp.empty((len(queries), search.k), dtype="int64")
    squared = xp.full((len(queries), search.k), xp.inf)

    # The rounding bound grows with the width, so wider layers need longer shortlists.
    length = search.k + 2 + references.shape[1] // 256
    length += -length % SHORTLIST_STEP
    if length < available:
        doubtful = _search_in_float32(search, length, indices, squared)
    else:
        doubtful = xp.arange(len(queries))
    if len(doubtful):
        _search_in_float64(search, doubtful, indices, squared)
    return Neighbours(indices, xp.sqrt(squared, out=squared))


def _search_in_float32(search: _Search, length: int, indices: Array, squared: Array) -> Array:
    """Fill `indices` and `squared`, and return the queries for which they are not proven."""
    backend, xp = search.backend, search.backend.xp
    references = scaled_with_norms(backend, search.references, search.scaling, "float32")
    queries = references
    if not search.among_themselves:
        queries = scaled_with_norms(backend, search.queries, search.scaling, "float32")
    keys = _shortlists(backend, queries, references, length, search.among_themselves)

    def settle(block: slice) -> Array:
        which = xp.arange(block.start, block.stop)
        indices[block], squared[block] = _rank(search, which, keys[block, :-1] & 0xFFFFFFFF)
        cutoff = (keys[block, 0] >> 32).astype("int32").view("float32")
        farthest = squared[block, -1]
        error = product_error(references, queries[block, -1].astype("float64"), farthest**0.5)
        return xp.isfinite(cutoff) & (farthest + error < cutoff)

    blocks = backend.blocks(len(queries), 16 * length + references.shape[1])
    return xp.flatnonzero(~xp.concatenate(backend.map(settle, blocks)))


def _shortlists(
    backend: Backend, queries: Array, references: Array, length: int, symmetric: bool
) -> Array:
    xp = backend.xp
    keys = xp.full((len(queries), length + 1), EMPTY_KEY, dtype="int64")
    keys[:, -1] = -1
    side = tile_side(backend, references)
    strips, blocks = slices(len(queries), side), slices(len(references), side)
    locks = [threading.Lock() for _ in strips]

    def scan(position: int) -> None:
        strip = strips[position]
        columns = xp.ascontiguousarray(as_queries(queries[strip]).T)
        # Among themselves, a tile below the diagonal also serves as the one above it.
        for other in range(position, -1, -1) if symmetric else range(len(blocks)):
            block = blocks[other]
            tile = references[block] @ columns
            if symmetric and other == position:
                xp.fill_diagonal(tile, xp.inf)
            elif symmetric:
                with locks[other]:
                    keep_nearest(backend, tile, strip.start, keys[block], axis=1)
            with locks[position]:
                keep_nearest(backend, tile, block.start, keys[strip], axis=0)

    backend.map(scan, range(len(strips)))
    return keys


def _rank(search: _Search, which: Array, candidates: Array) -> tuple[Array, Array]:
    """Return the k nearest of each query's candidates, and their squared distances."""
    xp = search.backend.xp
    candidates = xp.sort(candidates, axis=1)
    squared = listed_distances(
        search.backend, search.queries, which, search.references, candidates, search.scaling.factor
    )
    if search.among_themselves:
        squared = xp.where(candidates == which[:, None], xp.inf, squared)
    order = xp.argsort(squared, axis=1, kind="stable")[:, : search.k]
    return xp.take_along_axis(candidates, order, 1), xp.take_along_axis(squared, order, 1)


def _search_in_float64(search: _Search, doubtful: Array, indices: Array, squared: Array) -> None:
    """Rank every reference that rounding could have kept out of the first k.

    Rows are sorted by their height along one direction. No neighbour differs more in height
    than the distance found so far, so a tight cluster is searched apart from the rest.
    """
    backend, xp = search.backend, search.backend.xp
    needed = search.k + search.among_themselves
    heights = _heights(search, search.references)
    kept = _first_copies(search, xp.argsort(heights, kind="stable"), needed)
    references = scaled_with_norms(backend, search.references[kept], search.scaling, "float64")

    own = _heights(search, search.queries[doubtful])
    order = xp.argsort(own, kind="stable")
    doubtful, own = doubtful[order], own[order]
    rounding = 1e-9 * references[:, -1].max() ** 0.5
    reach = squared[doubtful, -1] ** 0.5 * (1 + 1e-9) + rounding
    starts = backend.to_host(xp.searchsorted(heights[kept], own - reach, side="left"))
    stops = backend.to_host(xp.searchsorted(heights[kept], own + reach, side="right"))

    def settle(block: slice) -> None:
        which, window = doubtful[block], slice(int(starts[block].min()), int(stops[block].max()))
        queries = scaled_with_norms(backend, search.queries[which], search.scaling, "float64")
        tile = as_queries(queries) @ references[window].T
        farthest = xp.abs(xp.partition(tile, needed - 1, axis=1)[:, needed - 1])
        farthest += 3 * product_error(references, queries[:, -1], farthest**0.5)
        count = int((tile <= farthest[:, None]).sum(axis=1).max())
        candidates = kept[window][xp.argpartition(tile, count - 1, axis=1)[:, :count]]
        indices[which], squared[which] = _rank(search, which, candidates)

    backend.map(settle, backend.blocks(len(doubtful), 16 * len(references), at_least=16))


def _heights(search: _Search, rows: Array) -> Array:
    """Project on a fixed direction. A matrix product could round identical rows differently."""
    backend, width = search.backend, rows.shape[1]
    direction = np.random.default_rng(0).standard_normal(width)
    unit = backend.asarray(direction / np.linalg.norm(direction))
    blocks = backend.blocks(len(rows), 8 * width)
    parts = backend.map(lambda block: (search.scaling(rows[block]) * unit).sum(axis=1), blocks)
    return backend.xp.concatenate(parts)


def _first_copies(search: _Search, order: Array, copies: int) -> Array:
    """Drop all but the first few of identical rows, which `order` puts side by side."""
    backend, xp, rows = search.backend, search.backend.xp, search.references
    step = listed_distances(backend, rows, order[1:], rows, order[:-1, None], search.scaling.factor)
    group = xp.concatenate([xp.zeros(1, dtype="int64"), xp.cumsum(step[:, 0] > 0)])
    return order[xp.arange(len(rows)) - xp.searchsorted(group, group) < copies]


def vote(backend: Backend, labels: Array, classes: int, weights: Array | None = None) -> Array:
    """Return the winning class of each row of `labels`. Ties go to the first class."""
    xp = backend.xp

    def winners(block: slice) -> Array:
        voters = labels[block]
        totals = xp.zeros((len(voters), classes))
        row = xp.arange(len(voters))
        # One column at a time: a scatter with repeats would add in no fixed order on a GPU.
        for column in range(voters.shape[1]):
            totals[row, voters[:, column]] += 1 if weights is None else weights[block, column]
        return totals.argmax(axis=1)

    return xp.concatenate(backend.map(winners, backend.blocks(len(labels), 8 * classes, 1024)))
