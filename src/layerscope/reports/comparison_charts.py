"""Depth curves of any runs on shared axes, a chart per metric."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from layerscope.reports.charts import (
    COLOURS,
    FAINT,
    GREY,
    Axis,
    Chart,
    Line,
    Look,
    Plot,
    layer_axis,
    level,
    nth_look,
)
from layerscope.reports.curves import ACCURACIES, Curves
from layerscope.reports.layer_charts import accuracy_plot

MOST_COLOURED = len(COLOURS)
MOST_DRAWN = 200
ACCURACY_READING = (
    "A classifier is fitted on each layer's features. Higher is better, and a dip marks a layer "
    "that loses what the classifier needs. Bands are 95% intervals."
)


class Profile(NamedTuple):
    name: str
    curves: Curves
    baseline: Curves | None


class Measure(NamedTuple):
    name: str
    title: str
    axis: Axis
    how_to_read: str
    curve: Callable[[Curves], np.ndarray] | None = None  # by default, the metric `name`

    def of(self, curves: Curves) -> np.ndarray:
        return self.curve(curves) if self.curve else curves(self.name)


MEASURES = [
    Measure(
        "boundary",
        "Local support vectors",
        Axis("Share of training rows", percent=True),
        "Rows whose nearest neighbour has another class. Fewer means a simpler boundary.",
        Curves.boundary_share,
    ),
    Measure(
        "contraction",
        "Contraction of the classes",
        Axis("Intra-class distance / √(2D)"),
        "Any two rows of D standardised features lie about √(2D) apart. Lower means tighter "
        "classes.",
        Curves.class_spread,
    ),
    Measure(
        "nc1",
        "Neural collapse",
        Axis("NC1 (log scale)", log=True),
        "Variation within classes, relative to that between their means. Near 0, each class has "
        "collapsed to a point.",
    ),
    Measure(
        "twonn_dimension",
        "Intrinsic dimension",
        Axis("TwoNN dimension"),
        "How many dimensions the data fill locally. A fall means that variation is discarded.",
    ),
    Measure(
        "rankme",
        "Effective rank",
        Axis("RankMe"),
        "How many directions the features use. Far below the layer's width, most are idle.",
    ),
    Measure(
        "prediction_depth",
        "Where predictions settle",
        Axis("Test rows settled so far", percent=True),
        "A row has settled once its 30-NN vote no longer changes. A steep step is a layer that "
        "decides many rows.",
        lambda curves: np.cumsum(curves("prediction_depth")),
    ),
    Measure(
        "kpca-16",
        "Error with 16 kernel components",
        Axis("Test error e(16)", percent=True),
        "Lower means that the classes show in the features' leading kernel principal components.",
        Curves.kpca_error,
    ),
]


def comparison_charts(profiles: list[Profile]) -> Iterator[Chart]:
    profiles = profiles[:MOST_DRAWN]
    if len(profiles) == 1:
        yield from _accuracies_of_one(profiles[0])
    else:
        for metric, probe in ACCURACIES.items():
            axis = Axis("Test accuracy", percent=True)
            yield from _chart(
                profiles, Measure(metric, f"Accuracy: {probe}", axis, ACCURACY_READING)
            )
    for measure in MEASURES:
        yield from _chart(profiles, measure)


def _accuracies_of_one(profile: Profile) -> Iterator[Chart]:
    curves = profile.curves
    if metrics := curves.accuracies():
        plot = accuracy_plot(curves, metrics, profile.baseline)
        plot.lines += level(curves.chance(), range(len(curves.layers)), "chance")
        yield Chart("accuracy", "Accuracy by layer", ACCURACY_READING, [plot])


def _chart(profiles: list[Profile], measure: Measure) -> Iterator[Chart]:
    layers = profiles[0].curves.layers
    same_layers = all(profile.curves.layers == layers for profile in profiles)

    def line(curves: Curves, look: Look, label: str = "") -> list[Line]:
        values = measure.of(curves)
        # Counted from the end, so that a lone layer is a last layer.
        xs = np.arange(len(values)) if same_layers else np.linspace(1, 0, len(values))[::-1]
        return [Line(xs, values, look, label)] if np.isfinite(values).any() else []

    coloured, others, untrained = [], [], []
    for index, (name, curves, baseline) in enumerate(profiles):
        if index >= MOST_COLOURED:
            others += line(curves, Look(FAINT), "other runs")
            continue
        for drawn in line(curves, nth_look(index), name):
            if measure.name in ACCURACIES:
                drawn.band = curves(f"{measure.name}_low"), curves(f"{measure.name}_high")
            coloured.append(drawn)
        if baseline is not None:
            untrained += line(baseline, replace(nth_look(index), marker="", dash="dashed"))
    if not coloured and not others:
        return
    lines = others + untrained + coloured
    if measure.name in ACCURACIES:
        for chance in np.unique([profile.curves.chance() for profile in profiles]):
            lines += level(chance, [0, len(layers) - 1 if same_layers else 1], "chance")
    x = layer_axis(layers) if same_layers else Axis("Relative depth (first layer 0, last layer 1)")
    keys = {"untrained": Look(GREY, dash="dashed")} if untrained else {}
    plot = Plot(x, measure.axis, lines)
    yield Chart(measure.name, measure.title, measure.how_to_read, [plot], keys)
