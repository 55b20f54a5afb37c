"""Datasets, loaders and tensors as batches whose rows can be traced back to the user's data."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import (
    BatchSampler,
    ConcatDataset,
    DataLoader,
    IterableDataset,
    RandomSampler,
    Subset,
    TensorDataset,
    WeightedRandomSampler,
)

from layerscope.capture.batches import named_leaves, split_labels
from layerscope.capture.collating import collate
from layerscope.capture.dataflow import tensors_in
from layerscope.datasets.folders import EXTENSIONS
from layerscope.datasets.images import as_picture, read_image
from layerscope.datasets.origins import Origin
from layerscope.errors import LayerscopeError
from layerscope.files import printable
from layerscope.options import Options
from layerscope.splits import sample_note, stratified_split

BATCH_SIZE = 64
READ_BYTES = 40_000_000


@dataclass
class Feed:
    """`rows` are the indices in `dataset` that `batches` yields. A stream has neither."""

    batches: Iterable[Any]
    dataset: Any = None
    rows: np.ndarray | None = None
    available: int = 0  # how many rows there were before sampling
    # Takes places among `rows` and a size, and gives their batches.
    load: Callable[[np.ndarray, int], Iterable[Any]] | None = None
    batch_size: int | None = None  # if the user chose one
    max_rows: int | None = None
    groups: np.ndarray | None = None  # an id for each row that `batches` yields
    # The rest is for data that layerscope has read itself.
    known: Origin | None = None
    classes: np.ndarray | None = None  # in which the batches' labels are places
    label_columns: Sequence[str] = ()
    notes: Callable[[], list[str]] = list  # on the rows that have been read

    def shuffled(self, seed: int) -> tuple[np.ndarray, Iterable[Any]]:
        """Return a random order of the rows, and batches in it whose last is not small."""
        assert self.load
        assert self.rows is not None
        order = np.random.default_rng(seed).permutation(len(self.rows))
        most = self.batch_size or BATCH_SIZE
        size = max(range(most, most // 2, -1), key=lambda size: (len(order) - 1) % size)
        return order, self.load(order, size)

    def named(self, labels: Any) -> Any:
        return labels if self.classes is None else self.classes[labels]

    @property
    def labels(self) -> np.ndarray | None:
        """Those of the whole data set, if it lists one for each row."""
        return _listed(self.dataset, "targets")

    @property
    def files(self) -> np.ndarray | None:
        return _listed(self.dataset, "samples")

    def class_names(self, labels: np.ndarray | None) -> np.ndarray | None:
        """Return the labels as names, if they are positions in their data sets' `classes`."""
        if self.rows is None or labels is None:
            return None
        return _names(self.dataset, self.rows, labels)

    def origin(self, split: str, seed: int) -> Origin:
        if self.known:
            return self.known
        if self.rows is None:
            return Origin(
                notes=[f"The {split} data is a stream: `index` counts rows as they came."]
            )
        files, notes = self.files, sample_note(split, len(self.rows), self.available, seed)
        return Origin(self.rows, files, partial(_picture, self.dataset, files), notes)


def _picture(dataset: Any, files: np.ndarray | None, index: int) -> Image.Image | None:
    if files is not None and Path(files[index]).suffix.lower() in EXTENSIONS:
        return read_image(Path(files[index]))
    inputs = split_labels(dataset[index], has_forward=True)[0]
    if isinstance(inputs, np.ndarray):
        return as_picture(inputs)
    pictures = (as_picture(item.detach().float().cpu().numpy()) for item in tensors_in(inputs))
    return next(filter(None, pictures), None)


class Columns:
    """Tensors, arrays or lists of equal length, in a tuple or a dict, as a dataset."""

    def __init__(self, columns: Any) -> None:
        self._columns = columns
        lengths = _lengths(columns)
        if len(set(lengths)) != 1:
            raise LayerscopeError(f"The inputs and labels differ in length: {lengths}.")
        self._length = lengths[0]
        self.targets = split_labels(columns, has_forward=True)[1]

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, rows: int | list[int]) -> Any:
        """A list of rows gives a batch, much sooner than stacking them one by one."""
        return _taken(self._columns, rows)


def _lengths(columns: Any) -> list[int]:
    if isinstance(columns, Mapping | tuple):
        parts = columns.values() if isinstance(columns, Mapping) else columns
        return [length for part in parts for length in _lengths(part)]
    return [len(columns)]


