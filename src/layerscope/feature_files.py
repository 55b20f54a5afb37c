"""The `.npz` feature file: `train/<layer>`, `test/<layer>`, `train_labels` and `test_labels`."""

import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from layerscope.errors import LayerscopeError
from layerscope.files import FORMAT_VERSION, atomic, check_format

LAYOUT = "A feature file holds train/<layer>, test/<layer>, train_labels and test_labels."


class Features(NamedTuple):
    """In the order of `probe_arrays`' arguments. Layers are in depth order."""

    train: Mapping[str, Any]
    train_labels: np.ndarray
    test: Mapping[str, Any]
    test_labels: np.ndarray


class NpzArrays(Mapping[str, np.ndarray]):
    """The arrays of an `.npz` whose names start with `prefix`, each read when it is asked for."""

    def __init__(self, path: Path, prefix: str = "") -> None:
        self._path = path
        self._absolute = path.absolute()
        with self._opened() as archive:
            self._members = {
                member.removeprefix(prefix).removesuffix(".npy"): member
                for member in archive.namelist()
                if member.startswith(prefix) and member.endswith(".npy")
            }

    @contextmanager
    def _opened(self) -> Iterator[zipfile.ZipFile]:
        if not self._absolute.is_file():
            raise LayerscopeError(f"There is no file {self._path}.")
        try:
            with zipfile.ZipFile(self._absolute) as archive:
                yield archive
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise LayerscopeError(f"{self._path} is damaged or not an .npz: {error}.") from error

    def __getitem__(self, name: str) -> np.ndarray:
        member = self._members[name]
        with self._opened() as archive, archive.open(member) as file:
            try:
                return np.lib.format.read_array(file, allow_pickle=False)
            except ValueError as error:
                problem = (
                    "holds Python objects, and pickles are never loaded. Save numbers or text, "
                    "as with array.astype(str)"
                    if "pickle" in str(error)
                    else f"is damaged: {error}"
                )
                raise LayerscopeError(
                    f"{member.removesuffix('.npy')!r} in {self._path} {problem}."
                ) from error

    def __contains__(self, name: object) -> bool:
        return name in self._members

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)


def write_features(path: Path, features: Features) -> None:
    """Equal content gives equal bytes, whatever the time, the system or the memory order."""
    with atomic(path) as partial, zipfile.ZipFile(partial, "w") as archive:

        def add(name: str, array: Any) -> None:
            member = zipfile.ZipInfo(f"{name}.npy")
            member.create_system = 3
            with archive.open(member, "w", force_zip64=True) as file:
                np.lib.format.write_array(file, np.asarray(array, order="C"), allow_pickle=False)

        add("format", FORMAT_VERSION)
        # Through a list, which settles the width of integers and of text.
        add("train_labels", np.asarray(features.train_labels).tolist())
        add("test_labels", np.asarray(features.test_labels).tolist())
        for split, layers in (("train", features.train), ("test", features.test)):
            for layer, rows in layers.items():
                add(f"{split}/{layer}", rows)


def read_features(path: Path) -> Features:
    """Read the labels now, and each layer only when it is used."""
    arrays = NpzArrays(path)
    check_format(int(arrays.get("format", FORMAT_VERSION)), path)
    train, test = NpzArrays(path, "train/"), NpzArrays(path, "test/")
    missing = [name for name in ("train_labels", "test_labels") if name not in arrays]
    missing += [f"test/{layer}" for layer in train if layer not in test]
    missing += [f"train/{layer}" for layer in test if layer not in train]
    if missing or not train:
        raise LayerscopeError(f"{path} has no {', '.join(missing[:5]) or 'layers'}. {LAYOUT}")
    return Features(train, arrays["train_labels"], test, arrays["test_labels"])
