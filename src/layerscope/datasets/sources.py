"""Any data that a user can name: a built-in set, class folders of images, or an `.npz`."""

import math
import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import psutil
from PIL import Image, ImageOps

from layerscope.console import progress, say
from layerscope.datasets.catalogue import BUILT_IN
from layerscope.datasets.folders import ClassFiles, find_images
from layerscope.datasets.image_set import ImageSet
from layerscope.datasets.images import Decoding, as_picture, read_image, survey
from layerscope.datasets.npz import Labelled, read_npz
from layerscope.datasets.official import load_built_in, recognise
from layerscope.datasets.origins import Origin
from layerscope.errors import LayerscopeError, did_you_mean
from layerscope.files import printable
from layerscope.splits import held_out, sample_note, sample_rows

COPIES_IN_MEMORY = 3  # that writing or training a set makes


@dataclass
class Split:
    """`rows` says which of `images` and `labels` belong to it, so they keep the user's indices."""

    images: np.ndarray  # pixels, or paths of files that are not read yet
    labels: np.ndarray
    rows: np.ndarray
    decoding: Decoding = field(default_factory=Decoding)
    # For images that were read earlier: the user's index of each, and their files by that index.
    read_from: tuple[np.ndarray, np.ndarray | None] | None = None
    notes: list[str] = field(default_factory=list)

    def origin(self, size: int | None = None) -> Origin:
        everything = np.arange(len(self.labels)), self.images if self.has_files else None
        indices, files = self.read_from or everything

        def picture(index: int) -> Image.Image | None:
            return as_picture(self.pixels(int(indices.searchsorted(index)), size))

        return Origin(indices[self.rows], files, picture, self.notes)

    @property
    def has_files(self) -> bool:
        return self.images.dtype == object

    def pixels(self, row: int, size: int | None = None) -> np.ndarray:
        """Return (channels, height, width), scaled and centre-cropped to `size` if it is given."""
        if self.has_files:
            image = read_image(self.images[row], *self.decoding)
            pixels = _fitted(image, size) if size else np.asarray(image)
            return np.atleast_3d(pixels).transpose(2, 0, 1)
        pixels = self.images[row]
        if not size or pixels.ndim == 1 or pixels.shape[1:] == (size, size):
            return pixels
        return np.stack([_fitted(Image.fromarray(channel), size) for channel in pixels])


def _fitted(image: Image.Image, size: int) -> np.ndarray:
    return np.asarray(ImageOps.fit(image, (size, size), Image.Resampling.BILINEAR))


@dataclass
class Source:
    """Like an ImageSet, but its images may differ in size and stay in their files."""

    name: str
    classes: list[str]
    train: Split
    test: Split
    flips: bool = False
    notes: list[str] = field(default_factory=list)
    path: Path | None = None  # of a user's own data

    @classmethod
    def of(cls, images: ImageSet) -> Self:
        train = _whole(images.train_images, images.train_labels)
        test = _whole(images.test_images, images.test_labels)
        train.read_from, test.read_from = images.origin("train"), images.origin("test")
        return cls(images.name, images.classes, train, test, images.flips)

    @property
    def splits(self) -> dict[str, Split]:
        return {"train": self.train, "test": self.test}

    def sampled(self, max_rows: int | None, seed: int) -> Self:
        splits: dict[str, Any] = {}
        for name, split in self.splits.items():
            rows = split.rows[sample_rows(split.labels[split.rows], max_rows, seed)]
            notes = sample_note(name, len(rows), len(split.rows), seed)
            splits[name] = replace(split, rows=rows, notes=notes)
        return replace(self, **splits)


def _whole(images: np.ndarray, labels: np.ndarray) -> Split:
    return Split(images, labels, np.arange(len(labels)))


def open_source(
    source: str, *, folder: Path | None = None, seed: int = 0, downloads: Path
) -> Source:
    """`folder` is where the user already has the files of a built-in set."""
    if source in BUILT_IN:
        return Source.of(load_built_in(source, folder, downloads))
    path = Path(os.path.expanduser(source))  # noqa: PTH111 (Path's own raises on an unknown user)
    if path.is_file():
        train, test, unused = read_npz(path)
        notes = [f"Not used in {path.name}: {', '.join(unused)}."] if unused else []
        return _labelled_source(path, train, test, notes, seed)
    if not path.is_dir():
        raise LayerscopeError(
            f"{source!r} is not a folder, an .npz file or a built-in set. "
            f"{did_you_mean(source, BUILT_IN)}"
        )
    if official := recognise(path):
        return Source.of(load_built_in(official, path, downloads))
    train_files, test_files, notes = find_images(path)
    train, test = _listed(train_files), _listed(test_files) if test_files else None
    opened = _labelled_source(path, train, test, notes, seed)
    opened.train.decoding = opened.test.decoding = survey([*train[0], *(test[0] if test else [])])
    return opened


