"""The `.npz` feature file: `train/<layer>`, `test/<layer>`, `train_labels` and `test_labels`."""

import math
import os
import struct
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from types import MappingProxyType
from typing import IO, Any, NamedTuple

import numpy as np

from layerscope.errors import LayerscopeError
from layerscope.files import FORMAT_VERSION, atomic, check_format

LAYOUT = "A feature file holds train/<layer>, test/<layer>, train_labels and test_labels."
# A token's facts are its word, the row that it comes from, and its place in that row.
FACTS = [
    f"{split}_{fact}"
    for split in ("train", "test")
    for fact in ("groups", "words", "sequences", "places")
]
TEXTS = ("notes", "label_columns")
# Smaller arrays are simply read.
MAPPED_BYTES = 2**24
ALIGNMENT = 64


class _Arrays(NamedTuple):
    train: Mapping[str, Any]
    train_labels: Any = None
    test: Any = None
    test_labels: Any = None


class Features(_Arrays):
    """In the order of `probe_arrays`' arguments. Layers are in depth order."""

    # Whichever of `FACTS` are known for each row, keyed like "train_groups".
    facts: Mapping[str, np.ndarray] = MappingProxyType({})
    notes: Sequence[str] = ()  # on how they were captured
    label_columns: Sequence[str] = ()

    def by_split(self, fact: str) -> dict[str, np.ndarray]:
        names = {split: f"{split}_{fact}" for split in ("train", "test")}
        return {split: self.facts[name] for split, name in names.items() if name in self.facts}

    @property
    def groups(self) -> Any:
        """The `groups` option for `probe_arrays`, if the rows have any."""
        groups = list(self.by_split("groups").values())
        return groups[0] if len(groups) == 1 else groups or None


class NpzArrays(Mapping[str, np.ndarray]):
    """The arrays of an `.npz` whose names start with `prefix`, each read when it is asked for.

    The zip's directory is parsed once, and the file is open only during a read.
    """

    def __init__(self, path: Path, prefix: str = "") -> None:
        self._path = path
        self._absolute = path.absolute()
        self._stamp: tuple[int, ...] | None = None
        self._directory: dict[str, zipfile.ZipInfo] = {}
        self._checked: set[str] = set()
        with self._opened():
            self._members = {
                member.removeprefix(prefix).removesuffix(".npy"): member
                for member in self._directory
                if member.startswith(prefix) and member.endswith(".npy")
            }

    @contextmanager
    def _opened(self) -> Iterator[IO[bytes]]:
        if not self._absolute.is_file():
            raise LayerscopeError(f"There is no file {self._path}.")
        try:
            with self._absolute.open("rb") as file:
                self._update_directory(file)
                yield file
        except (zipfile.BadZipFile, zlib.error, EOFError, struct.error) as error:
            raise LayerscopeError(f"{self._path} is damaged or not an .npz: {error}.") from error

    def _update_directory(self, file: IO[bytes]) -> None:
        """A file that was touched or copied back still serves, if it holds the same arrays."""
        status = os.fstat(file.fileno())
        stamp = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        if stamp == self._stamp:
            return
        with zipfile.ZipFile(file) as archive:
            directory = {info.filename: info for info in archive.infolist()}
        old, new = ({k: v.CRC for k, v in each.items()} for each in (self._directory, directory))
        if self._stamp and old != new:
            raise LayerscopeError(f"{self._path} has changed since it was opened. Load it again.")
        self._directory, self._stamp, self._checked = directory, stamp, set()

    @contextmanager
    def _member(self, member: str) -> Iterator[zipfile.ZipExtFile]:
        with self._opened() as file:
            info = self._directory[member]
            _seek_content(file, info)
            with zipfile.ZipExtFile(file, "r", info) as content:
                yield content
                # The checksum is tested at the end. It catches a change that the stamp missed.
                while content.read(2**20):
                    pass

    def mapped(self, name: str) -> np.ndarray:
        """Return a large, uncompressed array as a read-only view of the file, and read any other.

        Its checksum is tested the first time, in a pass that keeps nothing.
        """
        member = self._members[name]
        with self._opened() as file:
            info = self._directory[member]
            if info.compress_type == zipfile.ZIP_STORED and info.file_size >= MAPPED_BYTES:
                if member not in self._checked:
                    with self._member(member):
                        pass
                    self._checked.add(member)
                # What cannot be mapped is read, which names any fault.
                with suppress(ValueError, OSError):
                    return _view(file, info)
        return self[name]

    def __getitem__(self, name: str) -> np.ndarray:
        member = self._members[name]
        with self._member(member) as file:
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


