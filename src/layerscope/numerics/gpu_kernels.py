"""The primitives for CuPy. `primitives.py` says what each one does.

Two are array code. The two that are sequential by nature are CUDA kernels, so that their
loops neither launch a kernel per step nor wait for the host.
"""

from functools import cache
from typing import Any

import numpy as np

from layerscope.numerics.backend import Array, Backend

THREADS = 128

# One thread per shortlist. After the first few hundred candidates, few pass the test.
KEEP_NEAREST = r"""
extern "C" __global__ void keep_nearest(
    const float* tile, long long lists, long long list_stride,
    long long candidates, long long candidate_stride, long long first,
    long long* all_keys, long long key_stride)
{
    const long long list = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (list >= lists) return;
    const float* distances = tile + list * list_stride;
    long long* keys = all_keys + list * key_stride;
    float limit = __int_as_float((int)(keys[0] >> 32));
    for (long long start = 0; start < candidates; start += 16) {
        // Loading several values before testing any hides the memory's latency.
        float loaded[16];
        #pragma unroll
        for (int k = 0; k < 16; k++)
            loaded[k] = start + k < candidates ? distances[(start + k) * candidate_stride] : limit;
        #pragma unroll
        for (int k = 0; k < 16; k++) {
            if (!(loaded[k] < limit)) continue;
            const long long bits = loaded[k] > 0 ? __float_as_int(loaded[k]) : 0;
            const long long key = bits << 32 | (first + start + k);
            if (key >= keys[0]) continue;
            int place = 0;
            for (; keys[place + 1] > key; place++) keys[place] = keys[place + 1];
            keys[place] = key;
            limit = __int_as_float((int)(keys[0] >> 32));
        }
    }
}
"""

# One block of threads per problem. A thread reads and writes only its own rows between barriers.
OPTIMISE_PAIRS = r"""
#define BLOCKED -1e300

// Leaves the largest value, its row and the largest extra at the start of their arrays.
__device__ void block_maximum(
    double value, int row, double extra, double* values, int* rows, double* extras)
{
    const int me = threadIdx.x;
    __syncthreads();
    values[me] = value; rows[me] = row; extras[me] = extra;
    __syncthreads();
    for (int span = THREADS / 2; span > 0; span /= 2) {
        if (me < span) {
            if (values[me + span] > values[me]) {
                values[me] = values[me + span];
                rows[me] = rows[me + span];
            }
            extras[me] = fmax(extras[me], extras[me + span]);
        }
        __syncthreads();
    }
}

extern "C" __global__ void optimise_pairs(
    const float* kernels, double* state, const double* tolerance,
    long long size, long long max_steps)
{
    __shared__ double values[THREADS];
    __shared__ double extras[THREADS];
    __shared__ int rows[THREADS];
    const float* kernel = kernels + blockIdx.x * size * size;
    double* beta = state + blockIdx.x * 4 * size;
    double* residual = beta + size;
    const double* lower = beta + 2 * size;
    const double* upper = beta + 3 * size;

    for (long long steps = 0; steps < max_steps; steps++) {
        double best = BLOCKED, widest = 0;
        int row = 0;
        for (int k = threadIdx.x; k < size; k += THREADS)
            if (beta[k] < upper[k] && residual[k] > best) { best = residual[k]; row = k; }
        block_maximum(best, row, 0, values, rows, extras);
        const int i = rows[0];
        const double top = values[0];
        const float* row_i = kernel + i * size;

        best = BLOCKED;
        for (int k = threadIdx.x; k < size; k += THREADS) {
            const double gap = top - residual[k];
            if (!(beta[k] > lower[k] && gap > 0)) continue;
            const double gain = gap * gap / fmax(1.0 - row_i[k], 1e-12);
            if (gain > best) { best = gain; row = k; }
            widest = fmax(widest, gap);
        }
        block_maximum(best, row, widest, values, rows, extras);
        if (extras[0] < tolerance[blockIdx.x]) return;

        const int j = rows[0];
        const float* row_j = kernel + j * size;
        const double room_i = upper[i] - beta[i], room_j = beta[j] - lower[j];
        const double free_step = (top - residual[j]) / fmax(2.0 - 2.0 * row_i[j], 1e-12);
        const double step = fmin(free_step, fmin(room_i, room_j));
        __syncthreads();
        for (int k = threadIdx.x; k < size; k += THREADS) {
            residual[k] -= step * (row_i[k] - row_j[k]);
            if (k == i) beta[k] = step == room_i ? upper[k] : beta[k] + step;
            if (k == j) beta[k] = step == room_j ? lower[k] : beta[k] - step;
        }
    }
}
"""

SOURCES = {"keep_nearest": KEEP_NEAREST, "optimise_pairs": OPTIMISE_PAIRS}


@cache
def _kernel(xp: Any, name: str, threads: int) -> Any:
    return xp.RawKernel(SOURCES[name], name, options=(f"-DTHREADS={threads}",))


def _launch(backend: Backend, name: str, blocks: int, arguments: tuple[Any, ...]) -> None:
    _kernel(backend.xp, name, THREADS)((blocks,), (THREADS,), arguments)


def keep_nearest(backend: Backend, tile: Array, first: int, keys: Array, axis: int) -> None:
    tile = backend.xp.ascontiguousarray(tile)
    strides = (tile.shape[1], 1)
    sizes = (len(keys), strides[1 - axis], tile.shape[axis], strides[axis], first)
    arguments = (tile, *map(np.int64, sizes), keys, np.int64(keys.shape[1]))
    _launch(backend, "keep_nearest", -(-len(keys) // THREADS), arguments)


def listed_distances(
    backend: Backend, queries: Array, which: Array, references: Array, listed: Array, factor: Array
) -> Array:
    squared = backend.xp.empty(listed.shape)
    for block in backend.blocks(len(listed), 16 * listed.shape[1] * len(factor)):
        differences = references[listed[block]].astype("float64", copy=False)
        differences -= queries[which[block]][:, None, :]
        differences *= factor
        differences *= differences
        squared[block] = backend.xp.where(listed[block] < 0, np.inf, differences.sum(axis=2))
    return squared


def exponentiate(backend: Backend, exponents: Array) -> Array:
    return backend.xp.exp(backend.xp.minimum(exponents, 0, out=exponents), out=exponents)


def scaled_exp(backend: Backend, values: Array, factor: float, low: float, high: float) -> Array:
    exponents = values * factor
    return backend.xp.exp(backend.xp.clip(exponents, low, high, out=exponents), out=exponents)


def gaussian_sums(backend: Backend, queries: Array, weights: Array, columns: Array) -> Array:
    return (weights[:, None, :] @ exponentiate(backend, queries @ columns))[:, 0]


def weighted_grams(backend: Backend, rows: Array, weights: Array) -> Array:
    roots = backend.xp.sqrt(weights).astype("float32")[..., None]
    grams = []
    for block in backend.blocks(weights.shape[1], 4 * rows.size):
        weighted = rows[:, None] * roots[:, block]
        grams.append(weighted.swapaxes(2, 3) @ weighted)
    return backend.xp.concatenate(grams, axis=1)


def optimise_pairs(
    backend: Backend, kernel: Array, state: Array, tolerance: Array, max_steps: int
) -> None:
    kernel = backend.xp.ascontiguousarray(kernel)
    arguments = (kernel, state, tolerance, np.int64(kernel.shape[1]), np.int64(max_steps))
    _launch(backend, "optimise_pairs", len(kernel), arguments)
