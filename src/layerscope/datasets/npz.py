"""Images and labels in an `.npz`, under the names that people give them."""

import re
from pathlib import Path

import numpy as np

from layerscope.errors import LayerscopeError
from layerscope.feature_files import NpzArrays
from layerscope.labels import read_labels

TRAIN_KEYS = (
    ("train_images", "train_labels"),
    ("x_train", "y_train"),
    ("images", "labels"),
    ("x", "y"),
)
TEST_KEYS = (
    ("test_images", "test_labels"),
    ("x_test", "y_test"),
    ("val_images", "val_labels"),
    ("x_val", "y_val"),
    ("x_valid", "y_valid"),
    ("valid_images", "valid_labels"),
    ("validation_images", "validation_labels"),
    ("x_validation", "y_validation"),
)
HELD_OUT = re.compile("test|val(?!ue)|^dev|x_dev|h[eo]ld.?out", re.IGNORECASE)
USUAL_CHANNELS = (1, 3, 4)

Labelled = tuple[np.ndarray, np.ndarray]


def read_npz(path: Path) -> tuple[Labelled, Labelled | None, list[str]]:
    """Return the training images and labels, the test ones if any, and the unused arrays' names."""
    arrays = NpzArrays(path)
    if any(name.startswith("train/") for name in arrays):
        raise LayerscopeError(f"{path} holds features: use `layerscope probe --features {path}`.")
    train_keys, test_keys = _keys(path, arrays, TRAIN_KEYS), _keys(path, arrays, TEST_KEYS)
    if not train_keys:
        raise LayerscopeError(
            f"{path} holds {', '.join(arrays) or 'nothing'}. Expected images and labels, or "
            "train_images, train_labels, test_images and test_labels."
        )
    unused = [name for name in arrays if name not in (*train_keys, *test_keys)]
    if not test_keys:
        _check_no_split(path, arrays, unused)
    train = _pair(path, arrays, *train_keys)
    test = _pair(path, arrays, *test_keys) if test_keys else None
    if test and test[0].shape[1:] != train[0].shape[1:]:
        raise LayerscopeError(
            f"{path} has training images of shape {train[0].shape[1:]} and test images of shape "
            f"{test[0].shape[1:]}."
        )
    if test and (test[0].dtype != train[0].dtype or _is_text(test[1]) != _is_text(train[1])):
        raise LayerscopeError(f"{path} has training and test arrays of different types.")
    return train, test, unused


def _check_no_split(path: Path, arrays: NpzArrays, unused: list[str]) -> None:
    """Refuse to cut test rows from the training rows if the file seems to have its own."""
    for name in unused:
        if HELD_OUT.search(name) and arrays[name].ndim > 1:
            raise LayerscopeError(
                f"{name} in {path} looks like held-out data. Name it test_images and its labels "
                "test_labels, or leave it out."
            )


def _is_text(labels: np.ndarray) -> bool:
    return labels.dtype.kind == "U"


def _keys(path: Path, arrays: NpzArrays, choices: tuple[tuple[str, str], ...]) -> list[str]:
    """Return the names of the first images and labels among `choices`, as the file spells them."""
    names = {name.lower(): name for name in arrays}
    for images_key, labels_key in choices:
        if images_key not in names:
            continue
        if labels_key not in names:
            raise LayerscopeError(f"{path} has {names[images_key]} but no {labels_key}.")
        return [names[images_key], names[labels_key]]
    return []


def _pair(path: Path, arrays: NpzArrays, images_key: str, labels_key: str) -> Labelled:
    images = _images(arrays[images_key], f"{images_key} in {path}")
    labels = read_labels(arrays[labels_key], f"{labels_key} in {path}")
    if labels.dtype.kind == "f" or labels.ndim > 1:
        raise LayerscopeError(
            f"{labels_key} in {path} should hold one class for each row: whole numbers or "
            "text. Other targets can be probed in Python, or from a feature file."
        )
    if len(images) != len(labels):
        raise LayerscopeError(
            f"{path} has {len(images)} rows in {images_key} but {len(labels)} in {labels_key}."
        )
    return images, labels


def _images(images: np.ndarray, where: str) -> np.ndarray:
    """Return (rows, channels, height, width) as uint8 or float32. Plain vectors stay vectors."""
    if images.dtype.kind not in "biuf" or images.ndim not in (2, 3, 4) or not images.size:
        raise LayerscopeError(f"{where} is {images.dtype} of shape {images.shape}: not images.")
    if images.dtype.kind in "iu" and images.ndim > 2:
        if images.min() < 0 or images.max() > 255:
            raise LayerscopeError(f"{where} has integers outside 0…255. Scale them to floats.")
        images = images.astype(np.uint8, copy=False)
    else:
        images = images.astype(np.float32, copy=False)
        if not (finite := np.isfinite(images).reshape(len(images), -1).all(axis=1)).all():
            raise LayerscopeError(f"{where} has NaN or infinity, first in row {finite.argmin()}.")
    if images.ndim < 4:
        return images if images.ndim == 2 else images[:, None]
    _, first, middle, last = images.shape
    channels_first, channels_last = first in USUAL_CHANNELS, last in USUAL_CHANNELS
    if channels_first == channels_last:
        channels_first, channels_last = middle == last, middle == first
    if channels_first == channels_last:
        raise LayerscopeError(
            f"{where} has shape {images.shape}, and its channels could be first or last. "
            "Give it 1, 3 or 4 channels or square images."
        )
    return images if channels_first else images.transpose(0, 3, 1, 2)
