"""Batch normalisation, partial ReLU and dropout as one training operation for the CPU.

As separate torch operations these cost more than the convolution before them. Here they are two
passes each way over channels-last images, and no mask is stored: dropout hashes the position.
A *lane* is a (column, channel) pair, so inner loops are long enough to vectorise at any width.
Sums are kept per image, which makes them independent of the number of threads.
"""

from typing import Any

import numba
import numpy as np
import torch
from numba import float32, njit, prange, uint16, uint32
from numba.extending import overload
from torch import Tensor, nn

from layerscope.numerics.compiling import compiled

Array = np.ndarray


def _load(value: Any) -> Any:
    """Return an element as float32. NumPy has no bfloat16, so its bits come as uint16."""


def _store(row: Array, lane: int, value: Any) -> None:
    """Write a float32 into a row of either kind."""


@overload(_load)
def _load_by_type(value: Any) -> Any:
    def widened(value: Any) -> Any:
        return np.uint32(np.uint32(value) << 16).view(np.float32)

    def unchanged(value: Any) -> Any:
        return value

    return widened if value == uint16 else unchanged


@overload(_store)
def _store_by_type(row: Any, lane: Any, value: Any) -> Any:
    def rounded_to_even(row: Any, lane: Any, value: Any) -> Any:
        bits = np.float32(value).view(np.uint32)
        row[lane] = uint32(bits + uint32(0x7FFF) + ((bits >> uint32(16)) & uint32(1))) >> 16

    def unchanged(row: Any, lane: Any, value: Any) -> Any:
        row[lane] = value

    return rounded_to_even if row.dtype == uint16 else unchanged


@njit(inline="always")
def _dropout_factor(position: Any, threshold: Any, scale: Any) -> Any:
    """Return 0 or `scale`, by MurmurHash3's finaliser."""
    bits = uint32(position)
    bits = uint32((bits ^ (bits >> uint32(16))) * uint32(0x85EBCA6B))
    bits = uint32((bits ^ (bits >> uint32(13))) * uint32(0xC2B2AE35))
    return scale if bits >= threshold else float32(0)


@compiled(parallel=True)
def _moments(x: Array, sums: Array) -> None:
    for image in prange(len(x)):
        total, squares = sums[0, image], sums[1, image]
        for line in range(x.shape[1]):
            row = x[image, line]
            for lane in range(len(row)):
                value = _load(row[lane])
                total[lane] += value
                squares[lane] += value * value


@compiled(parallel=True)
def _forward(x: Array, lanes: Array, seed: Any, threshold: Any, scale: Any, y: Array) -> None:
    for image in prange(len(x)):
        mean, gain, floor = lanes[0], lanes[1], lanes[2]
        for line in range(x.shape[1]):
            row, out = x[image, line], y[image, line]
            first = seed + (np.int64(image) * x.shape[1] + line) * len(row)
            for lane in range(len(row)):
                z = (_load(row[lane]) - mean[lane]) * gain[lane]
                rectified = floor[lane] if z < floor[lane] else z
                _store(out, lane, rectified * _dropout_factor(first + lane, threshold, scale))


@compiled(parallel=True)
def _gate_gradient(
    x: Array, dy: Array, lanes: Array, seed: Any, threshold: Any, scale: Any, dz: Array, sums: Array
) -> None:
    """Go back through dropout and ρ, and sum what the normalisation's gradient needs."""
    for image in prange(len(x)):
        mean, gain, floor = lanes[0], lanes[1], lanes[2]
        total, along_z = sums[0, image], sums[1, image]
        for line in range(x.shape[1]):
            row, incoming, out = x[image, line], dy[image, line], dz[image, line]
            first = seed + (np.int64(image) * x.shape[1] + line) * len(row)
            for lane in range(len(row)):
                z = (_load(row[lane]) - mean[lane]) * gain[lane]
                kept = _load(incoming[lane]) * _dropout_factor(first + lane, threshold, scale)
                gated = kept if z > floor[lane] else float32(0)
                _store(out, lane, gated)
                total[lane] += gated
                along_z[lane] += gated * z


