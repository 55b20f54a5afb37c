"""Accuracy and geometry across the trials of Oyallon's study."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from layerscope.reports.charts import (
    INK,
    MARKERS,
    Axis,
    Chart,
    Line,
    Look,
    Plot,
    line_per_layer,
    nth_look,
    ordered_colours,
    thinned,
)
from layerscope.studies.oyallon.cohorts import Architecture, Cohort
from layerscope.studies.oyallon.published import PUBLISHED, PUBLISHED_BUDGET, PUBLISHED_BY_DEGREE

DEGREE_AXIS = Axis("Degree of non-linearity k/K")
ACCURACY_AXIS = Axis("Test accuracy", percent=True)
PUBLISHED_LABEL, PUBLISHED_LOOK = f"published ({PUBLISHED_BUDGET})", Look(INK, "*", "none")
BARS = "Bars span two standard errors each way."
GEOMETRY = {
    "nn_accuracy": Axis("1-NN test accuracy", percent=True),
    "boundary_share": Axis("Local support vectors (of rows)", percent=True),
    "class_spread": Axis("Intra-class distance / √(2K)"),
}


def accuracy_charts(cohort: Cohort) -> Iterator[Chart]:
    if any(len(cells) > 1 for cells in cohort.by_width.values()):
        yield _accuracy_by_degree(cohort)
    if len(cohort.full_degree) > 1:
        yield _accuracy_by_width(cohort)


def _width_axis(widths: list[int]) -> Axis:
    widths = sorted(set(widths))
    ticks: dict[float, str] = {widths[i]: str(widths[i]) for i in thinned(len(widths), 8)}
    return Axis("Width K (log scale)", log=True, ticks=ticks)


def _accuracy_line(
    cohort: Cohort, cells: list[Architecture], along: str, look: Look, label: str
) -> Line:
    estimates = [cohort.accuracy.get(cell) for cell in cells]
    mean, error = np.array([(e.mean, e.error) if e else (np.nan, np.nan) for e in estimates]).T
    xs = [getattr(cell, along) for cell in cells]
    return Line(xs, mean, look, label, bars=(mean - 2 * error, mean + 2 * error))


def _published(cohort: Cohort) -> dict[int, float]:
    """Return the published accuracy at degree 1 by width, if these runs may stand beside it."""
    values = PUBLISHED.get(cohort.dataset, {})
    return {cell.width: value for cell, value in values.items() if cell == cohort.relu(cell.width)}


def _accuracy_by_degree(cohort: Cohort) -> Chart:
    varied = {width: cells for width, cells in cohort.by_width.items() if len(cells) > 1}
    colours, labelled = ordered_colours(len(varied)), thinned(len(varied))
    lines, keys, published = [], {}, _published(cohort)
    for i, (width, cells) in enumerate(varied.items()):
        look = Look(colours[i], MARKERS[i % len(MARKERS)])
        label = f"K = {width}" if i in labelled else ""
        lines.append(_accuracy_line(cohort, cells, "degree", look, label))
        if width in published:
            lines.append(Line([1], [published[width]], replace(PUBLISHED_LOOK, colour=look.colour)))
            keys[PUBLISHED_LABEL] = PUBLISHED_LOOK
    absent = [c.degree for cells in varied.values() for c in cells if c not in cohort.accuracy]
    return Chart(
        "oyallon-2-degree",
        "Accuracy against the degree of non-linearity (Oyallon's Figure 2)",
        "ReLU acts on k of the K channels. Where a line is flat, more non-linear channels add "
        f"nothing. {BARS} {PUBLISHED_BY_DEGREE.get(cohort.dataset, '')}".strip(),
        [Plot(DEGREE_AXIS, ACCURACY_AXIS, lines, absent=absent)],
        keys,
    )


def _accuracy_by_width(cohort: Cohort) -> Chart:
    lines = [_accuracy_line(cohort, cohort.full_degree, "width", nth_look(0), "measured, degree 1")]
    if published := _published(cohort):
        lines.append(Line([*published], [*published.values()], PUBLISHED_LOOK, PUBLISHED_LABEL))
    axis = _width_axis([width for line in lines for width in line.x])
    absent = [float(cell.width) for cell in cohort.full_degree if cell not in cohort.accuracy]
    return Chart(
        "oyallon-3-4-width",
        "Accuracy against width (Oyallon's Figures 3 and 4)",
        f"A rising line means that wider networks classify better. {BARS}",
        [Plot(axis, ACCURACY_AXIS, lines, absent=absent)],
    )


def geometry_charts(cohort: Cohort) -> Iterator[Chart]:
    reading = (
        "Each line is a layer, from dark (first) to light (last). Classes are better separated "
        "where 1-NN accuracy is high, where few rows have a nearest neighbour of another class, "
        "and where the intra-class distance is small; any two rows lie about √(2K) apart."
    )
    widths = [cell.width for cell in cohort.full_degree]
    if plots := _geometry(cohort, cohort.full_degree, "width", _width_axis(widths)):
        yield Chart("geometry-width", "Geometry against width, at degree 1", reading, plots)
    by_size = sorted(cohort.by_width.values(), key=lambda cells: (len(cells), cells[0].width))
    for cells in reversed(by_size):
        if plots := _geometry(cohort, cells, "degree", DEGREE_AXIS):
            title = f"Geometry against the degree of non-linearity, at K = {cells[0].width}"
            yield Chart("geometry-degree", title, reading, plots)
            return


def _geometry(cohort: Cohort, cells: list[Architecture], along: str, axis: Axis) -> list[Plot]:
    probed = [cohort.probed(cell) for cell in cells]
    if sum(map(bool, probed)) < 2:
        return []
    layers = next(seeds[0].layers for seeds in probed if seeds)
    xs = np.array([getattr(cell, along) for cell in cells])
    plots = []
    for metric, y in GEOMETRY.items():
        values = np.full((len(cells), len(layers)), np.nan)
        for row, seeds in zip(values, probed, strict=True):
            if measured := [seed.values(metric) for seed in seeds if seed.has(metric)]:
                row[:] = np.mean(measured, axis=0)
        absent = np.isnan(values).all(axis=1)
        if not absent.all():
            lines = line_per_layer(layers, xs, values.T, marker=".")
            plots.append(Plot(axis, y, lines, absent=list(xs[absent])))
    return plots