def _listed(classes: ClassFiles) -> Labelled:
    pairs = [(path, name) for name in sorted(classes) for path in classes[name]]
    return np.array([path for path, _ in pairs], dtype=object), np.array([n for _, n in pairs])


def _labelled_source(
    path: Path, train: Labelled, test: Labelled | None, notes: list[str], seed: int
) -> Source:
    classes = np.unique(np.concatenate([train[1], test[1]]) if test else train[1])
    if len(known := np.unique(train[1])) < 2:
        raise LayerscopeError(f"{path} has a single class, {str(known[0])!r}. Two are needed.")
    parts = [
        _whole(images, np.searchsorted(classes, labels))
        for images, labels in (train, test or train)
    ]
    if test and len(unknown := np.setdiff1d(test[1], known)):
        case = f"{str(unknown[0])!r} is a test class of {path.resolve().name} and no training class"
        if len(unknown) == len(np.unique(test[1])):
            raise LayerscopeError(
                f"{case}, like all the others. {did_you_mean(str(unknown[0]), map(str, known))}"
            )
        notes.append(f"{case} ({len(unknown):,} in all). Such rows count as errors.")
    if test is None:
        if len(classes) == len(train[1]):
            raise LayerscopeError(f"{path} has one row for each class, so none is left to test on.")
        parts[0].rows, parts[1].rows, note = held_out(parts[0].labels, None, seed)
        notes.append(note)
    name = path.stem if path.is_file() else path.resolve().name
    # Published numbers stand beside anything that has a built-in set's name.
    name += "-like" if name in BUILT_IN else ""
    names, notes = [printable(str(label)) for label in classes], list(map(printable, notes))
    return Source(printable(name), names, parts[0], parts[1], notes=notes, path=path)


def load_image_set(
    source: str, *, folder: Path | None = None, size: int | None = None, downloads: Path
) -> ImageSet:
    """Read every image into memory. `size` scales and crops them all to that square."""
    opened = open_source(source, folder=folder, downloads=downloads)
    for note in opened.notes:
        say(note)
    train, test = opened.train, opened.test
    shape = train.pixels(train.rows[0], size).shape
    if len(shape) != 3:
        raise LayerscopeError(f"{source} holds vectors of {shape[0]} numbers, not images.")
    return ImageSet(
        opened.name,
        opened.classes,
        _stacked(train, size, shape),
        train.labels[train.rows],
        _stacked(test, size, shape),
        test.labels[test.rows],
        opened.flips,
        {} if opened.path is None else _origins(opened, opened.path),
        opened.notes,
    )


def _origins(source: Source, folder: Path) -> dict[str, dict[str, list]]:
    """Paths start at the data's folder, so they are the same on a colleague's machine."""
    return {
        name: {
            "rows": split.rows.tolist(),
            "files": [printable(file.relative_to(folder).as_posix()) for file in split.images]
            if split.has_files
            else [],
        }
        for name, split in source.splits.items()
    }


def _stacked(split: Split, size: int | None, shape: tuple[int, ...]) -> np.ndarray:
    if split.images.shape[1:] == shape:
        return split.images if len(split.rows) == len(split.images) else split.images[split.rows]
    dtype = np.dtype(np.uint8) if split.has_files else split.images.dtype
    needed = len(split.rows) * math.prod(shape) * dtype.itemsize
    if needed > psutil.virtual_memory().total / COPIES_IN_MEMORY:
        raise LayerscopeError(
            f"{len(split.rows):,} images of shape {shape} take {needed / 1e9:,.1f} GB, which is "
            "too much for this machine's memory. Set a smaller `size`."
        )
    images = np.empty((len(split.rows), *shape), dtype)
    with progress("Reading images", len(images)) as advance:
        for position, row in enumerate(split.rows):
            pixels = split.pixels(row, size)
            check_size(split.images[row], pixels.shape, shape)
            images[position] = pixels
            advance(1)
    return images


def check_size(file: Path, shape: tuple[int, ...], first: tuple[int, ...]) -> None:
    if shape != first:
        raise LayerscopeError(
            f"The images differ in size: {file} is {shape[2]}×{shape[1]} and the first is "
            f"{first[2]}×{first[1]}. Set `size` to scale and crop them all to one square."
        )
