"""Labels as class numbers."""

from typing import NamedTuple

import numpy as np

from layerscope.errors import LayerscopeError

MAX_CLASSES = 50_000


class Labels(NamedTuple):
    """Class numbers follow the sorted training labels. A test label outside them is −1."""

    classes: list[str]
    train: np.ndarray
    test: np.ndarray


def encode_labels(train: np.ndarray, test: np.ndarray) -> Labels:
    if train.dtype.kind == "f" and len(np.unique(train)) > max(len(train) // 2, 20):
        raise LayerscopeError("The train labels look like measurements, not classes.")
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
