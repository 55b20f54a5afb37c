"""A layer's rows as people have them, checked and moved to the back end."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from layerscope.errors import LayerscopeError
from layerscope.memory import TooLargeError
from layerscope.numerics.backend import Array, Backend, is_on_gpu
from layerscope.numerics.lazy import can_stream, lazily

MAX_ROWS = 2_000_000
MAX_WIDTH = 2_000_000
MAX_MAGNITUDE = 1e30
# The rows themselves, a scaled float32 copy, and at times a float64 one.
WORKING_BYTES_PER_VALUE = 16
# Streaming holds a row's label, fold and results, and a few matrices of features × features.
STREAMED_BYTES_PER_ROW = 1000
STREAMED_SQUARES = 5


def check_layers(layers: Any, what: str) -> None:
    if not isinstance(layers, Mapping):
        raise LayerscopeError(
            f"The {what} features must be a mapping such as {{'layer name': rows}}, "
            f"not {type(layers).__name__}."
        )
    if not len(layers):
        raise LayerscopeError(f"The {what} features hold no layers.")


def as_array(backend: Backend, value: Any, where: str) -> Array:
    """Return an array that shares the value's memory where it can. `where` names it in errors."""
    if hasattr(value, "detach"):  # A torch tensor, known without importing torch.
        value = value.detach()
        if value.is_floating_point() and "bfloat" in str(value.dtype):
            value = value.float()
        if not (backend.on_gpu and value.is_cuda):
            value = value.cpu().numpy()
    if is_on_gpu(value) and backend.on_gpu:
        array = backend.asarray(value)
    elif is_on_gpu(value) and hasattr(value, "get"):
        array = value.get()
    else:
        array = _on_host(value, where)
    if array.dtype.kind not in "biuf":
        raise LayerscopeError(f"{where} must hold real numbers, not {array.dtype}.")
    if array.ndim == 0 or 0 in array.shape:
        raise LayerscopeError(f"{where} has shape {array.shape}, so it holds no features.")
    return array


def _on_host(value: Any, where: str) -> np.ndarray:
    if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        return np.from_dlpack(value)
    if hasattr(value, "toarray"):
        raise LayerscopeError(f"{where} is sparse. Pass its .toarray().")
    try:
        return np.asarray(value)
    except (TypeError, ValueError, RuntimeError):
        raise LayerscopeError(f"{where} must be an array whose rows have one shape.") from None


def needed_bytes(backend: Backend, rows: int, width: int, streams: bool = False) -> int:
    """`streams` tells that every probe reads the layer a block at a time."""
    held = rows * width * WORKING_BYTES_PER_VALUE
    if not (streams and can_stream(backend, rows, width)):
        return held
    return min(
        held, rows * STREAMED_BYTES_PER_ROW + 8 * STREAMED_SQUARES * width**2 * backend.threads
    )


def check_size(backend: Backend, rows: int, width: int, where: str, streams: bool = False) -> None:
    if rows > MAX_ROWS:
        raise LayerscopeError(
            f"{where} has {rows:,} rows, and the limit is {MAX_ROWS:,}. Set max_rows."
        )
    if width > MAX_WIDTH:
        raise LayerscopeError(
            f"{where} has {width:,} features, and the limit is {MAX_WIDTH:,}. Pool it."
        )
    needed, memory = needed_bytes(backend, rows, width, streams), backend.memory_bytes()
    if needed > memory:
        streaming = " The probes linear, contraction, collapse and cka would fit as it is."
        raise TooLargeError(
            f"{where} has {rows:,} rows of {width:,} features. Probing it takes about "
            f"{needed / 1e9:,.1f} GB, and the {backend.device} device has {memory / 1e9:,.1f} GB. "
            "Set max_rows, or pool the layer."
            + streaming
            * (needed_bytes(backend, rows, width, streams=True) <= memory)
        )


def width_of(array: Array) -> int:
    return math.prod(array.shape[1:])


def flat_rows(backend: Backend, array: Array, chosen: np.ndarray | None = None) -> Array:
    """Return the chosen rows as a matrix: in float32 if that loses nothing, or else float64.

    Where that would take a large copy, it is `LazyRows`.
    """
    chosen = None if chosen is None or len(chosen) == len(array) else chosen
    fits_single = array.dtype.itemsize <= (4 if array.dtype.kind == "f" else 2)
    dtype, width = "float32" if fits_single else "float64", width_of(array)
    if is_on_gpu(array):
        array = array if chosen is None else array[backend.asarray(chosen)]
        return backend.xp.ascontiguousarray(array, dtype=dtype).reshape(-1, width)

    def read(index: Any) -> Array:
        part = array[index if chosen is None else chosen[index]]
        return backend.asarray(np.require(part, dtype, ["C", "A"]).reshape(-1, width))

    if chosen is None and array.dtype == dtype and array.flags.c_contiguous and array.flags.aligned:
        return read(slice(None))
    return lazily(backend, read, (len(array if chosen is None else chosen), width), dtype)


def check_values(backend: Backend, rows: Array, where: str, chosen: np.ndarray | None) -> None:
    xp, blocks = backend.xp, backend.blocks(len(rows), 4 * rows.shape[1])
    if xp.stack(backend.map(lambda b: xp.abs(rows[b]).max(), blocks)).max() <= MAX_MAGNITUDE:
        return
    largest = backend.to_host(xp.concatenate([xp.abs(rows[b]).max(axis=1) for b in blocks]))
    bad = np.flatnonzero(~(largest <= MAX_MAGNITUDE))
    first = bad[0] if chosen is None else chosen[bad[0]]
    kind = "NaN or infinite values"
    if np.isfinite(largest).all():
        kind = f"values beyond ±{MAX_MAGNITUDE:g}"
    raise LayerscopeError(f"{where} has {kind} in {len(bad):,} row(s), first in row {first}.")
