"""The `.npz` feature file: `train/<layer>`, `test/<layer>`, `train_labels` and `test_labels`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from layerscope.files import FORMAT_VERSION, atomic, check_format


class Features(NamedTuple):
    """In the order of `probe_arrays`' arguments. Layers are in depth order."""

    train: Mapping[str, Any]
    train_labels: np.ndarray
    test: Mapping[str, Any]
    test_labels: np.ndarray


def write_features(path: Path, features: Features) -> None:
    arrays: dict[str, Any] = {
        "format": FORMAT_VERSION,
        "train_labels": features.train_labels,
        "test_labels": features.test_labels,
        **{f"train/{layer}": rows for layer, rows in features.train.items()},
        **{f"test/{layer}": rows for layer, rows in features.test.items()},
    }
    with atomic(path) as partial, partial.open("wb") as file:
        np.savez(file, **arrays)


def read_features(path: Path) -> Features:
    with np.load(path, allow_pickle=False) as file:
        check_format(int(file.get("format", FORMAT_VERSION)), path)
        train, test = (
            {key.removeprefix(prefix): file[key] for key in file if key.startswith(prefix)}
            for prefix in ("train/", "test/")
        )
        return Features(train, file["train_labels"], test, file["test_labels"])
