"""Exact nearest neighbours at the speed of narrow matrix products.

Rounded products give each query a shortlist, whose distances are then recomputed directly.
A rounding bound proves that nothing off the list is nearer. The few queries for which it
cannot, because of ties or near-duplicates, are searched again in float64.
"""

from typing import NamedTuple

import numpy as np

from layerscope.numerics.backend import Array, Backend
from layerscope.numerics.distances import as_queries, product_error
from layerscope.numerics.primitives import SHORTLIST_STEP, listed_distances
from layerscope.numerics.scaling import Scaling, scaled_with_norms
from layerscope.numerics.shortlists import Shortlists, products_for

# A few queries that their shortlists leave in doubt get lists this many times as long.
RETRY = 8
# Up to this many queries are compared with every row, which costs less than preparing a search.
HANDFUL = 8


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

    length = search.k + products_for(backend).spare_entries(search.k, references.shape[1])
    length += -length % SHORTLIST_STEP
    doubtful = xp.arange(len(queries))
    if length < available:
        doubtful = _search_shortlists(search, doubtful, length, indices, squared)
    # Many doubtful queries mean many copies, which longer lists would not get past.
    if HANDFUL < len(doubtful) <= len(queries) // RETRY and length * RETRY < available:
        doubtful = _search_shortlists(search, doubtful, length * RETRY, indices, squared)
    if len(doubtful):
        settle = _search_in_float64 if len(doubtful) > HANDFUL else _search_directly
        settle(search, doubtful, indices, squared)
    return Neighbours(indices, xp.sqrt(squared, out=squared))


def _search_shortlists(
    search: _Search, asked: Array, length: int, indices: Array, squared: Array
) -> Array:
    """Fill `indices` and `squared`, and return the queries for which they are not proven."""
    backend, xp, width = search.backend, search.backend.xp, search.references.shape[1]
    queries = None if search.among_themselves else search.queries
    if len(asked) < len(search.queries):
        queries = search.queries[asked]
    found = Shortlists(backend, search.references, queries, search.scaling, length)
    last = search.k - 1 + search.among_themselves

    def settle(places: Array) -> Array:
        rough, listed = found.entries(places)
        norms = found.norms[places].astype("float64")

        def beyond(farthest: Array) -> Array:
            return farthest + found.products.error(width, norms, farthest**0.5)

        # Only entries that may be among the first k are worth an exact distance.
        used = (rough <= beyond(beyond(rough[:, last].astype("float64")))[:, None]).sum(axis=1)
        listed = xp.where(xp.arange(length) < used[:, None], listed, -1)[:, : int(used.max())]
        which = asked[found.asking[places]]
        indices[which], squared[which] = ranked = _rank(search, which, listed)
        cutoff = rough[xp.arange(len(used)), xp.minimum(used, length - 1)]
        return which[~(xp.isfinite(cutoff) & (beyond(ranked[1][:, -1]) < cutoff))]

    order = found.sharing_order()
    blocks = backend.blocks(len(asked), 16 * length + width)
    return xp.concatenate(backend.map(settle, [order[block] for block in blocks]))


def _rank(search: _Search, which: Array, candidates: Array) -> tuple[Array, Array]:
    """Return the k nearest of each query's candidates, and their squared distances.

    It is quickest when the candidates are nearly in order.
    """
    xp = search.backend.xp
    squared = listed_distances(
        search.backend, search.queries, which, search.references, candidates, search.scaling.factor
    )
    if search.among_themselves:
        squared[candidates == which[:, None]] = xp.inf

    def sorted_by(values: Array, *arrays: Array) -> list[Array]:
        order = xp.argsort(values, axis=1, kind="stable")
        order += xp.arange(0, order.size, order.shape[1])[:, None]
        return [array.take(order) for array in arrays]

    candidates, squared = sorted_by(squared, candidates, squared)
    tied = xp.flatnonzero(
        (squared[:, 1 : search.k + 1] == squared[:, :-1][:, : search.k]).any(axis=1)
    )
    if len(tied):
        by_index, their_squared = sorted_by(candidates[tied], candidates[tied], squared[tied])
        (candidates[tied],) = sorted_by(their_squared, by_index)
    return candidates[:, : search.k], squared[:, : search.k]


def _search_directly(search: _Search, doubtful: Array, indices: Array, squared: Array) -> None:
    everyone = search.backend.xp.arange(len(search.references))[None]

    def settle(which: Array) -> None:
        indices[which], squared[which] = _rank(search, which, everyone)

    search.backend.map(settle, doubtful[:, None])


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
        farthest += 3 * product_error(references.shape[1], 8, queries[:, -1], farthest**0.5)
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
