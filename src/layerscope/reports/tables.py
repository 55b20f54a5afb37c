"""The report's tables, with their cells as text."""

from collections.abc import Container
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from layerscope.reports.cohorts import NETWORKS, TRAININGS, Cell, best_trial, sharing
from layerscope.reports.curves import ACCURACIES, Curves
from layerscope.reports.findings import accuracies_by_probe, leading_accuracy
from layerscope.reports.published import PUBLISHED, PUBLISHED_BUDGET
from layerscope.runs import Run

SETTINGS = {
    "dataset": "Data",
    "recipe": "Recipe",
    "budget": "Budget",
    "batch_size": "Batch",
    "learning_rate": "Learning rate",
    "validation": "Held out",
    "nonlinearity": "Non-linearity",
    "depth": "Depth",
    "seed": "Seed",
    "version": "Version",
}
LAYER_METRICS = {
    "twonn_dimension": "TwoNN",
    "rankme": "RankMe",
    "participation_ratio": "Participation ratio",
    "nc1": "NC1",
    "margin": "Margin",
}


class Row(NamedTuple):
    cells: dict[str, str]  # by heading
    mark: str = ""  # "best", or the status of a run that is not complete


@dataclass
class Table:
    caption: str
    rows: list[Row]

    @property
    def headings(self) -> list[str]:
        """Leave out the columns that are empty in every row."""
        headings = dict.fromkeys(heading for row in self.rows for heading in row.cells)
        return [name for name in headings if any(row.cells.get(name) for row in self.rows)]


def number(value: Any, style: str = ".3g") -> str:
    if isinstance(value, int) and style == "g":
        return str(value)  # a long seed keeps its digits
    if isinstance(value, int | float | np.number):
        return format(value, style) if np.isfinite(value) else ""
    return "" if value is None else str(value)


def described(params: dict[str, Any], keys: Container[str]) -> str:
    known = (key for key in SETTINGS if key in keys and key in params)
    return ", ".join(f"{SETTINGS[key].lower()} {number(params[key], 'g')}" for key in known)


def _row(run: Run, cells: dict[str, str], best: bool = False) -> Row:
    mark = "best" if best else "" if run.status == "complete" else run.status
    status = "best" if best else run.status
    return Row({"Run": run.name, "Status": status, **cells, "Reason": run.reason}, mark)


def sweep_table(trials: list[Run]) -> Table:
    """A setting that all trials share goes in the caption, and one that varies gets a column."""
    varying = {key for key in SETTINGS if len({trial.params.get(key) for trial in trials}) > 1}
    best = best_trial(trials)
    rows = []
    for trial in sorted(trials, key=Cell.of):
        cell, scores = Cell.of(trial), trial.scores
        has_degree = cell.nonlinearity == "relu"
        cells = {
            "Test": number(scores.get("test_accuracy"), ".2%"),
            "Published": number(PUBLISHED.get(trial.params["dataset"], {}).get(cell), ".1%"),
            "Validation": number(scores.get("validation_accuracy"), ".2%"),
            "K": str(cell.width),
            "k": str(cell.k) if has_degree else "",
            "k/K": f"{cell.degree:.2f}" if has_degree else "",
            **{
                heading: number(trial.params.get(key), "g")
                for key, heading in SETTINGS.items()
                if key in varying
            },
            "Parameters": number(scores.get("parameters"), ",.0f"),
            "Images/s": number(scores.get("images_per_second"), ",.0f"),
        }
        rows.append(_row(trial, cells, trial is best))
    caption = f"All trials: {described(trials[0].params, SETTINGS.keys() - varying)}."
    if any(row.cells["Published"] for row in rows):
        caption += f" Published accuracies are the paper's, after {PUBLISHED_BUDGET}."
    return Table(caption, rows)


def montavon_table(runs: list[Run]) -> Table:
    order = list(product(NETWORKS, TRAININGS))
    rows = []
    for run in sorted(runs, key=lambda run: order.index(sharing("network", "training")(run))):
        cells = {
            "Network": NETWORKS[run.params["network"]],
            "Training": TRAININGS[run.params["training"]],
            "Accuracy": number(run.scores.get("test_accuracy"), ".2%"),
        }
        if run.results is not None:
            errors = zip(run.results.layers, Curves(run.results).kpca_error(), strict=True)
            cells |= {f"e(16), {layer}": number(error, ".1%") for layer, error in errors}
        rows.append(_row(run, cells))
    caption = "Accuracy is on the network's own task; on the alternate task it is balanced."
    return Table(caption, rows)


def _with_intervals(curves: Curves, metric: str) -> list[str]:
    values = zip(curves(metric), curves(f"{metric}_low"), curves(f"{metric}_high"), strict=True)
    return [
        number(value, ".1%") + (f" ({100 * low:.1f}–{100 * high:.1f})" if low <= high else "")
        for value, low, high in values
    ]


def comparison_table(runs: dict[str, Run]) -> Table:
    rows = []
    for name, run in runs.items():
        cells = {"Run": name}
        if run.results is not None:
            cells |= _at_best_layer(Curves(run.results), run)
            cells["Layers"] = str(len(run.results.layers))
            cells["Classes"] = str(len(run.results.classes))
            cells["Test rows"] = f"{run.results.test_rows:,}"
        rows.append(_row(run, cells))
    caption = "Test accuracy at each run's best layer, with 95% intervals."
    return Table(caption, rows)


def _at_best_layer(curves: Curves, run: Run) -> dict[str, str]:
    if (leading := leading_accuracy(curves)) is None:
        return {}
    probe, layer, _ = leading
    position = curves.layers.index(layer)
    cells = {"Best layer": layer}
    for metric, name in ACCURACIES.items():
        cells[name] = _with_intervals(curves, metric)[position]
    cells["e(16)"] = number(curves.kpca_error()[position], ".1%")
    baseline = accuracies_by_probe(Curves(run.baseline)) if run.baseline is not None else {}
    untrained = baseline.get(probe, {}).get(layer)
    cells["Untrained"] = f"{untrained} ({probe})" if untrained else ""
    return cells | {"Chance": number(curves.chance(), ".1%")}


def layer_table(curves: Curves) -> Table:
    columns = {
        "No.": [str(number + 1) for number in range(len(curves.layers))],
        "Layer": curves.layers,
        "Width": [f"{width:,}" for width in curves.results.widths],
        **{name: _with_intervals(curves, metric) for metric, name in ACCURACIES.items()},
        "e(16)": [number(error, ".1%") for error in curves.kpca_error()],
        "Γ¹": [number(share, ".1%") for share in curves.boundary_share()],
        **{
            name: [number(value, ".4g") for value in curves(metric)]
            for metric, name in LAYER_METRICS.items()
        },
    }
    leading = leading_accuracy(curves)
    best = leading[1] if leading else None
    rows = [
        Row({name: cells[i] for name, cells in columns.items()}, "best" if layer == best else "")
        for i, layer in enumerate(curves.layers)
    ]
    results = curves.results
    caption = (
        f"{results.train_rows:,} training rows, {results.test_rows:,} test rows and "
        f"{len(results.classes):,} classes. Accuracies come with 95% intervals."
    )
    return Table(caption, rows)
