"""The choices by which a reader narrows a table of runs, and the charts beside it."""

import math
from typing import Any, NamedTuple

import numpy as np

from layerscope.reports.grouping import grouped
from layerscope.reports.tables import Table, number

FEWEST_RUNS, MOST_VALUES, RANGES = 3, 12, 5


class Filters(NamedTuple):
    runs: list[str]
    # For each parameter that varies and each of its values, the places of the runs that have it.
    choices: dict[str, dict[str, list[int]]]


def filters(tables: list[Table]) -> Filters | None:
    runs = {row.cells["Run"]: row.run for table in tables for row in table.rows if row.run}
    if len(runs) < FEWEST_RUNS:
        return None
    described = [run.params | {"status": run.status} for run in runs.values()]
    names = sorted({name for params in described for name in params})
    choices = {name: _choices([params.get(name) for params in described]) for name in names}
    return Filters(list(runs), {name: each for name, each in choices.items() if len(each) > 1})


def _choices(values: list[Any]) -> dict[str, list[int]]:
    """Numbers come in their order, and many of them in ranges."""
    numbers = [_as_number(value) for value in values]
    texts = [number(value, ".4g") or "none" for value in values]
    order = sorted(range(len(values)), key=lambda at: (numbers[at], texts[at]))
    if len(distinct := sorted(set(numbers) - {math.inf})) > MOST_VALUES:
        for part in np.array_split(distinct, RANGES):
            for at in (at for at in order if part[0] <= numbers[at] <= part[-1]):
                texts[at] = f"{part[0]:.4g} to {part[-1]:.4g}"
    return grouped(order, texts.__getitem__)


def _as_number(value: Any) -> float:
    """MLflow gives a user's own parameters as text. What is no number comes last."""
    try:
        return found if math.isfinite(found := float(value)) else math.inf
    except (TypeError, ValueError):
        return math.inf
