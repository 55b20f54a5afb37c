"""The primitives in Numba. `primitives.py` says what each one does."""

import math
from typing import Any

import numpy as np
from numba import njit

from layerscope.numerics.backend import Array, Backend
from layerscope.numerics.compiling import compiled
from layerscope.numerics.simd import KEY_LANES, MASK_LANES, lowest_bit, mask_below, shift_in

# Sums may be reordered, which lets them vectorise. Infinities keep their meaning.
_compiled = compiled(nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})
_inlined: Any = njit(inline="always", error_model="numpy")
_SMALLEST_CURVATURE = 1e-12
_NEGLIGIBLE_SHARE = 1e-3
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(12, -1, -1))
_INDEX_BITS = 0xFFF  # Room for the largest working set.


def keep_nearest(backend: Backend, tile: Array, first: int, keys: Array, axis: int) -> None:
    (_keep_along_rows if axis == 1 else _keep_along_columns)(tile, first, keys)


@_inlined
def limit(keys: Array, row: int) -> np.float32:
    return np.int32(keys[row, 0] >> 32).view(np.float32)


@_inlined
def insert(keys: Array, row: int, distance: np.float32, index: int) -> None:
    # Cancellation can push the distance between near-duplicates below zero.
    bits = np.int64(np.float32(distance).view(np.int32))
    key = (bits if bits > 0 else 0) << 32 | index
    for start in range(0, keys.shape[1] - 1, KEY_LANES):
        shift_in(keys, row * keys.shape[1] + start, key)


@_compiled
def _keep_along_rows(tile: Array, first: int, keys: Array) -> None:
    width = tile.shape[1]
    whole = width - width % MASK_LANES
    for row in range(len(tile)):
        for start in range(0, whole, MASK_LANES):
            mask = mask_below(tile, row * width + start, limit(keys, row), 0)
            while mask:
                column = start + lowest_bit(mask)
                mask &= mask - 1
                if tile[row, column] < limit(keys, row):
                    insert(keys, row, tile[row, column], first + column)
        for column in range(whole, width):
            if tile[row, column] < limit(keys, row):
                insert(keys, row, tile[row, column], first + column)


@_compiled
def _keep_along_columns(tile: Array, first: int, keys: Array) -> None:
    width = tile.shape[1]
    whole = width - width % MASK_LANES
    limits = np.empty(width, np.float32)
    for column in range(width):
        limits[column] = limit(keys, column)
    for row in range(len(tile)):
        for start in range(0, whole, MASK_LANES):
            mask = mask_below(tile, row * width + start, limits, start)
            while mask:
                column = start + lowest_bit(mask)
                mask &= mask - 1
                insert(keys, column, tile[row, column], first + row)
                limits[column] = limit(keys, column)
        for column in range(whole, width):
            if tile[row, column] < limits[column]:
                insert(keys, column, tile[row, column], first + row)
                limits[column] = limit(keys, column)


def listed_distances(
    backend: Backend, queries: Array, which: Array, references: Array, listed: Array, factor: Array
) -> Array:
    # Each layout of the arguments would be compiled afresh.
    arguments = (queries, which, references, listed, factor)
    return _listed_distances(*(np.ascontiguousarray(argument) for argument in arguments))


@_compiled
def _listed_distances(
    queries: Array, which: Array, references: Array, listed: Array, factor: Array
) -> Array:
    squared = np.empty(listed.shape)
    for i in range(len(listed)):
        query = queries[which[i]]
        for j in range(listed.shape[1]):
            if listed[i, j] < 0:
                squared[i, j] = np.inf
                continue
            reference = references[listed[i, j]]
            total = 0.0
            for feature in range(len(factor)):
                difference = np.float64(query[feature]) - np.float64(reference[feature])
                total += (difference * factor[feature]) ** 2
            squared[i, j] = total
    return squared


def exponentiate(backend: Backend, exponents: Array) -> Array:
    _exponentiate(exponents.reshape(-1))
    return exponents


def gaussian_sums(backend: Backend, queries: Array, weights: Array, columns: Array) -> Array:
    return _sum_exponentials(queries @ columns, weights)


@_inlined
def _exp(x: np.float32) -> np.float32:
    """exp to float32's precision, as 2ⁿ times a polynomial, with no call that stops vectors."""
    single = np.float32
    # The floor keeps clear of subnormal numbers, which are a hundred times slower.
    x = min(max(x, single(-60)), single(0)) * single(1.4426950408889634)
    whole = np.rint(x)
    part = x - whole
    power = single(1.535336188319500e-4) * part + single(1.339887440266574e-3)
    power = power * part + single(9.618437357674640e-3)
    power = power * part + single(5.550332471162809e-2)
    power = power * part + single(2.402264791363012e-1)
    power = power * part + single(6.931472028550421e-1)
    power = power * part + single(1)
    return power * np.int32((np.int32(whole) + 127) << 23).view(np.float32)


