"""Groups of nearby rows, and lower bounds on the distance from a row to a whole group.

The bounds hold for any grouping. A good one only makes them tighter.
"""

import numpy as np

from layerscope.numerics.backend import Array, Backend, slices
from layerscope.numerics.scaling import Scaling

SAMPLE_PER_CELL = 32
ROUNDS = 4


def cell_centres(backend: Backend, rows: Array, scaling: Scaling, count: int) -> Array:
    """Run a few rounds of k-means on a sample."""
    xp = backend.xp
    chosen = np.random.default_rng(0).permutation(len(rows))[: count * SAMPLE_PER_CELL]
    sample = rows[backend.asarray(chosen)]
    scaled = scaling(sample)
    centres = scaled[:count]
    for _ in range(ROUNDS):
        order, sizes = _sorted_by_cell(backend, sample, scaling, centres)
        sizes = sizes[sizes > 0]
        totals = xp.cumsum(scaled[order], axis=0)[xp.cumsum(sizes) - 1]
        totals[1:] = totals[1:] - totals[:-1]
        centres = totals / sizes[:, None]
    return centres


def _sorted_by_cell(
    backend: Backend, rows: Array, scaling: Scaling, centres: Array
) -> tuple[Array, Array]:
    xp = backend.xp
    halves = (centres * centres).sum(axis=1) / 2

    def closest(block: slice) -> Array:
        scores = scaling(rows[block]) @ centres.T
        scores -= halves
        return scores.argmax(axis=1)

    blocks = backend.blocks(len(rows), 8 * sum(centres.shape), at_least=64)
    cells = xp.concatenate(backend.map(closest, blocks))
    return xp.argsort(cells, kind="stable"), xp.bincount(cells, minlength=len(centres))


def group(
    backend: Backend, rows: Array, scaling: Scaling, centres: Array, largest: int
) -> tuple[Array, list[tuple[int, slice]]]:
    """Return an order of the rows, and its runs of up to `largest` rows with the cell of each."""
    order, sizes = _sorted_by_cell(backend, rows, scaling, centres)
    runs, start = [], 0
    for cell, size in enumerate(backend.to_host(sizes).tolist()):
        runs += [(cell, slice(start + s.start, start + s.stop)) for s in slices(size, largest)]
        start += size
    return order, runs


def heights(backend: Backend, scaled: Array, centres: Array, own: int) -> Array:
    """Project rows on the direction from centre `own` to each centre, as (centres, rows).

    Seen from the other centre a direction is reversed. So if x has height a towards the cell of
    y, and y has height b towards the cell of x, then they are at least −(a + b) apart.
    """
    xp = backend.xp
    directions = centres - centres[own]
    lengths = xp.sqrt(xp.einsum("ij,ij->i", directions, directions))
    return (directions / xp.maximum(lengths, 1e-100)[:, None]) @ scaled.T
