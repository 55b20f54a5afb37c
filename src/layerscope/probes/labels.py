"""Labels as people have them, turned into class numbers."""

from typing import Any, NamedTuple

import numpy as np

from layerscope.errors import LayerscopeError

MAX_CLASSES = 50_000


class Labels(NamedTuple):
    """Class numbers follow the sorted training labels. A test label outside them is −1."""

    classes: list[str]
    train: np.ndarray
    test: np.ndarray


def read_labels(labels: Any, split: str) -> np.ndarray:
    """Return a flat array of numbers or of text."""
    if not isinstance(labels, np.ndarray) or labels.dtype == object:
        labels = _from_objects(labels, split)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1:
        raise LayerscopeError(
            f"The {split} labels have shape {labels.shape}, but each row needs one class. "
            "For one-hot labels, pass labels.argmax(1)."
        )
    if not len(labels):
        raise LayerscopeError(f"There are no {split} rows.")
    if labels.dtype.kind == "f":
        if not np.isfinite(labels).all():
            raise _missing(split, int(np.argmin(np.isfinite(labels))))
        if (labels == np.round(labels)).all() and float(np.abs(labels).max()) < 2.0**53:
            return labels.astype(np.int64)
        if len(np.unique(labels)) > max(len(labels) // 2, 20):
            raise LayerscopeError(f"The {split} labels look like measurements, not classes.")
    if labels.dtype.kind == "S":
        return np.char.decode(labels, "utf-8", "replace")
    return labels if labels.dtype.kind in "biufU" else np.array([str(label) for label in labels])


def _from_objects(labels: Any, split: str) -> np.ndarray:
    def plain(value: Any) -> Any:
        return value.tolist() if hasattr(value, "tolist") else value

    try:
        values = [plain(value) for value in plain(labels)]
        array = np.array(values)
    except (TypeError, ValueError):
        raise LayerscopeError(
            f"The {split} labels must be a list with one class per row."
        ) from None
    for row, value in enumerate(values):
        if value is None or str(value) == "<NA>" or (isinstance(value, float) and np.isnan(value)):
            raise _missing(split, row)
    return array


def _missing(split: str, row: int) -> LayerscopeError:
    return LayerscopeError(f"The label of {split} row {row} is missing.")


def encode_labels(train: np.ndarray, test: np.ndarray) -> Labels:
    if (train.dtype.kind == "U") != (test.dtype.kind == "U"):
        train, test = train.astype(str), test.astype(str)
    classes, train_codes = np.unique(train, return_inverse=True)
    if len(classes) < 2:
        raise LayerscopeError(
            f"The training rows hold a single class, {str(classes[0])!r}. Probes need two or more."
        )
    if len(classes) > MAX_CLASSES:
        raise LayerscopeError(
            f"The training rows hold {len(classes):,} classes, and the limit is {MAX_CLASSES:,}."
        )
    place = np.minimum(np.searchsorted(classes, test), len(classes) - 1)
    known = classes[place] == test
    if not known.any():
        raise LayerscopeError(
            f"No test label occurs among the training labels: the test rows have {str(test[0])!r}, "
            f"and the training rows {str(classes[0])!r}."
        )
    return Labels([str(name) for name in classes], train_codes, np.where(known, place, -1))
