"""Texts, pictures and recordings that come from Python, and still need their preprocessing."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch.utils.data import DataLoader, IterableDataset, Subset

from layerscope.capture.batches import LABEL_KEYS
from layerscope.capture.feeds import feed
from layerscope.datasets.columns import Columns, Table, input_names, objects, plain_name
from layerscope.datasets.source import Source
from layerscope.datasets.sources import surveyed, table_at
from layerscope.datasets.splitting import NO_LABEL, table_source
from layerscope.datasets.tables import is_table, numbered
from layerscope.errors import LayerscopeError
from layerscope.options import READING, Options
from layerscope.probes.selection import groups_by_split

# Data with one of these has been through a processor already.
PROCESSED = {"input_ids", "input_features", "input_values", "inputs_embeds", "pixel_values"}


def as_table(data: Any, options: Options) -> Table | None:
    """Return None for data that a model can take as it is."""
    if isinstance(data, str | os.PathLike) and is_table(Path(data)):
        return table_at(Path(data).expanduser(), options)
    if isinstance(data, Mapping) and "train" in data:
        raise LayerscopeError("The data is a dict of splits. Pass data['train'] and data['test'].")
    if (frame := _frame(data, options)) is not None:
        return Columns(numbered(frame), "the data", Path(), options).table()
    if named := options.chosen(READING):
        raise LayerscopeError(f"`{min(named)}` is for a table of texts, images or recordings.")
    return None


def _frame(data: Any, options: Options) -> pd.DataFrame | None:
    if isinstance(data, DataLoader | IterableDataset | str) or not hasattr(data, "__len__"):
        return None
    if hasattr(data, "column_names") and hasattr(data, "features"):
        name = data.format["type"] != "custom" and _has_raw(data.column_names, options)
        return _with_class_names(data) if name and not PROCESSED & {*data.column_names} else None
    if isinstance(data, pd.DataFrame | Mapping):
        name = _has_raw(list(data), options)
        if not name or not _is_raw(next(iter(data[name]), None)):
            return None
        if _is_ready({key: next(iter(data[key]), None) for key in data}, options):
            return None
        return pd.DataFrame({key: _cells(data[key]) for key in data})
    if not len(data) or not hasattr(data, "__getitem__") or hasattr(data, "tensors"):
        return None
    if isinstance(data, tuple) and len(data) == 2 and not isinstance(data[0], str | Mapping):
        inputs = next(iter(data[0]), None) if hasattr(data[0], "__len__") else None
        if _is_raw(inputs) and not isinstance(data[0], pd.DataFrame):
            return _paired(*data)
    first = data.iloc[0] if isinstance(data, pd.Series) else data[0]
    if isinstance(first, tuple) and len(first) == 2 and _is_raw(first[0]) and not np.ndim(first[1]):
        return _samples(data)
    if isinstance(first, Mapping) and (name := _has_raw(list(first), options)):
        is_raw = isinstance(first[name], str) and not _is_ready(first, options)
        return pd.DataFrame([data[row] for row in range(len(data))]) if is_raw else None
    return pd.DataFrame({"text": _cells(data)}) if _is_raw(first) and not np.ndim(first) else None


def _is_ready(row: Mapping[Any, Any], options: Options) -> bool:
    """Beside a tensor for the model, a path or a text only says where that came from."""
    has_tensor = any(
        (torch.is_tensor(cell) and cell.ndim)
        or (isinstance(cell, np.ndarray) and cell.dtype.kind in "fu" and cell.ndim)
        for name, cell in row.items()
        if plain_name(name) not in LABEL_KEYS and name != options.label_column
    )
    return bool(PROCESSED & {*row}) or (has_tensor and not options.input_column)


def _samples(dataset: Any) -> pd.DataFrame:
    """An ImageFolder that changes nothing in its images gives their paths, which take no room."""
    fed, whole = feed(dataset, Options()), dataset
    while isinstance(whole, Subset):
        whole = whole.dataset
    is_plain = all(getattr(whole, name, 1) is None for name in ("transform", "target_transform"))
    inputs, labels = fed.files, fed.labels
    if not is_plain or inputs is None or labels is None:
        samples = [dataset[row] for row in range(len(dataset))]
        inputs, labels = map(objects, zip(*samples, strict=True))
    names = fed.class_names(np.array(labels.tolist()))
    frame = _paired(inputs, labels if names is None else names)
    return frame.rename(columns={"text": "path"}) if is_plain else frame


def _has_raw(names: list[Any], options: Options) -> Any:
    """Return the name of the column that would be the input."""
    wanted = (
        [plain_name(options.input_column)] if options.input_column else input_names(options.pool)
    )
    found = (name for each in wanted for name in names if plain_name(name) == each)
    return next(found, options.input_column and names[0])


def _is_raw(cell: Any) -> bool:
    if isinstance(cell, list | np.ndarray) and np.ndim(cell[:1]) == 1 and len(cell):
        return isinstance(cell[0], str)
    is_file = isinstance(cell, dict) and bool(cell.keys() & {"bytes", "path", "sampling_rate"})
    return is_file or isinstance(cell, str | os.PathLike) or hasattr(cell, "getbands")


def _cells(column: Any) -> np.ndarray:
    values = column.to_numpy() if isinstance(column, pd.DataFrame) else column
    cells = values.tolist() if hasattr(values, "tolist") else values
    return objects([cell.tolist() if hasattr(cell, "tolist") else cell for cell in cells])


def _paired(inputs: Any, labels: Any) -> pd.DataFrame:
    if len(inputs) != len(labels):
        raise LayerscopeError(
            f"The inputs and labels differ in length: {[len(inputs), len(labels)]}."
        )
    return pd.DataFrame({"text": _cells(inputs), "label": _cells(labels)})


def _with_class_names(dataset: Any) -> pd.DataFrame:
    """A Hugging Face data set keeps its classes as numbers, and their names beside them."""
    frame = dataset.to_pandas()
    for column, feature in dataset.features.items():
        names = getattr(getattr(feature, "feature", feature), "names", None)
        if names:
            known = np.array([*names, NO_LABEL])
            frame[column] = objects([known[np.maximum(n, -1)].tolist() for n in frame[column]])
    return frame


def raw_source(train: Any, test: Any, options: Options) -> Source | None:
    first = as_table(train, options)
    second = None if test is None else as_table(test, options)
    if test is not None and (first and first.kind) != (second and second.kind):
        raise LayerscopeError("The train and test data must be of one kind, such as texts.")
    if first is None:
        return None
    tables = {"train": first} | ({"test": second} if second else {})
    for name, ids in groups_by_split(options.groups).items():
        if len(ids) != (count := len(tables[name].inputs) if name in tables else 0):
            raise LayerscopeError(f"`groups` has {len(ids):,} ids for the {count:,} {name} rows.")
        tables[name].groups = ids
    if second is None:
        return surveyed(table_source("the data", first, options.task, options.seed))
    source = table_source("the data", _joined(first, second), options.task, options.seed)
    if source.test.rows.min() < len(first.inputs):
        raise LayerscopeError(
            "No test row has a label. Leave `test` out, and a fifth of the rows is held out."
        )
    # Each split keeps its own numbers for its rows.
    for split, table, start in ((source.train, first, 0), (source.test, second, len(first.inputs))):
        split.labels = split.labels[start : start + len(table.inputs)]
        split.inputs, split.groups, split.rows = table.inputs, table.groups, split.rows - start
    return surveyed(source)


def _joined(train: Table, test: Table) -> Table:
    shapes = {None if each.labels is None else each.labels.shape[1:] for each in (train, test)}
    if len(shapes) > 1:
        raise LayerscopeError("The train and test data must have labels of one kind, or none.")
    return replace(
        train,
        inputs=np.concatenate([train.inputs, test.inputs]),
        labels=None if train.labels is None else np.concatenate([train.labels, test.labels]),
        groups=None,
        parts=np.repeat(["train", "test"], [len(train.inputs), len(test.inputs)]),
    )