@compiled(parallel=True)
def _normalisation_gradient(x: Array, lanes: Array, means: Array, dz: Array) -> None:
    """Turn `dz` into the gradient for `x`, in place."""
    for image in prange(len(x)):
        mean, gain, common, along_z = lanes[0], lanes[1], means[0], means[1]
        for line in range(x.shape[1]):
            row, out = x[image, line], dz[image, line]
            for lane in range(len(row)):
                z = (_load(row[lane]) - mean[lane]) * gain[lane]
                centred = _load(out[lane]) - common[lane] - z * along_z[lane]
                _store(out, lane, centred * gain[lane])


def _as_lanes(x: Tensor) -> Array:
    """View a channels-last tensor as (image, line, lane)."""
    lines = x.detach().permute(0, 2, 3, 1).contiguous().flatten(2)
    return (lines.view(torch.uint16) if x.dtype == torch.bfloat16 else lines).numpy()


def _empty_sums(x: Tensor) -> Array:
    return np.zeros((2, len(x), x.shape[1] * x.shape[3]), np.float32)


def _channel_means(sums: Array, x: Tensor) -> Array:
    channels = x.shape[1]
    totals = sums.sum(1, dtype=np.float64).reshape(2, -1, channels).sum(1)
    return totals / (x.numel() // channels)


def _per_lane(per_channel: Any, x: Tensor) -> Array:
    return np.tile(np.asarray(per_channel, np.float32), x.shape[3])


def _share_torchs_threads() -> None:
    # OpenMP threads are shared with torch's, where a second pool would compete with them.
    numba.config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]  # type: ignore[attr-defined]
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
    # When Numba starts, it sets the count of the OpenMP pool that the two share.
    if torch.get_num_threads() != threads:
        torch.set_num_threads(threads)


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, norm: Any, k: int, dropout: float) -> Tensor:
        _share_torchs_threads()
        rows, sums = _as_lanes(x), _empty_sums(x)
        _moments(rows, sums)
        mean, mean_square = _channel_means(sums, x)
        variance = np.maximum(mean_square - mean**2, 0)

        count = x.numel() // x.shape[1]
        unbiased = variance * count / max(count - 1, 1)
        norm.running_mean.lerp_(torch.from_numpy(mean).float(), norm.momentum)
        norm.running_var.lerp_(torch.from_numpy(unbiased).float(), norm.momentum)

        floor = np.where(np.arange(x.shape[1]) < k, 0, -np.inf)
        ctx.lanes = _per_lane([mean, (variance + norm.eps) ** -0.5, floor], x)
        seed = int(torch.randint(2**32, ()))
        ctx.dropout = seed, np.uint32(dropout * 2**32), np.float32(1 / (1 - dropout))
        ctx.save_for_backward(x)
        y = torch.empty_like(x, memory_format=torch.channels_last)
        _forward(rows, ctx.lanes, *ctx.dropout, _as_lanes(y))
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, None, None, None]:
        (x,) = ctx.saved_tensors
        dx = torch.empty_like(x, memory_format=torch.channels_last)
        rows, out, sums = _as_lanes(x), _as_lanes(dx), _empty_sums(x)
        _gate_gradient(rows, _as_lanes(dy), ctx.lanes, *ctx.dropout, out, sums)
        _normalisation_gradient(rows, ctx.lanes, _per_lane(_channel_means(sums, x), x), out)
        return dx, None, None, None


def normalise_rectify_drop(x: Tensor, norm: nn.BatchNorm2d, k: int, dropout: float) -> Tensor:
    """Return dropout(partial_relu(norm(x), k)) in training mode, and update `norm`'s statistics."""
    return _Fused.apply(x, norm, k, dropout)
