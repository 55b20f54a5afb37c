"""A network's profiles over its training: `Profile.table` with a `step` column."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from layerscope.csv_files import read_csv
from layerscope.metrics import Metric
from layerscope.profile import COLUMN_TYPES, TABLE_COLUMNS, Profile

EPOCHS = "epochs.csv"
HISTORY_COLUMNS = ["step", *TABLE_COLUMNS]
LONGEST_LAYER_KEY = 150


def read_history(path: Path) -> pd.DataFrame:
    return read_csv(path, COLUMN_TYPES)[HISTORY_COLUMNS]


def at_step(profile: Profile, step: int) -> pd.DataFrame:
    return profile.table.assign(step=step)[HISTORY_COLUMNS]


def joined(tables: Iterable[pd.DataFrame]) -> pd.DataFrame:
    whole = pd.concat([table for table in tables if len(table)])
    return whole.sort_values("step", kind="stable", ignore_index=True)


def by_step_and_layer(history: pd.DataFrame, metric: Metric) -> pd.DataFrame:
    """Return a row for each step and a column for each layer, in depth order."""
    rows = history[history["metric"] == metric.name]
    rows = rows if metric.at is None else rows[rows["x"] == metric.at]
    values = rows.groupby(["step", "layer"])["value"].mean().unstack()
    return values.reindex(index=np.unique(history["step"]), columns=history["layer"].unique())


def curve_points(
    history: pd.DataFrame, metrics: Iterable[Metric]
) -> Iterator[tuple[str, int, float]]:
    """Yield `<metric>/<layer>`, the step and the value, for a logger."""
    names = _logged_names(history["layer"].unique())
    for metric in metrics:
        for layer, curve in by_step_and_layer(history, metric).items():
            for step, value in curve[np.isfinite(curve)].items():
                yield f"{metric.key}/{names[layer]}", int(step), float(value)


def _logged_names(layers: Iterable[str]) -> dict[str, str]:
    """MLflow refuses most punctuation in a key, and anything that reads as a relative path."""
    names: dict[str, str] = {}
    for layer in layers:
        name = re.sub(r"[^\w.-]|^\.", "_", layer[-LONGEST_LAYER_KEY:]) or "_"
        while name in names.values():
            name += "_"
        names[layer] = name
    return names
