"""A layer's rows as people have them, checked and moved to the back end."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from layerscope.errors import LayerscopeError
from layerscope.numerics.backend import Array, Backend, is_on_gpu

MAX_ROWS = 2_000_000
MAX_WIDTH = 2_000_000
MAX_MAGNITUDE = 1e30
# The rows themselves, a scaled float32 copy, and at times a float64 one.
WORKING_BYTES_PER_VALUE = 16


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


def check_size(backend: Backend, rows: int, width: int, where: str) -> None:
    if rows > MAX_ROWS:
        raise LayerscopeError(
            f"{where} has {rows:,} rows, and the limit is {MAX_ROWS:,}. Set max_rows."
        )
    if width > MAX_WIDTH:
        raise LayerscopeError(
            f"{where} has {width:,} features, and the limit is {MAX_WIDTH:,}. Pool it."
        )
    needed, memory = rows * width * WORKING_BYTES_PER_VALUE, backend.memory_bytes()
    if needed > memory:
        raise LayerscopeError(
            f"{where} has {rows:,} rows of {width:,} features. Probing it takes about "
            f"{needed / 1e9:,.1f} GB, and the {backend.device} device has {memory / 1e9:,.1f} GB. "
            "Set max_rows, or pool the layer."
        )


def width_of(array: Array) -> int:
    return math.prod(array.shape[1:])


def flat_rows(backend: Backend, array: Array, chosen: np.ndarray | None = None) -> Array:
    """Return the chosen rows as a matrix: in float32 if that loses nothing, or else float64."""
    if chosen is not None and len(chosen) < len(array):
        array = array[backend.asarray(chosen) if is_on_gpu(array) else chosen]
    fits_single = array.dtype.itemsize <= (4 if array.dtype.kind == "f" else 2)
    dtype = "float32" if fits_single else "float64"
    if not is_on_gpu(array):
        array = array.astype(dtype, copy=False)
    rows = backend.xp.ascontiguousarray(backend.asarray(array), dtype=dtype)
    return rows.reshape(len(rows), -1)


def check_values(backend: Backend, rows: Array, where: str, chosen: np.ndarray | None) -> None:
    if -MAX_MAGNITUDE <= float(rows.min()) <= float(rows.max()) <= MAX_MAGNITUDE:
        return
    largest = backend.to_host(backend.xp.abs(rows).max(axis=1))
    bad = np.flatnonzero(~(largest <= MAX_MAGNITUDE))
    first = bad[0] if chosen is None else chosen[bad[0]]
    kind = "NaN or infinite values"
    if np.isfinite(largest).all():
        kind = f"values beyond ±{MAX_MAGNITUDE:g}"
    raise LayerscopeError(f"{where} has {kind} in {len(bad):,} row(s), first in row {first}.")
