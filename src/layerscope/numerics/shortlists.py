"""For each query, the references that rounded products place nearest.

`float_products` and `integer_products` each offer five functions:

- `pack` returns a block of scaled rows in the module's own form, and their squared norms.
- `compare` merges a block, numbered from `first`, into the `keys` of the queries in `which`.
- `compare_both_ways` merges each of two blocks into the keys of the other.
- `error` bounds how far a squared distance is overstated, for rows within `reach` of a query.
- `spare_entries` is how many more than k a list needs for that error to leave few doubts.
"""

import math
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from layerscope.numerics import cells, float_products
from layerscope.numerics.backend import Array, Backend, slices
from layerscope.numerics.distances import tile_side
from layerscope.numerics.primitives import EMPTY_KEY
from layerscope.numerics.scaling import Scaling

# Grouping pays from about this many tiles of pairs, and up to this width.
FEWEST_GROUPED_TILES = 64**2
WIDEST_GROUPED = 128
# Of n rows, a cell gets this many times √n. Smaller cells would skip more, but each pair of
# cells has a fixed cost.
CELL_SIZE = 4
# Among themselves, all pairs take only half of the products, so skipping has to do better.
LARGEST_USEFUL_SHARE = 0.55
TRIAL_BLOCKS = 8
TRIAL_ROWS = 24


def products_for(backend: Backend) -> ModuleType:
    if not backend.on_gpu:
        # Numba takes a while to import, and a GPU run does not need it.
        from layerscope.numerics import integer_products, simd

        if simd.has_integer_tiles():
            return integer_products
    return float_products


class _Block(NamedTuple):
    cell: int
    span: slice
    packed: Any
    norms: Array


