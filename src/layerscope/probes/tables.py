"""The result tables, from what the probes yielded."""

from itertools import compress

import numpy as np
import pandas as pd

from layerscope.errors import LayerscopeError
from layerscope.probes.base import Column, Value
from layerscope.probes.study import SPLITS, ProbeInput
from layerscope.probes.targets import CLASSES, MULTILABEL, VALUES, Target
from layerscope.profile import COUNT_COLUMNS, TABLE_COLUMNS

SAMPLE_COLUMNS = [
    "split",
    "index",
    "source",
    "label",
    "boundary_layers",
    "prediction_depth",
    "neighbour_index",
    "neighbour_source",
    "neighbour_label",
    "neighbour_distance",
]
_HARDNESS = {"train": "boundary_layers", "test": "prediction_depth"}


def metrics_table(layers: list[str], values: list[Value]) -> pd.DataFrame:
    if not values:
        raise LayerscopeError("The probes yielded no value.")
    keys, xs, numbers = [], [], []
    # Every accuracy comes with the same chance level, and one of them is kept.
    distinct = {
        (v.position or 0, v.metric, v.label, np.asarray(v.x, float).tobytes()): v for v in values
    }
    for key in sorted(distinct, key=lambda key: key[0]):
        value = distinct[key]
        keys.append((layers[key[0]], value.metric, np.nan if value.label is None else value.label))
        numbers.append(np.atleast_1d(np.asarray(value.value, dtype=float)))
        xs.append(np.full(len(numbers[-1]), value.x, dtype=float))
    text = np.repeat(np.array(keys, dtype=object), [len(part) for part in numbers], axis=0)
    columns = [pd.Series(column, dtype=object) for column in text.T]
    columns += [pd.Series(np.concatenate(xs)), pd.Series(np.concatenate(numbers))]
    return pd.DataFrame(dict(zip(TABLE_COLUMNS, columns, strict=True)))


def samples_table(data: ProbeInput, measured: list[Column]) -> pd.DataFrame:
    """The column `neighbour` holds positions among the probed training rows."""
    names = {split: _as_text(data.given_labels[split], data.labels) for split in SPLITS}
    parts = []
    for split in data.splits:
        count = len(data.chosen[split])
        columns: dict[str, np.ndarray] = {name: np.full(count, np.nan) for name in SAMPLE_COLUMNS}
        columns |= {name: values for side, name, values in measured if side == split}
        columns |= {"split": np.full(count, split, object), "index": data.chosen[split]}
        columns["label"] = names[split]
        confused = np.zeros(count, dtype=bool)
        if (neighbour := columns.pop("neighbour", None)) is not None:
            columns["neighbour_index"] = data.chosen["train"][neighbour]
            columns["neighbour_label"] = names["train"][neighbour]
            confused |= data.labels.kind == CLASSES and columns["neighbour_label"] != names[split]
        if "suggested_label" in columns:
            columns["suggested_label"] = np.array(data.labels.names, object)[
                columns["suggested_label"]
            ]
        # Among equally hard rows, those closest to another class come first.
        distance = np.nan_to_num(columns["neighbour_distance"])
        hardness = np.nan_to_num(columns.get("label_doubt", columns[_HARDNESS[split]]))
        order = np.lexsort((np.where(confused, distance, -distance), ~confused, -hardness))
        parts.append({name: values[order] for name, values in columns.items()})

    def column(name: str) -> pd.Series:
        values = np.concatenate(
            [part.get(name, np.full(len(part["index"]), np.nan)) for part in parts]
        )
        if name in COUNT_COLUMNS:
            return pd.Series(values, dtype="Int64")
        is_text = values.dtype == object or name.endswith(("source", "label"))
        return pd.Series(values, dtype=object if is_text else None)

    return pd.DataFrame({name: column(name) for name in parts[0] | parts[-1]})


def _as_text(labels: np.ndarray, target: Target) -> np.ndarray:
    if target.kind is None:
        return np.full(len(labels), np.nan, object)
    if target.kind == MULTILABEL:
        return np.array(["; ".join(compress(target.names, row)) for row in labels], object)
    if target.kind == VALUES:
        return np.array(["; ".join(map(str, row)) for row in labels.tolist()], object)
    distinct, codes = np.unique(labels, return_inverse=True)
    return np.array([str(label) for label in distinct], dtype=object)[codes]
