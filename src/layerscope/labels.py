"""Labels as people have them. Arrays, batches and files are all read here."""

from typing import Any

import numpy as np

from layerscope.errors import LayerscopeError


def read_labels(labels: Any, where: str) -> np.ndarray:
    """Return a new array of numbers or of text, with a row or one entry for each sample.

    `where` is like "the train labels".
    """
    labels = _as_array(labels, where)
    if labels.ndim and labels.size == len(labels):
        labels = labels.ravel()
    if labels.ndim not in (1, 2):
        raise LayerscopeError(
            f"The shape of {where} is {labels.shape}. Give each row one label, or one vector."
        )
    if labels.dtype.kind == "f":
        if not np.isfinite(labels).all():
            raise _missing(where, int(np.argwhere(~np.isfinite(labels))[0, 0]))
        if (labels == np.round(labels)).all() and float(np.abs(labels).max(initial=0)) < 2.0**53:
            return labels.astype(np.int64)
    if labels.dtype.kind == "S":
        return np.char.decode(labels, "utf-8", "replace")
    return labels if labels.dtype.kind in "biufU" else labels.astype(str)


def _as_array(labels: Any, where: str) -> np.ndarray:
    def plain(value: Any) -> Any:
        return value.tolist() if hasattr(value, "tolist") else value

    if hasattr(labels, "columns"):
        labels = np.asarray(labels)
    # A copy, since a loader may reuse its buffers.
    if isinstance(labels, np.ndarray) and labels.dtype != object:
        return labels.copy()
    try:
        values = [plain(value) for value in plain(labels)]
        array = np.array(values)
    except (TypeError, ValueError):
        raise LayerscopeError(f"Give {where} as a list with one entry for each row.") from None
    for row, value in enumerate(values):
        if any(map(is_missing, value if isinstance(value, list) else [value])):
            raise _missing(where, row)
    return array


def is_missing(value: Any) -> bool:
    return value is None or str(value) == "<NA>" or (isinstance(value, float) and np.isnan(value))


def _missing(where: str, row: int) -> LayerscopeError:
    return LayerscopeError(f"In {where}, row {row} is missing.")