def _taken(columns: Any, rows: int | list[int]) -> Any:
    if isinstance(columns, Mapping):
        return {key: _taken(column, rows) for key, column in columns.items()}
    if isinstance(columns, tuple):
        return tuple(_taken(column, rows) for column in columns)
    if hasattr(columns, "iloc"):  # pandas, by position
        return np.array(columns.iloc[rows].to_numpy() if np.ndim(rows) else columns.iloc[rows])
    if isinstance(rows, list) and not isinstance(columns, torch.Tensor | np.ndarray):
        return collate([columns[row] for row in rows])
    return columns[rows]


def rows_at_once(row_bytes: int) -> int:
    """How many rows to read at a time. The model may get them in smaller batches."""
    return int(np.clip(READ_BYTES // max(row_bytes, 1), 16, 1024))


def feed(data: Any, chosen: Options) -> Feed:
    """Every row comes once and in the data set's order, even from a loader that shuffles."""
    size, max_rows = chosen.batch_size, chosen.max_rows
    if isinstance(data, str) or not (isinstance(data, Iterable) or hasattr(data, "__getitem__")):
        raise LayerscopeError(
            f"The data should be a Dataset, a DataLoader or (inputs, labels), not {data!r}. "
            "For a folder, use `layerscope probe --data` or torchvision's ImageFolder."
        )
    if isinstance(data, IterableDataset):
        return Feed(_Stream(data, size or BATCH_SIZE, chosen.pool))
    if (
        isinstance(data, Mapping | torch.Tensor | np.ndarray)
        or hasattr(data, "columns")
        or _is_columns(data)
    ):
        data = Columns(tuple(data) if isinstance(data, list) else data)
    options: dict[str, Any] = {"collate_fn": collate}
    # A loader with an `__iter__` of its own may change its batches, so it must make them.
    if isinstance(data, DataLoader) and type(data).__iter__ is DataLoader.__iter__:
        if isinstance(data.dataset, IterableDataset) or not data.batch_size:
            return Feed(data)
        kept = (
            "collate_fn",
            "num_workers",
            "pin_memory",
            "worker_init_fn",
            "multiprocessing_context",
        )
        options, size = {name: getattr(data, name) for name in kept}, data.batch_size
        dataset, rows = data.dataset, _sampled_rows(data.sampler)
    elif hasattr(data, "__getitem__") and hasattr(data, "__len__"):
        if isinstance(data, list | tuple) and data and _is_batch(data[0], chosen.pool):
            return Feed(data)
        dataset, rows = data, np.arange(len(data))
    else:
        return Feed(data)
    available = len(rows)
    labels = _listed(dataset, "targets") if max_rows and chosen.pool != "tokens" else None
    if max_rows and available > max_rows and labels is not None:
        strata = _strata(dataset, rows, labels[rows])
        rows = rows[stratified_split(strata, [max_rows], chosen.seed)[0]]
    is_sliced = type(data) in (Columns, TensorDataset)

    def load(places: np.ndarray, count: int) -> DataLoader:
        order = rows[places].tolist()
        # With its own generator, the loader leaves the random state of a training loop alone.
        if is_sliced:
            batches = BatchSampler(order, count, drop_last=False)
            return DataLoader(dataset, None, sampler=batches, generator=torch.Generator())
        return DataLoader(dataset, count, sampler=order, generator=torch.Generator(), **options)

    at_once = size or BATCH_SIZE
    if is_sliced and not size and len(rows):
        first = (leaf for _, leaf in named_leaves(dataset[[0]]))
        at_once = rows_at_once(sum(getattr(leaf, "nbytes", 0) for leaf in first))
    batches = load(np.arange(len(rows)), at_once)
    return Feed(batches, dataset, rows, available, load, size, max_rows)


@dataclass
class _Stream:
    """An IterableDataset yields samples or whole batches, and its first item shows which."""

    items: Iterable[Any]
    batch_size: int
    pool: Any

    def __iter__(self) -> Iterator[Any]:
        items = iter(self.items)
        for first in items:
            if _is_batch(first, self.pool, if_unlabelled=False):
                yield from chain([first], items)
                return
            yield collate([first, *islice(items, self.batch_size - 1)])


def _strata(dataset: Any, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Joined data sets may number their classes differently, so their names count."""
    is_joined = isinstance(_behind_subsets(dataset, rows)[0], ConcatDataset)
    names = _names(dataset, rows, labels) if is_joined else None
    return labels if names is None else names


def _sampled_rows(sampler: Any) -> np.ndarray:
    """Return the rows that a sampler draws from, if possible without moving its generator."""
    if isinstance(sampler, WeightedRandomSampler):
        return np.flatnonzero(sampler.weights.cpu().numpy())
    if isinstance(sampler, RandomSampler) and len(sampler) >= len(sampler.data_source):
        return np.arange(len(sampler.data_source))
    return np.unique(np.fromiter(getattr(sampler, "indices", sampler), np.int64))


def _is_columns(data: Any) -> bool:
    """(inputs, labels), as opposed to a sequence of samples or of batches."""
    if isinstance(data, list) and len(data) == 2:  # how a DataLoader yields a batch
        return getattr(data[0], "ndim", 0) > 1 and getattr(data[1], "ndim", 0) == 1
    return isinstance(data, tuple) and len(data) > 0 and not isinstance(data[-1], tuple | Mapping)


def _is_batch(item: Any, pool: Any, if_unlabelled: bool = True) -> bool:
    """A batch has as many labels as inputs. A sample has one, one vector, or one for each token."""
    inputs, labels = split_labels(item, has_forward=True)
    if labels is None:
        return if_unlabelled
    leaves = [leaf for _, leaf in named_leaves(inputs)]
    shapes = [leaf.shape for leaf in leaves if getattr(leaf, "ndim", 0)]
    if not np.ndim(labels) or any(np.isscalar(leaf) for leaf in leaves[:1]):
        return False
    if pool == "tokens" and np.ndim(labels) == 1:
        return any(len(shape) > 1 for shape in shapes)
    return np.ndim(labels) > 1 or not shapes or any(len(labels) in shape[:2] for shape in shapes)


def _listed(dataset: Any, attribute: str) -> np.ndarray | None:
    """Return a list with an entry for each row, as torchvision's data sets keep them."""
    if isinstance(dataset, Subset):
        whole = _listed(dataset.dataset, attribute)
        return None if whole is None else whole[np.asarray(dataset.indices, np.int64)]
    values = getattr(dataset, attribute, None)
    if values is None and isinstance(dataset, ConcatDataset):
        parts = [_listed(part, attribute) for part in dataset.datasets]
        known = [part for part in parts if part is not None]
        return np.concatenate(known) if len(known) == len(parts) else None
    if attribute == "targets" and isinstance(dataset, TensorDataset):
        values = dataset.tensors[-1]
    if values is None or not hasattr(values, "__len__") or len(values) != len(dataset):
        return None
    if attribute == "samples":
        paths = [sample[0] if isinstance(sample, tuple) else None for sample in values]
        are_paths = all(isinstance(path, str | os.PathLike) for path in paths)
        return np.array([str(path) for path in paths], dtype=object) if are_paths else None
    labels = np.array(values.tolist() if hasattr(values, "tolist") else values)
    return labels.reshape(-1) if labels.size == len(labels) else None


def _behind_subsets(dataset: Any, rows: np.ndarray) -> tuple[Any, np.ndarray]:
    while isinstance(dataset, Subset):
        dataset, rows = dataset.dataset, np.asarray(dataset.indices)[rows]
    return dataset, rows


def _names(dataset: Any, rows: np.ndarray, labels: np.ndarray) -> np.ndarray | None:
    dataset, rows = _behind_subsets(dataset, rows)
    if isinstance(dataset, ConcatDataset) and len(rows) == len(labels):
        names = _joined_names(dataset, rows % len(dataset), labels)
        if names is not None:
            return names
    return _own_names(dataset, labels)


def _joined_names(joined: ConcatDataset, rows: np.ndarray, labels: np.ndarray) -> np.ndarray | None:
    starts = np.array([0, *joined.cumulative_sizes])
    parts = starts.searchsorted(rows, side="right") - 1
    names = np.full(len(rows), None)
    for part in np.unique(parts):
        own = parts == part
        names[own] = _names(joined.datasets[part], rows[own] - starts[part], labels[own])
    if None not in names:
        return names.astype(str)
    pairs = {(name, label) for name, label in zip(names, labels, strict=True) if name is not None}
    if any(len(set(side)) < len(pairs) for side in zip(*pairs, strict=True)):
        raise LayerscopeError(
            "The parts of a ConcatDataset number their classes differently, and one part has no "
            "names to match them by. Give each part `classes` and no `target_transform`."
        )
    return None


def _own_names(dataset: Any, labels: np.ndarray) -> np.ndarray | None:
    names = getattr(dataset, "classes", None)
    if not isinstance(names, list | tuple) or getattr(dataset, "target_transform", None):
        return None
    are_names = all(isinstance(name, str) for name in names) and len(set(names)) == len(names)
    if (
        not are_names
        or labels.dtype.kind != "i"
        or labels.ndim > 1
        or labels.min() < 0
        or labels.max() >= len(names)
    ):
        return None
    return np.array([printable(name) for name in names])[labels]
