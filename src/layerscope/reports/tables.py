"""The report's tables, with their cells as text."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from layerscope.metrics import Metric
from layerscope.profile import Profile
from layerscope.reports.findings import leading_metric
from layerscope.reports.text import rows_and_target
from layerscope.runs import Run

# In letters, for a desktop's window and for a sheet of paper. Longer cells wrap.
WIDEST_TABLE, WIDEST_CELL, CELL_MARGIN = 140, 26, 3


class Row(NamedTuple):
    cells: dict[str, str]  # by heading
    mark: str = ""  # "best", or the status of a run that is not complete
    run: Run | None = None
    layer: str = ""


@dataclass
class Table:
    caption: str
    rows: list[Row]
    meanings: dict[str, str] = field(default_factory=dict)  # by heading
    key_columns: int = 1  # how many of the first columns say what a row is

    @property
    def headings(self) -> list[str]:
        """Leave out the columns that are empty in every row."""
        headings = dict.fromkeys(heading for row in self.rows for heading in row.cells)
        return [name for name in headings if any(row.cells.get(name) for row in self.rows)]

    @property
    def parts(self) -> list[list[str]]:
        """Split the headings of a wide table over several, which each repeat the key columns."""
        headings, widths = self.headings, {}
        for name in headings:
            texts = [*name.split(), *(row.cells.get(name, "") for row in self.rows)]
            widths[name] = min(max(map(len, texts)), WIDEST_CELL) + CELL_MARGIN
        keys = headings[: self.key_columns]
        parts = [keys]
        for name in headings[self.key_columns :]:
            if sum(widths[each] for each in [*parts[-1], name]) > WIDEST_TABLE:
                parts.append(keys)
            parts[-1] = [*parts[-1], name]
        return parts


def number(value: Any, style: str) -> str:
    # A long seed keeps its digits.
    if isinstance(value, int) and style.endswith("g"):
        return str(value)
    if isinstance(value, int | float | np.number):
        return format(value, style) if np.isfinite(value) else ""
    return "" if value is None else str(value)


def run_row(run: Run, cells: dict[str, str], best: bool = False) -> Row:
    mark = "best" if best else "" if run.status == "complete" else run.status
    status = "best" if best else run.status
    return Row({"Run": run.name, "Status": status, **cells, "Reason": run.reason}, mark, run)


def _column(profile: Profile, metric: Metric) -> list[str]:
    ends = (profile.values(f"{metric.name}_{end}") for end in ("low", "high"))
    return [
        metric.text(value)
        + (
            f" ({metric.text(low).rstrip('%')}–{metric.text(high).rstrip('%')})"
            if low <= high
            else ""
        )
        for value, low, high in zip(profile.values(metric), *ends, strict=True)
    ]


def comparison_table(runs: dict[str, Run], tracked: list[dict[str, str]]) -> Table:
    """`tracked` has more cells for each run, of what its user logged."""
    rows = []
    for (name, run), own in zip(runs.items(), tracked, strict=True):
        cells = {"Run": name}
        if profile := run.profile:
            cells |= _at_best_layer(profile)
            cells["Layers"] = str(len(profile.layers))
            cells["Classes"] = str(len(profile.classes))
            cells["Test rows"] = f"{profile.test_rows:,}"
        row = run_row(run, cells)
        row.cells.update({f"{k} (own)" if k in row.cells else k: text for k, text in own.items()})
        rows.append(row)
    return Table("Test scores at each run's best layer, with 95% intervals.", rows)


def _at_best_layer(profile: Profile) -> dict[str, str]:
    if not (evidence := profile.evidence):
        return {}
    metric, cells = leading_metric(profile), {"Best layer": profile.best_layer or "none"}
    if evidence.best is not None:
        cells |= {
            m.heading: _column(profile, m)[evidence.best]
            for m in profile.metrics
            if m.score and m.headline
        }
    if profile.untrained and (untrained := profile.untrained.evidence):
        cells["Untrained, at its best layer"] = metric.text(untrained.scores[untrained.top])
    return cells | {"Chance": metric.text(evidence.chance)}


def layer_table(profile: Profile) -> Table:
    columns = {
        "No.": [str(number + 1) for number in range(len(profile.layers))],
        "Layer": profile.layers,
        "Width": [f"{width:,}" for width in profile.widths],
    }
    meanings = {"Width": "The number of features."}
    for metric in sorted(profile.metrics, key=lambda metric: not metric.headline):
        heading = metric.key if metric.heading in columns else metric.heading
        columns[heading], meanings[heading] = _column(profile, metric), metric.meaning
    best = profile.best_layer
    rows = [
        Row({n: cells[i] for n, cells in columns.items()}, "best" * (layer == best), layer=layer)
        for i, layer in enumerate(profile.layers)
    ]
    return Table(f"{rows_and_target(profile)}. Scores come with 95% intervals.", rows, meanings, 2)
