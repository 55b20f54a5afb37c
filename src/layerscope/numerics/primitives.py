"""The innermost loops: the only code that has a form for each device."""

from functools import cache
from types import ModuleType

from layerscope.numerics.backend import Array, Backend

# A shortlist entry is an int64: a float32 distance's bits above a row's index. Such keys sort by
# distance, then index. This one is an infinite distance.
EMPTY_KEY = 0x7F800000 << 32
SHORTLIST_STEP = 8
# The floor keeps products clear of subnormal numbers, which are a hundred times slower.
EXPONENT_RANGE = (-300.0, 30.0)


@cache
def _kernels(on_gpu: bool) -> ModuleType:
    # Numba takes a while to import, and a GPU run does not need it.
    if on_gpu:
        from layerscope.numerics import gpu_kernels

        return gpu_kernels
    from layerscope.numerics import cpu_kernels

    return cpu_kernels


def keep_nearest(backend: Backend, tile: Array, first: int, keys: Array, axis: int) -> None:
    """Merge a float32 tile of squared distances into shortlists, in place.

    Candidates run along `axis`, numbered from `first`. Each row of `keys` is in descending
    order, has a multiple of `SHORTLIST_STEP` entries, and then ends with a −1.
    """
    _kernels(backend.on_gpu).keep_nearest(backend, tile, first, keys, axis)


def listed_distances(
    backend: Backend, queries: Array, which: Array, references: Array, listed: Array, factor: Array
) -> Array:
    """Return ‖(queries[which[i]] − references[listed[i, j]]) · factor‖², computed in float64.

    An entry of −1 is left out, and gives infinity.
    """
    return _kernels(backend.on_gpu).listed_distances(
        backend, queries, which, references, listed, factor
    )


def exponentiate(backend: Backend, exponents: Array) -> Array:
    """Return exp of a contiguous float32 array, in place. Anything above 0 counts as 0."""
    return _kernels(backend.on_gpu).exponentiate(backend, exponents)


def scaled_exp(backend: Backend, values: Array, factor: float) -> Array:
    """Return exp(factor · values) in float64, with the exponent clipped to `EXPONENT_RANGE`."""
    return _kernels(backend.on_gpu).scaled_exp(backend, values, factor, *EXPONENT_RANGE)


def gaussian_sums(backend: Backend, queries: Array, weights: Array, columns: Array) -> Array:
    """Return Σᵢ weights[b, i] · exp(queries[b, i] · columns[b, :, j]) as (b, j), from float32."""
    return _kernels(backend.on_gpu).gaussian_sums(backend, queries, weights, columns)


def weighted_grams(backend: Backend, rows: Array, weights: Array) -> Array:
    """Return Σᵢ weights[b, c, i] · rows[b, i]ᵀ rows[b, i] as (b, c, d, d), from float32 rows.

    It serves to steer a solver, and may leave out rows of negligible weight.
    """
    return _kernels(backend.on_gpu).weighted_grams(backend, rows, weights)


def optimise_pairs(
    backend: Backend, kernel: Array, state: Array, tolerance: Array, max_steps: int
) -> None:
    """Run second-order SMO (Fan, Chen and Lin 2005) on a batch of small problems, in place.

    `kernel` is (b, q, q) in float32, with a unit diagonal. `state` is (b, 4, q) in float64:
    coefficients, residuals, lower bounds and upper bounds. A problem stops once no pair's
    residuals differ, in a direction that the bounds allow, by its `tolerance`.
    """
    _kernels(backend.on_gpu).optimise_pairs(backend, kernel, state, tolerance, max_steps)
