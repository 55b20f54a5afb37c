"""How a set of rows is spread: the variances along its components, and its mean distance."""

from collections.abc import Callable
from typing import Any

import numpy as np

from layerscope.numerics.backend import Array, Backend, slices
from layerscope.numerics.distances import as_queries, tile_side
from layerscope.numerics.lazy import LazyRows, lazily
from layerscope.numerics.scaling import Scaling, column_means, scaled_with_norms
from layerscope.numerics.spectra import eigenvalues, scatter_matrix


def spread(backend: Backend, rows: Array, members: Array, factor: Array) -> tuple[Array, Array]:
    """Of `rows[members] * factor`: the variances, largest first, and the mean of all n² distances.

    Nothing here waits for the host.
    """
    xp, count, width = backend.xp, len(members), rows.shape[1]
    own = LazyRows(lambda index: rows[members[index]], (count, width), rows.dtype)
    scaling = Scaling(column_means(backend, own), factor)

    def matrix(read: Callable[[Any], Array], columns: int) -> Array:
        return lazily(backend, read, (count, columns), "float64", backend.threads)

    if count <= width:
        # One product serves both, since it holds every distance.
        centred = matrix(lambda index: scaling(own[index]), width)
        scatter = centred @ centred.T
        norms = scatter.diagonal()
        total = sum(
            _sum_of_roots(backend, norms[block, None] + norms - 2 * scatter[block])
            for block in backend.blocks(count, 8 * count)
        )
    else:
        extended = matrix(
            lambda index: scaled_with_norms(backend, own[index], scaling, "float64"), width + 2
        )
        centred = LazyRows(lambda index: extended[index][:, :-2], own.shape, np.dtype("float64"))
        scatter = scatter_matrix(backend, centred, xp.zeros(width))
        total = _total_distance(backend, extended, tile_side(backend, width, 8))
    return eigenvalues(backend, scatter) / count, total / count**2


def _sum_of_roots(backend: Backend, squares: Array) -> Array:
    # Cancellation can push the distance between near-duplicates just below zero.
    return backend.xp.sqrt(backend.xp.abs(squares, out=squares), out=squares).sum()


def _total_distance(backend: Backend, extended: Array, side: int) -> Array:
    blocks = slices(len(extended), side)

    def strip_total(position: int) -> Array:
        queries = as_queries(extended[blocks[position]])
        total = 0.0
        for block in blocks[position:]:
            tile = queries @ extended[block].T
            on_diagonal = block == blocks[position]
            if on_diagonal:
                backend.xp.fill_diagonal(tile, 0)
            total += _sum_of_roots(backend, tile) * (1 if on_diagonal else 2)
        return total

    return sum(backend.imap(strip_total, range(len(blocks))))
