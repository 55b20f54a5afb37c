"""Shortlists from int16 products, which AVX-512 VNNI does at twice the rate of float32.

Each row is stretched to the same length and rounded. Its products are then exact, since none can
exceed the product of the lengths. `shortlists.py` states the interface.
"""

from typing import NamedTuple

import numpy as np

from layerscope.numerics.backend import Array, Backend
from layerscope.numerics.compiling import compiled
from layerscope.numerics.cpu_kernels import insert, limit
from layerscope.numerics.scaling import FARTHEST, Scaling
from layerscope.numerics.simd import (
    MASK_LANES,
    TILE_ROWS,
    count_bits,
    integer_tile,
    lowest_bit,
    mask_below,
)

LENGTH = 32_760
WIDEST_SEEDED = 128
SIFTED_ROWS = 10 * TILE_ROWS
# `_seed` and `_compare` must round alike, so their operations may not be reordered.
_compiled = compiled(nogil=True, error_model="numpy")


class Packed(NamedTuple):
    """Two int16 features share an int32. Rows that only fill a panel are infinitely far."""

    rows: Array
    panels: Array  # The rows again, transposed in groups of `MASK_LANES`.
    steps: Array
    norms: Array


def pack(backend: Backend, rows: Array, scaling: Scaling) -> tuple[Packed, Array]:
    count, pairs = len(rows) + -len(rows) % MASK_LANES, -(-rows.shape[1] // 2)
    rounded = np.zeros((count, 2 * pairs), np.int16)
    steps, norms = np.zeros(count, np.float32), np.full(count, np.inf, np.float32)
    _round(np.ascontiguousarray(rows), scaling.centre, scaling.factor, rounded, steps, norms)
    paired = rounded.view(np.int32)
    panels = _transposed(paired)
    return Packed(paired, panels, steps, norms), norms[: len(rows)]


@_compiled
def _aligned(count: int) -> Array:
    """Return int32 space that starts on a cache line, so that no vector straddles two."""
    spare = np.empty(count + 16, np.int32)
    start = -np.int64(spare.ctypes.data) % 64 // 4
    return spare[start : start + count]


@_compiled
def _transposed(rows: Array) -> Array:
    pairs = rows.shape[1]
    panels = _aligned(rows.size)
    for top in range(0, len(rows), 8):
        start = top // MASK_LANES * MASK_LANES * pairs + top % MASK_LANES
        for pair in range(pairs):
            for row in range(8):
                panels[start + pair * MASK_LANES + row] = rows[top + row, pair]
    return panels


@compiled(nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})
def _round(
    rows: Array, centre: Array, factor: Array, rounded: Array, steps: Array, norms: Array
) -> None:
    scaled = np.empty(len(centre))
    for row in range(len(rows)):
        total = 0.0
        for i in range(len(scaled)):
            scaled[i] = min(max((rows[row, i] - centre[i]) * factor[i], -FARTHEST), FARTHEST)
            total += scaled[i] ** 2
        steps[row] = max(np.sqrt(total) / LENGTH, 1e-30)
        step, total = np.float64(steps[row]), 0.0
        stretch = 1 / step
        for i in range(len(scaled)):
            whole = np.rint(scaled[i] * stretch)
            rounded[row, i] = np.int32(whole)
            total += whole**2
        norms[row] = total * step**2


def error(width: int, norms: Array, reach: Array) -> Array:
    """Rounding moves each feature by half a step at most, and a few float32 operations follow."""
    share = width**0.5 / 2 / LENGTH
    # `norms` are those of the rounded rows.
    lengths = 2 * norms**0.5 / (1 - share) + reach
    moved = share * lengths
    return moved * (2 * reach + moved) + 2.0**-21 * (lengths + moved) ** 2 + width * 1e-36


def spare_entries(k: int, width: int) -> int:
    """One of them is for the query itself, which `compare` does not leave out."""
    return 3 + k // 6 + min(width // 64, 32)


def compare(
    backend: Backend, queries: Packed, which: Array, keys: Array, references: Packed, first: int
) -> None:
    _compare(*queries, which, keys, 0, *references, keys[:0], first)


