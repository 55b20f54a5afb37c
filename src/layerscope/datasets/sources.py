"""Opening any data that a user can name: a built-in set, class folders, an `.npz` or a table."""

import math
import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from layerscope.console import progress
from layerscope.datasets.catalogue import BUILT_IN
from layerscope.datasets.columns import IMAGES, Columns, Table
from layerscope.datasets.folders import ClassFiles, find_images
from layerscope.datasets.image_set import ImageSet
from layerscope.datasets.images import survey
from layerscope.datasets.npz import Labelled, read_npz
from layerscope.datasets.official import load_built_in, recognise
from layerscope.datasets.source import Source, Split, relative_files
from layerscope.datasets.splitting import table_source, with_test_rows
from layerscope.datasets.tables import is_table, read_table
from layerscope.errors import LayerscopeError, did_you_mean
from layerscope.files import printable
from layerscope.memory import host_memory
from layerscope.options import READING, Options

COPIES_IN_MEMORY = 3  # that writing or training a set makes


def open_source(
    source: str,
    options: Options = Options(),  # noqa: B008 (It is frozen.)
    *,
    folder: Path | None = None,
    size: int | None = None,
    downloads: Path,
) -> Source:
    """`folder` is where the user already has the files of a built-in set."""
    path = Path(os.path.expanduser(source))  # noqa: PTH111 (Path's own raises on an unknown user)
    if is_table(path) and path.is_file():
        opened = table_source(_name(path), table_at(path, options), options.task, options.seed)
        opened.path = path
    elif named := options.chosen(READING):
        raise LayerscopeError(f"`{min(named)}` is for a table, and {source} is not one.")
    elif source in BUILT_IN:
        opened = Source.of(load_built_in(source, folder, downloads))
    else:
        opened = _images(source, path, options.seed, downloads)
    if size and opened.kind != IMAGES:
        raise LayerscopeError(f"`size` is for images, and {source} holds {opened.kind}.")
    opened.train.size = opened.test.size = size
    return surveyed(opened)


def table_at(path: Path, options: Options) -> Table:
    return Columns(read_table(path), path.name, path.parent, options).table()


def surveyed(source: Source) -> Source:
    """Settle how all of its image files are read."""
    if source.kind == IMAGES and source.train.has_files:
        files = [file for split in source.splits.values() for file in split.inputs[split.rows]]
        source.train.decoding = source.test.decoding = survey(files)
    return source


def _images(source: str, path: Path, seed: int, downloads: Path) -> Source:
    if path.is_file() and path.suffix.lower() in (".json", ".txt", ".xls", ".xlsx"):
        raise LayerscopeError(f"Save {path.name} as a table: CSV, TSV, JSONL or Parquet.")
    if path.is_file():
        train, test, unused = read_npz(path)
        notes = [f"Not used in {path.name}: {', '.join(unused)}."] if unused else []
        return _labelled_source(path, train, test, notes, seed)
    if not path.is_dir():
        raise LayerscopeError(
            f"{source!r} is not a folder, a file or a built-in set. "
            f"{did_you_mean(source, BUILT_IN)}"
        )
    if official := recognise(path):
        return Source.of(load_built_in(official, path, downloads))
    train_files, test_files, notes = find_images(path)
    train, test = _listed(train_files), _listed(test_files) if test_files else None
    return _labelled_source(path, train, test, notes, seed)


def _listed(classes: ClassFiles) -> Labelled:
    pairs = [(path, name) for name in sorted(classes) for path in classes[name]]
    return np.array([path for path, _ in pairs], dtype=object), np.array([n for _, n in pairs])


def _name(path: Path) -> str:
    name = path.stem if path.is_file() else path.resolve().name
    # Published numbers stand beside anything that has a built-in set's name.
    return printable(name + ("-like" if name in BUILT_IN else ""))


def _labelled_source(
    path: Path, train: Labelled, test: Labelled | None, notes: list[str], seed: int
) -> Source:
    classes = np.unique(np.concatenate([train[1], test[1]]) if test else train[1])
    first, *second = (
        Split.whole(images, np.searchsorted(classes, labels))
        for images, labels in filter(None, (train, test))
    )
    held = second[0] if second else replace(first, rows=first.rows[:0])
    names, notes = [printable(str(label)) for label in classes], list(map(printable, notes))
    return with_test_rows(Source(_name(path), names, first, held, notes=notes, path=path), seed)


def fits_in_memory(source: Source) -> bool:
    one = source.train.pixels(source.train.rows[0]).nbytes
    rows = len(source.train.rows) + len(source.test.rows)
    return rows * one <= host_memory().total / COPIES_IN_MEMORY


def as_image_set(source: Source) -> ImageSet:
    """Read every image, or vector, into memory."""
    train, test = source.train, source.test
    shape = train.pixels(train.rows[0]).shape
    return ImageSet(
        source.name,
        source.classes,
        _stacked(train, shape),
        train.labels[train.rows],
        _stacked(test, shape),
        test.labels[test.rows],
        source.flips,
        {} if source.path is None else _origins(source, source.path),
        source.notes,
    )


def _origins(source: Source, folder: Path) -> dict[str, dict[str, list]]:
    """Paths start at the data's folder, so they are the same on a colleague's machine."""
    return {
        name: {
            "rows": split.rows.tolist(),
            "files": [printable(name) for name in relative_files(split, folder)]
            if split.has_files
            else [],
        }
        for name, split in source.splits.items()
    }


def _stacked(split: Split, shape: tuple[int, ...]) -> np.ndarray:
    if split.inputs.shape[1:] == shape:
        return split.inputs if len(split.rows) == len(split.inputs) else split.inputs[split.rows]
    dtype = np.dtype(np.uint8) if split.has_files else split.inputs.dtype
    needed = len(split.rows) * math.prod(shape) * dtype.itemsize
    if needed > host_memory().total / COPIES_IN_MEMORY:
        raise LayerscopeError(
            f"{len(split.rows):,} images of shape {shape} take {needed / 1e9:,.1f} GB, which is "
            "too much for this machine's memory. Set a smaller `size`."
        )
    images = np.empty((len(split.rows), *shape), dtype)
    with progress("Reading images", len(images)) as advance:
        for position, row in enumerate(split.rows):
            pixels = split.pixels(row)
            check_size(split.inputs[row], pixels.shape, shape)
            images[position] = pixels
            advance(1)
    return images


def check_size(file: object, shape: tuple[int, ...], first: tuple[int, ...]) -> None:
    if shape != first:
        raise LayerscopeError(
            f"The images differ in size: {file} is {shape[2]}×{shape[1]} and the first is "
            f"{first[2]}×{first[1]}. Set `size` to scale and crop them all to one square."
        )
