"""Exact nearest neighbours among the rows of other groups."""

from collections.abc import Iterator

import numpy as np

from layerscope.numerics.backend import Array, Backend
from layerscope.numerics.neighbours import Neighbours, nearest
from layerscope.numerics.scaling import Scaling

# Up to this size, looking past a row's own group is cheaper than splitting the groups further.
SMALL_GROUP = 64


def nearest_in_other_groups(
    backend: Backend, rows: Array, groups: np.ndarray, k: int, scaling: Scaling
) -> Neighbours:
    """Return each row's k nearest rows of other groups. `groups` is a host array.

    If some row has fewer than k rows outside its group, k shrinks for all.
    """
    xp = backend.xp
    _, codes, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    k = min(k, len(rows) - int(sizes.max()))
    best = Neighbours(xp.zeros((len(rows), k), dtype="int64"), xp.full((len(rows), k), xp.inf))
    group = backend.asarray(codes)
    for asking, among, extra in _searches(codes, np.arange(len(rows))) if k else ():
        own, others = backend.asarray(asking), backend.asarray(among)
        references = rows if len(among) == len(rows) else rows[others]
        queries = None if asking is among else rows[own]
        found = nearest(backend, references, queries, k + extra, scaling)
        indices = others[found.indices]
        distances = xp.where(group[indices] == group[own][:, None], xp.inf, found.distances)
        _merge(backend, best, own, Neighbours(indices, distances))
    return best


def _searches(
    codes: np.ndarray, members: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray, int]]:
    """Yield queries, references, and how many neighbours may be of the query's own group.

    Each query meets each row of another group once. Indices stay in order, for the tie rule.
    """
    present, sizes = np.unique(codes[members], return_counts=True)
    if len(present) == 1:
        return
    if sizes.max() <= SMALL_GROUP:
        yield members, members, int(sizes.max()) - 1
        return
    middle = np.abs(np.cumsum(sizes[:-1]) - len(members) / 2).argmin()
    is_first = codes[members] <= present[middle]
    halves = members[is_first], members[~is_first]
    for half, other in (halves, halves[::-1]):
        yield half, other, 0
        yield from _searches(codes, half)


def _merge(backend: Backend, best: Neighbours, own: Array, found: Neighbours) -> None:
    """Keep the nearest of both in `best`. Only the rows that `found` can improve are sorted."""
    xp, k = backend.xp, best.indices.shape[1]
    better = xp.flatnonzero(found.distances.min(axis=1) <= best.distances[own, -1])
    own = own[better]
    indices = xp.concatenate([best.indices[own], found.indices[better]], axis=1)
    distances = xp.concatenate([best.distances[own], found.distances[better]], axis=1)
    order = xp.argsort(indices, axis=1)
    by_distance = xp.argsort(xp.take_along_axis(distances, order, 1), axis=1, kind="stable")
    order = xp.take_along_axis(order, by_distance[:, :k], 1)
    best.indices[own] = xp.take_along_axis(indices, order, 1)
    best.distances[own] = xp.take_along_axis(distances, order, 1)