def compare_both_ways(
    backend: Backend,
    blocks: tuple[Packed, Packed],
    keys: tuple[Array, Array],
    firsts: tuple[int, int],
) -> None:
    which = np.arange(len(keys[0]))
    _compare(*blocks[0], which, keys[0], firsts[0], *blocks[1], keys[1], firsts[1])


@_compiled
def _seed(
    limits: Array, length: int, tile: Array, rows: Array, steps: Array, norms: Array, which: Array,
    panels: Array, their_steps: Array, their_norms: Array,
) -> None:  # fmt: skip
    """Lower each limit to one that `length` of these references are known to pass.

    An empty shortlist would take in, and drop again, several times its length.
    """
    least = np.empty((TILE_ROWS, MASK_LANES), np.float32)
    for top in range(0, len(which), TILE_ROWS):
        least[:] = np.inf
        for left in range(0, len(their_norms), MASK_LANES):
            integer_tile(
                tile, 0, rows, steps, norms, which, top, panels, their_steps, their_norms, left
            )
            for line in range(TILE_ROWS):
                for lane in range(MASK_LANES):
                    least[line, lane] = min(least[line, lane], tile[line, lane])
        for line in range(min(TILE_ROWS, len(which) - top)):
            best = limits[top + line]
            for value in least[line]:
                passing = count_bits(mask_below(least, line * MASK_LANES, value, 0))
                best = min(best, value if passing >= length else np.float32(np.inf))
            limits[top + line] = best


@_compiled
def _compare(
    rows: Array, _panels: Array, steps: Array, norms: Array, which: Array, keys: Array, first: int,
    _rows: Array, panels: Array, their_steps: Array, their_norms: Array, their_keys: Array,
    their_first: int,
) -> None:  # fmt: skip
    """Each small tile is sifted while it is still in the nearest cache."""
    tile = _aligned(SIFTED_ROWS * MASK_LANES).view(np.float32).reshape(-1, MASK_LANES)
    limits = np.empty(len(which), np.float32)
    for place, row in enumerate(which):
        limits[place] = limit(keys, row)
    if limits[0] == np.inf and rows.shape[1] <= WIDEST_SEEDED // 2:
        _seed(
            limits,
            keys.shape[1] - 1,
            tile,
            rows,
            steps,
            norms,
            which,
            panels,
            their_steps,
            their_norms,
        )
    their_limits = _aligned(len(their_norms)).view(np.float32)
    their_limits[:] = -np.inf
    for column in range(len(their_keys)):
        their_limits[column] = limit(their_keys, column)
    for left in range(0, len(their_norms), MASK_LANES):
        for top in range(0, len(which), SIFTED_ROWS):
            # Noting the lines that matter, with no branch, spares most wrong predictions.
            ours, theirs, lines = 0, 0, min(SIFTED_ROWS, len(which) - top)
            for line in range(0, lines, TILE_ROWS):
                integer_tile(
                    tile, line, rows, steps, norms, which, top + line,
                    panels, their_steps, their_norms, left,
                )  # fmt: skip
            for line in range(lines):
                ours |= (mask_below(tile, line * MASK_LANES, limits[top + line], 0) != 0) << line
            for line in range(lines if len(their_keys) else 0):
                theirs |= (mask_below(tile, line * MASK_LANES, their_limits, left) != 0) << line
            while ours:
                line, ours = lowest_bit(ours), ours & ours - 1
                row = which[top + line]
                mask = mask_below(tile, line * MASK_LANES, limits[top + line], 0)
                while mask:
                    lane, mask = lowest_bit(mask), mask & mask - 1
                    insert(keys, row, tile[line, lane], their_first + left + lane)
                limits[top + line] = min(limits[top + line], limit(keys, row))
            while theirs:
                line, theirs = lowest_bit(theirs), theirs & theirs - 1
                mask = mask_below(tile, line * MASK_LANES, their_limits, left)
                while mask:
                    lane, mask = lowest_bit(mask), mask & mask - 1
                    insert(their_keys, left + lane, tile[line, lane], first + which[top + line])
                    their_limits[left + lane] = limit(their_keys, left + lane)