@_compiled
def _exponentiate(values: Array) -> None:
    for i in range(len(values)):
        values[i] = _exp(values[i])


@_compiled
def _sum_exponentials(exponents: Array, weights: Array) -> Array:
    sums = np.zeros((len(exponents), exponents.shape[2]), np.float32)
    for batch in range(len(exponents)):
        total = sums[batch]
        for i in range(exponents.shape[1]):
            row, weight = exponents[batch, i], weights[batch, i]
            for j in range(len(total)):
                total[j] += weight * _exp(row[j])
    return sums


def scaled_exp(backend: Backend, values: Array, factor: float, low: float, high: float) -> Array:
    powers = np.empty(values.shape)
    _scaled_exp(values.ravel(), factor, low, high, powers.ravel())
    return powers


@_compiled
def _scaled_exp(values: Array, factor: float, low: float, high: float, powers: Array) -> None:
    """2ⁿ times a Taylor series. NumPy's float64 exp is vectorised only for AVX-512."""
    for i in range(len(values)):
        x = min(max(values[i] * factor, low), high)
        whole = np.rint(x * (1 / math.log(2)))
        part, series = x - whole * math.log(2), 0.0
        for coefficient in _EXP_SERIES:
            series = series * part + coefficient
        powers[i] = series * np.int64((np.int32(whole) + 1023) << 52).view(np.float64)


def weighted_grams(backend: Backend, rows: Array, weights: Array) -> Array:
    grams = np.empty((*weights.shape[:2], rows.shape[2], rows.shape[2]), np.float32)
    for batch, label in np.ndindex(weights.shape[:2]):
        weighted = _weighty_rows(rows[batch], np.ascontiguousarray(weights[batch, label]))
        np.matmul(weighted.T, weighted, out=grams[batch, label])
    return grams


@_compiled
def _weighty_rows(rows: Array, weights: Array) -> Array:
    """Scale rows by the roots of their weights. Those left out hold a negligible share of these."""
    kept = np.flatnonzero(weights > _NEGLIGIBLE_SHARE * weights.mean())
    weighted = np.empty((len(kept), rows.shape[1]), np.float32)
    for position, row in enumerate(kept):
        root = np.float32(np.sqrt(weights[row]))
        for feature in range(rows.shape[1]):
            weighted[position, feature] = root * rows[row, feature]
    return weighted


def optimise_pairs(
    backend: Backend, kernel: Array, state: Array, tolerance: Array, max_steps: int
) -> None:
    _optimise_pairs(np.ascontiguousarray(kernel), state, tolerance, max_steps)


@_inlined
def _ranked(value: float, index: int) -> np.int64:
    """Pack a positive value above an index: an integer maximum vectorises, an argmax does not."""
    return np.float64(value).view(np.int64) & ~_INDEX_BITS | index


@_compiled
def _optimise_pairs(kernels: Array, state: Array, tolerance: Array, max_steps: int) -> None:
    size = kernels.shape[1]
    for batch in range(len(kernels)):
        kernel = kernels[batch]
        beta, residual = state[batch, 0], state[batch, 1]
        lower, upper = state[batch, 2], state[batch, 3]
        # No residual can leave this range, so a shift by it makes them all positive.
        shift = 1 + np.abs(residual).max() + (upper - lower).sum()
        for _ in range(max_steps):
            best = 0
            for k in range(size):
                rank = _ranked(residual[k] + shift, k)
                best = max(best, rank if beta[k] < upper[k] else 0)
            i = best & _INDEX_BITS
            top, row_i = residual[i], kernel[i]
            found, best, widest = best, 0, 0
            for k in range(size):
                gap = top - residual[k]
                gap = gap if (beta[k] > lower[k]) & (gap > 0) else 0.0
                curvature = max(np.float32(1) - row_i[k], np.float32(_SMALLEST_CURVATURE))
                best = max(best, _ranked(np.float32(gap * gap) / curvature, k))
                widest = max(widest, int(np.float64(gap).view(np.int64)))
            if found == 0 or np.int64(widest).view(np.float64) < tolerance[batch]:
                break
            j = best & _INDEX_BITS
            row_j = kernel[j]
            room_i, room_j = upper[i] - beta[i], beta[j] - lower[j]
            step = (top - residual[j]) / max(2.0 - 2.0 * row_i[j], _SMALLEST_CURVATURE)
            step = min(step, room_i, room_j)
            beta[i] = upper[i] if step == room_i else beta[i] + step
            beta[j] = lower[j] if step == room_j else beta[j] - step
            for k in range(size):
                residual[k] -= step * (row_i[k] - row_j[k])
