"""How one network's layers changed while it trained."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from layerscope.history import by_step_and_layer
from layerscope.metrics import Metric
from layerscope.reports.charts import (
    DARK_TO_LIGHT,
    Axis,
    Chart,
    HeatMap,
    Plot,
    layer_axis,
    line_per_layer,
    thinned,
)
from layerscope.reports.parameter_charts import capital, metric_axis
from layerscope.runs import OWN_MODEL, Run

MOST_TICKS = 8


def history_charts(run: Run) -> Iterator[Chart]:
    if run.history is None or not run.profile or run.history["step"].nunique() < 2:
        return
    # A user's loop may count anything.
    unit = "Step" if run.study == OWN_MODEL else "Epoch"
    tables = {
        metric: table
        for metric in run.profile.metrics
        if metric.headline
        and np.isfinite(table := by_step_and_layer(run.history, metric)).any(axis=None)
    }
    if not tables:
        return
    about = "Every step has the same rows."
    if run.study != OWN_MODEL:
        about = f"This is {run.name}, on one sample of its rows. Epoch 0 is untrained."
    metric, table = next(iter(tables.items()))
    lines = line_per_layer(list(table.columns), table.index, table.to_numpy().T, "o")
    yield Chart(
        "training",
        "Each layer while it trained",
        f"{about} {DARK_TO_LIGHT}",
        [Plot(Axis(unit, whole=True), metric_axis(metric), lines, capital(metric.title))],
    )
    yield Chart(
        "layer-by-epoch",
        f"Layer by {unit.lower()}",
        f"{about} Read a row from left to right to see when that layer changed.",
        [_map(table, metric, unit) for metric, table in tables.items()],
    )


def _map(table: pd.DataFrame, metric: Metric, unit: str) -> HeatMap:
    values, steps = table.to_numpy(float).T, table.index
    if is_log := metric.log_scale and np.nanmin(values) > 0:
        values = np.log10(values)
    x = Axis(unit, ticks={at: f"{steps[at]:,}" for at in thinned(len(steps), MOST_TICKS)})
    low, high = np.min(finite := values[np.isfinite(values)]), np.max(finite)
    return HeatMap(
        x,
        layer_axis(list(table.columns), MOST_TICKS),
        values,
        f"log₁₀ of {metric.heading}" if is_log else metric.heading,
        capital(metric.title),
        limits=(low, high if high > low else low + 1),
        percent=metric.format.endswith("%") and not is_log,
    )