def mapped(layers: Mapping[str, Any], name: str) -> Any:
    """Return `layers[name]`, which stays on disk if it can."""
    return layers.mapped(name) if isinstance(layers, NpzArrays) else layers[name]


def _seek_content(file: IO[bytes], info: zipfile.ZipInfo) -> int:
    # A member's header of 30 bytes ends with the lengths of two fields that follow it.
    file.seek(info.header_offset + 26)
    return file.seek(sum(struct.unpack("<HH", file.read(4))), os.SEEK_CUR)


def _view(file: IO[bytes], info: zipfile.ZipInfo) -> np.ndarray:
    end = _seek_content(file, info) + info.file_size
    if np.lib.format.read_magic(file) != (1, 0):
        raise ValueError("Arrays of plain numbers have the first version's header.")
    shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(file)
    if dtype.hasobject or file.tell() + math.prod(shape) * dtype.itemsize != end:
        raise ValueError("The member does not hold what its header describes.")
    return np.asarray(np.memmap(file, dtype, "r", file.tell(), shape, "F" if is_fortran else "C"))


def _padding(header_end: int) -> bytes:
    """Return the extra field, as Android's zipalign writes it, that aligns what follows."""
    spare = -(header_end + 6) % ALIGNMENT
    return struct.pack("<HHH", 0xD935, 2 + spare, ALIGNMENT) + bytes(spare)


def write_features(path: Path, features: Features) -> None:
    """Equal content gives equal bytes, whatever the time, the system or the memory order."""
    with atomic(path) as partial, zipfile.ZipFile(partial, "w") as archive:

        def add(name: str, array: Any) -> None:
            member = zipfile.ZipInfo(f"{name}.npy")
            member.create_system = 3
            # Aligned rows can be used where they lie. The header has 30 bytes, and 20 for zip64.
            member.extra = _padding(archive.start_dir + 50 + len(member.filename.encode()))
            with archive.open(member, "w", force_zip64=True) as file:
                np.lib.format.write_array(file, np.asarray(array, order="C"), allow_pickle=False)

        add("format", FORMAT_VERSION)
        # Through a list, which settles the width of integers and of text.
        listed = {"train_labels": features.train_labels, "test_labels": features.test_labels}
        listed |= {**features.facts, **{name: getattr(features, name) or None for name in TEXTS}}
        for name, values in listed.items():
            if values is not None:
                add(name, np.asarray(values).tolist())
        for split, layers in (("train", features.train), ("test", features.test or {})):
            for layer, rows in layers.items():
                add(f"{split}/{layer}", rows)


def read_features(path: Path) -> Features:
    """Read the labels now, and each layer only when it is used."""
    arrays = NpzArrays(path)
    check_format(int(arrays.get("format", FORMAT_VERSION)), path)
    train, test = NpzArrays(path, "train/"), NpzArrays(path, "test/")
    has_test = bool(test) or "test_labels" in arrays
    missing = [f"test/{layer}" for layer in train if has_test and layer not in test]
    missing += [f"train/{layer}" for layer in test if layer not in train]
    labels = [f"{split}_labels" for split in ("train", "test")[: 1 + has_test]]
    # Labels may be left out, but not by a slip in their names.
    others = {name for name in arrays if "/" not in name} - {"format", *FACTS, *TEXTS}
    missing += [name for name in labels if others and name not in arrays]
    if missing or not train:
        raise LayerscopeError(f"{path} has no {', '.join(missing[:5]) or 'layers'}. {LAYOUT}")
    features = Features(train, arrays.get("train_labels"), test or None, arrays.get("test_labels"))
    features.facts = {name: arrays[name] for name in FACTS if name in arrays}
    for name in arrays.keys() & TEXTS:
        setattr(features, name, [str(text) for text in np.ravel(arrays[name])])
    return features
