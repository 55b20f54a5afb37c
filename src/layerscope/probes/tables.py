"""The result tables, from what the probes yielded."""

import numpy as np
import pandas as pd

from layerscope.probes.base import Value
from layerscope.probes.study import SPLITS, Study
from layerscope.results import COUNT_COLUMNS, TABLE_COLUMNS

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


def metrics_table(layers: dict[str, list[Value]]) -> pd.DataFrame:
    keys, xs, numbers = [], [], []
    for name, values in layers.items():
        # Every accuracy comes with the same chance level: keep one.
        for value in {(value.metric, value.label): value for value in values}.values():
            keys.append((name, value.metric, np.nan if value.label is None else value.label))
            numbers.append(np.atleast_1d(np.asarray(value.value, dtype=float)))
            xs.append(np.full(len(numbers[-1]), value.x, dtype=float))
    text = np.repeat(np.array(keys, dtype=object), [len(part) for part in numbers], axis=0)
    columns = [pd.Series(column, dtype=object) for column in text.T]
    columns += [pd.Series(np.concatenate(xs)), pd.Series(np.concatenate(numbers))]
    return pd.DataFrame(dict(zip(TABLE_COLUMNS, columns, strict=True)))


def samples_table(study: Study, measured: dict[tuple[str, str], np.ndarray]) -> pd.DataFrame:
    """`measured[split, "neighbour"]` holds positions among the probed training rows."""
    names = {split: _as_text(study.given_labels[split]) for split in SPLITS}
    parts = []
    for split in SPLITS:
        count = len(study.chosen[split])
        columns: dict[str, np.ndarray] = {name: np.full(count, np.nan) for name in SAMPLE_COLUMNS}
        columns |= {name: values for (side, name), values in measured.items() if side == split}
        columns |= {"split": np.full(count, split, object), "index": study.chosen[split]}
        columns["label"] = names[split]
        confused = np.zeros(count, dtype=bool)
        if (neighbour := columns.pop("neighbour", None)) is not None:
            columns["neighbour_index"] = study.chosen["train"][neighbour]
            columns["neighbour_label"] = names["train"][neighbour]
            confused = study.labels.train[neighbour] != getattr(study.labels, split)
        # Among equally hard rows, those closest to another class come first.
        distance = np.nan_to_num(columns["neighbour_distance"])
        hardness = np.nan_to_num(columns[_HARDNESS[split]])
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

    return pd.DataFrame({name: column(name) for name in parts[0] | parts[1]})


def _as_text(labels: np.ndarray) -> np.ndarray:
    distinct, codes = np.unique(labels, return_inverse=True)
    return np.array([str(label) for label in distinct], dtype=object)[codes]
