"""Datasets, loaders and tensors as batches whose rows can be traced back to the user's data."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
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
    default_collate,
)

from layerscope.capture.batches import split_labels
from layerscope.capture.dataflow import tensors_in
from layerscope.datasets.folders import EXTENSIONS
from layerscope.datasets.images import as_picture, read_image
from layerscope.datasets.origins import Origin
from layerscope.errors import LayerscopeError
from layerscope.files import printable
from layerscope.options import Options
from layerscope.splits import sample_note, stratified_split

BATCH_SIZE = 64


@dataclass
class Feed:
    """`rows` are the indices in `dataset` that `batches` yields. A stream has neither."""

    batches: Iterable[Any]
    dataset: Any = None
    rows: np.ndarray | None = None
    available: int = 0  # how many rows there were before sampling
    known: Origin | None = None  # for data that layerscope has read itself

    @property
    def labels(self) -> np.ndarray | None:
        """Those of the whole data set, if it lists one for each row."""
        return _listed(self.dataset, "targets")

    def class_names(self, labels: np.ndarray) -> np.ndarray | None:
        """Return the labels as names, if they are positions in their data sets' `classes`."""
        return None if self.rows is None else _names(self.dataset, self.rows, labels)

    def origin(self, split: str, seed: int) -> Origin:
        if self.known:
            return self.known
        if self.rows is None:
            return Origin(
                notes=[f"The {split} data is a stream: `index` counts rows as they came."]
            )
        files, notes = (
            _listed(self.dataset, "samples"),
            sample_note(split, len(self.rows), self.available, seed),
        )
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


def feed(data: Any, chosen: Options) -> Feed:
    """Every row comes once and in the data set's order, even from a loader that shuffles."""
    batch_size, max_rows, seed = chosen.batch_size or BATCH_SIZE, chosen.max_rows, chosen.seed
    if isinstance(data, str) or not (isinstance(data, Iterable) or hasattr(data, "__getitem__")):
        raise LayerscopeError(
            f"The data should be a Dataset, a DataLoader or (inputs, labels), not {data!r}. "
            "For a folder, use `layerscope probe --data` or torchvision's ImageFolder."
        )
    if isinstance(data, IterableDataset):
        return Feed(DataLoader(data, batch_size, collate_fn=collate))
    if (
        isinstance(data, Mapping | torch.Tensor | np.ndarray)
        or hasattr(data, "columns")
        or _is_columns(data)
    ):
        data = Columns(tuple(data) if isinstance(data, list) else data)
    options: dict[str, Any] = {"batch_size": batch_size, "collate_fn": collate}
    if type(data) is DataLoader and data.batch_size:
        if isinstance(data.dataset, IterableDataset):
            return Feed(data)
        kept = ("batch_size", "collate_fn", "num_workers", "pin_memory", "worker_init_fn")
        options = {name: getattr(data, name) for name in (*kept, "multiprocessing_context")}
        dataset, rows = data.dataset, _sampled_rows(data.sampler)
    elif hasattr(data, "__getitem__") and hasattr(data, "__len__") and not _holds_batches(data):
        dataset, rows = data, np.arange(len(data))
    else:
        return Feed(data)
    available = len(rows)
    if max_rows and available > max_rows and (labels := _listed(dataset, "targets")) is not None:
        rows = rows[stratified_split(_strata(dataset, rows, labels[rows]), [max_rows], seed)[0]]
    # With its own generator, the loader leaves the random state of a training loop alone.
    options |= {"sampler": rows.tolist(), "generator": torch.Generator()}
    if type(data) in (Columns, TensorDataset):
        batches = BatchSampler(options["sampler"], batch_size, drop_last=False)
        options |= {"sampler": batches, "batch_size": None, "collate_fn": None}
    return Feed(DataLoader(dataset, **options), dataset, rows, available)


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


def _holds_batches(data: Any) -> bool:
    """A list holds samples if each has one label, and otherwise batches."""
    if not isinstance(data, list | tuple) or not data:
        return False
    labels = split_labels(data[0], has_forward=True)[1]
    return labels is None or np.ndim(labels) > 0


def collate(samples: list[Any]) -> Any:
    """Like torch's, but a list of numbers, such as token ids, is a tensor."""
    try:
        return default_collate([_with_tensors(sample) for sample in samples])
    except (RuntimeError, TypeError) as error:
        raise LayerscopeError(
            f"The samples do not stack into a batch ({error}). Give the data set a transform "
            "to tensors of one size, or pass a DataLoader with a `collate_fn`."
        ) from error


def _with_tensors(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _with_tensors(item) for key, item in value.items()}
    if isinstance(value, list) and value and all(isinstance(n, int | float) for n in value):
        return torch.tensor(value)
    if isinstance(value, list | tuple):
        return tuple(map(_with_tensors, value))
    # torch warns about read-only arrays, such as rows of a memory map.
    return value.copy() if isinstance(value, np.ndarray) else value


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