class Shortlists:
    """Row i of `keys` and `norms` belongs to query `asking[i]`, and index j to `listed[j]`."""

    def __init__(
        self,
        backend: Backend,
        references: Array,
        queries: Array | None,
        scaling: Scaling,
        length: int,
    ) -> None:
        self.products, self._backend, self._scaling = products_for(backend), backend, scaling
        self._references, self._length = references, length
        self._queries = references if queries is None else queries
        count, width = references.shape
        self._side, self._centres = tile_side(backend, width, 4), None
        tiles = (count // self._side) * (len(self._queries) // self._side)
        if tiles >= FEWEST_GROUPED_TILES and width <= WIDEST_GROUPED:
            wanted = count // max(self._side, CELL_SIZE * math.isqrt(count))
            self._centres = cells.cell_centres(backend, references, scaling, max(wanted, 1))
        self.listed, self._blocks = self._cut(references)
        self.asking, self._strips = (
            (self.listed, self._blocks) if queries is None else self._cut(queries)
        )
        self.norms = backend.xp.concatenate([strip.norms for strip in self._strips])
        self.keys = self._empty(len(self._queries))
        self._search(among_themselves=queries is None)

    def _search(self, among_themselves: bool) -> None:
        backend, strips = self._backend, self._strips
        if self._centres is not None:
            self._tops = backend.xp.stack(backend.map(self._top, self._blocks))
            self._cells = backend.asarray(np.array([block.cell for block in self._blocks]))
            if not among_themselves or self._needed_share() < LARGEST_USEFUL_SHARE:
                backend.map(lambda strip: self._skipping(strip, self.keys[strip.span]), strips)
                return
        if among_themselves:
            self._among_themselves()
        else:
            backend.map(lambda strip: self._whole(strip, self._blocks), strips)

    def entries(self, places: Array) -> tuple[Array, Array]:
        """Return some shortlists, nearest first, as rough squared distances and row numbers."""
        keys = self.keys[places, -2::-1]
        return (keys >> 32).astype("int32").view("float32"), self.listed.take(keys & 0xFFFFFFFF)

    def sharing_order(self) -> Array:
        """Put queries that list the same rows side by side, so that these stay in the cache."""
        xp = self._backend.xp
        if self._references.shape[1] <= WIDEST_GROUPED:
            return xp.arange(len(self.keys))
        return xp.argsort(self.keys.view("int32")[:, :-2:2].min(axis=1))

    def _empty(self, count: int) -> Array:
        keys = self._backend.xp.full((count, self._length + 1), EMPTY_KEY, dtype="int64")
        keys[:, -1] = -1
        return keys

    def _cut(self, rows: Array) -> tuple[Array, list[_Block]]:
        backend, centres = self._backend, self._centres
        if centres is None:
            order = backend.xp.arange(len(rows))
            runs = [(0, span) for span in slices(len(rows), self._side)]
        else:
            # A GPU's tiles fill its memory. On a CPU a cell stays whole, unless it is outsized.
            largest = self._side if backend.on_gpu else 2 * len(rows) // len(centres) + self._side
            order, runs = cells.group(backend, rows, self._scaling, centres, largest)

        def pack(run: tuple[int, slice]) -> _Block:
            part = rows[run[1] if centres is None else order[run[1]]]
            return _Block(*run, *self.products.pack(backend, part, self._scaling))

        return order, backend.map(pack, runs)

    def _compare(self, strip: _Block, which: Array, keys: Array, block: _Block) -> None:
        self.products.compare(
            self._backend, strip.packed, which, keys, block.packed, block.span.start
        )

    def _whole(self, strip: _Block, blocks: list[_Block]) -> None:
        keys = self.keys[strip.span]
        for block in blocks:
            self._compare(strip, self._backend.xp.arange(len(keys)), keys, block)

    def _among_themselves(self) -> None:
        backend, blocks = self._backend, self._blocks

        def meet(pairs: list[tuple[_Block, _Block]]) -> None:
            for a, b in pairs:
                keys, firsts = (self.keys[a.span], self.keys[b.span]), (a.span.start, b.span.start)
                self.products.compare_both_ways(backend, (a.packed, b.packed), keys, firsts)

        backend.map(lambda block: self._whole(block, [block]), blocks)
        # No block is in two pairs of one round, so threads never share a shortlist.
        for total in range(len(blocks)):
            partners = [(total - i) % len(blocks) for i in range(len(blocks))]
            pairs = [(blocks[i], blocks[j]) for i, j in enumerate(partners) if i < j]
            threads = min(backend.threads, len(pairs))
            backend.map(meet, [pairs[i::threads] for i in range(threads)])

    def _heights(self, rows: Array, cell: int) -> Array:
        return cells.heights(self._backend, self._scaling(rows), self._centres, cell)

    def _top(self, block: _Block) -> Array:
        return self._heights(self._references[self.listed[block.span]], block.cell).max(axis=1)

    def _skipping(self, strip: _Block, keys: Array) -> int:
        """Fill the keys of a strip's first rows, nearest blocks first. Return the pairs compared.

        A query skips a block whose rows all lie beyond the end of its shortlist.
        """
        backend, xp = self._backend, self._backend.xp
        rows = self._queries[self.asking[strip.span][: len(keys)]]
        gaps = -self._tops[:, strip.cell, None] - self._heights(rows, strip.cell)[self._cells]
        order = xp.argsort(xp.where(self._cells == strip.cell, -xp.inf, gaps.mean(axis=1)))
        floors = xp.maximum(gaps, 0, out=gaps)
        floors *= floors
        # This view of the keys' upper halves follows the shortlists as they tighten.
        ends, compared = keys.view("float32")[:, 1], 0
        for position in backend.to_host(order).tolist():
            which, block = (floors[position] < ends).nonzero()[0], self._blocks[position]
            if len(which):
                self._compare(strip, which, keys, block)
                compared += len(which) * len(block.norms)
        return compared

    def _needed_share(self) -> float:
        """Try skipping on a few rows, and return the share of their pairs that it compares."""
        strips = self._strips[:: -(-len(self._strips) // TRIAL_BLOCKS)]
        trials = [(strip, self._empty(min(TRIAL_ROWS, len(strip.norms)))) for strip in strips]
        compared = sum(self._backend.map(lambda trial: self._skipping(*trial), trials))
        return compared / sum(len(keys) for _, keys in trials) / len(self._references)
