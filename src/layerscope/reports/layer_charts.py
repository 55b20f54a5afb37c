"""One network, layer by layer: Oyallon's Figures 5 to 9, and the other probes' curves."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from layerscope.reports.charts import (
    COLOURS,
    FAINT,
    GREY,
    INK,
    Axis,
    Chart,
    HeatMap,
    Line,
    Look,
    Plot,
    layer_axis,
    level,
    line_per_layer,
    nth_look,
    thinned,
)
from layerscope.reports.curves import ACCURACIES, Curves
from layerscope.runs import Run

DARK_TO_LIGHT = "Layers go from dark (first) to light (last)."
TEST_AND_TRAINING = {"test error": Look(GREY), "training error": Look(GREY, dash="dotted")}
KPCA_READING = (
    "e(d) is the error of a classifier on the d leading kernel principal components. A curve that "
    f"falls early means a simple representation of the classes. {DARK_TO_LIGHT}"
)


def oyallon_layer_charts(run: Run, curves: Curves) -> Iterator[Chart]:
    metrics = [metric for metric in ("svm_accuracy", "nn_accuracy") if curves.has(metric)]
    if metrics:
        plot = accuracy_plot(curves, metrics)
        whole = run.scores.get("test_accuracy", np.nan)
        plot.lines += level(whole, range(len(curves.layers)), "the network itself", "dashed")
        yield Chart(
            "oyallon-5-classifiers",
            "Figure 5. SVM and 1-NN accuracy by layer",
            "Each classifier sees one layer's averaged features. A rising line means that "
            "distances say more and more about the class. Bands are 95% intervals.",
            [plot],
        )
    if curves.has("class_variance"):
        yield _class_variance(curves)
    if curves.has("intra_class_distance"):
        yield _intra_class_distance(curves)
    if curves.has("support_distance_cdf") or curves.has("interior_distance_cdf"):
        yield _neighbour_distances(curves)
    if curves.has("local_support_vectors"):
        yield _support_vectors(curves)


def accuracy_plot(curves: Curves, metrics: list[str], baseline: Curves | None = None) -> Plot:
    lines = []
    positions = range(len(curves.layers))
    for metric in metrics:
        look, name = nth_look(list(ACCURACIES).index(metric)), ACCURACIES[metric]
        band = curves(f"{metric}_low"), curves(f"{metric}_high")
        lines.append(Line(positions, curves(metric), look, name, band))
        if baseline is not None and baseline.has(metric):
            dashed = replace(look, marker="", dash="dashed")
            untrained = baseline(metric)
            lines.append(Line(range(len(untrained)), untrained, dashed, f"{name}, untrained"))
    return Plot(layer_axis(curves.layers), Axis("Test accuracy", percent=True), lines)


def _class_variance(curves: Curves) -> Chart:
    variances = curves.by_x("class_variance")
    lines = line_per_layer(curves.layers, variances.columns, variances)
    return Chart(
        "oyallon-6-variance",
        "Figure 6. Cumulated variance within a class",
        "The mean over classes. A low curve means compact classes; one that flattens early means "
        f"that few directions hold a class's variance. {DARK_TO_LIGHT}",
        [Plot(Axis("Leading principal components", whole=True), Axis("Cumulated variance"), lines)],
    )


def _intra_class_distance(curves: Curves) -> Chart:
    distances = curves.by_class("intra_class_distance")
    positions = range(len(curves.layers))
    lines = [Line(positions, distances[label], Look(FAINT), "one class") for label in distances]
    if len(lines) <= 10:
        for index, (line, label) in enumerate(zip(lines, distances, strict=True)):
            # The last colour is kept for the mean; dashes tell the repeated ones apart.
            repeat, colour = divmod(index, len(COLOURS) - 1)
            line.look = Look(COLOURS[colour], dash="dashed" if repeat else "solid")
            line.label = f"class {label}"
    lines.append(Line(positions, curves("intra_class_distance"), Look(INK, "o"), "mean"))
    return Chart(
        "oyallon-7-distances",
        "Figure 7. Mean distance within a class",
        "Features are standardised at each layer, so a falling line means that a class contracts "
        "relative to the whole data set.",
        [Plot(layer_axis(curves.layers), Axis("Intra-class distance"), lines)],
    )


def _neighbour_distances(curves: Curves) -> Chart:
    lines = []
    keys = {"other rows": Look(GREY), "local support vectors": Look(GREY, dash="dashed")}
    # Two curves for every layer would hide each other.
    shown = thinned(len(curves.layers), 4)
    metrics = "interior_distance_cdf", "support_distance_cdf"
    for metric, look in zip(metrics, keys.values(), strict=True):
        if curves.has(metric):
            distances = curves.by_x(metric)
            shares = distances.columns / 100
            every_layer = line_per_layer(curves.layers, distances, shares, dash=look.dash)
            for position in shown:
                label = curves.layers[position] if look.dash == "solid" else ""
                lines.append(replace(every_layer[position], label=label))
    x = Axis("Distance to the nearest neighbour (log scale)", log=True)
    return Chart(
        "oyallon-8-margin",
        "Figure 8. Distances to the nearest neighbour",
        "A local support vector is a row whose nearest neighbour has another class. A dashed "
        "curve to the right of the solid one of its colour means a margin between classes. "
        f"{DARK_TO_LIGHT}",
        [Plot(x, Axis("Share of rows within it", percent=True), lines)],
        keys,
    )


def _support_vectors(curves: Curves) -> Chart:
    sizes = curves.by_x("local_support_vectors")
    lines = line_per_layer(curves.layers, sizes.columns, sizes)
    return Chart(
        "oyallon-9-boundary",
        "Figure 9. Local support vectors against neighbours",
        "Γᵏ holds the training rows that no vote among up to k neighbours classifies correctly. "
        f"Low curves that flatten early mean a simple boundary. {DARK_TO_LIGHT}",
        [Plot(Axis("Neighbours k", whole=True), Axis("Rows in Γᵏ", whole=True), lines)],
    )


def kpca_plot(seeds: list[Curves], title: str = "") -> Plot:
    """Return e(d) at each layer, averaged over seeds. No seeds give an empty plot."""
    lines: list[Line] = []
    ticks: dict[float, str] = {}
    metrics = "kpca_test_error", "kpca_train_error"
    for metric, look in zip(metrics, TEST_AND_TRAINING.values(), strict=True):
        if tables := [seed.by_x(metric) for seed in seeds if seed.has(metric)]:
            errors = sum(tables[1:], tables[0]) / len(tables)
            lines += line_per_layer(seeds[0].layers, errors.columns, errors, dash=look.dash)
            ticks = {d: f"{d:g}" for d in errors.columns}
    x = Axis("Kernel principal components d (log scale)", log=True, ticks=ticks)
    return Plot(x, Axis("Error e(d)", percent=True, limits=(0, 1)), lines, title)


def profile_charts(curves: Curves) -> Iterator[Chart]:
    """Return the charts of one run that cannot share their axes with another run."""
    if curves.has("cka") and len(curves.layers) > 1:
        similarity = curves.by_x("cka").reindex(columns=range(len(curves.layers)))
        axis = layer_axis(curves.layers, most=7)
        yield Chart(
            "cka",
            "Similarity between layers",
            "Linear CKA is 1 for features that differ only by rotation and scale. A light block is "
            "a stretch of layers that changes little.",
            [HeatMap(axis, axis, similarity.to_numpy(), "Linear CKA")],
        )
    if curves.has("kpca_test_error"):
        title = "Error against dimension"
        yield Chart("kpca", title, KPCA_READING, [kpca_plot([curves])], TEST_AND_TRAINING)
