"""Figures 5 to 9: one network, layer by layer."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from layerscope.profile import Profile
from layerscope.reports.charts import (
    COLOURS,
    DARK_TO_LIGHT,
    FAINT,
    GREY,
    INK,
    Axis,
    Chart,
    Line,
    Look,
    Plot,
    layer_axis,
    level,
    line_per_layer,
    thinned,
)
from layerscope.reports.profile_charts import accuracy_plot
from layerscope.runs import Run


def layer_figures(run: Run, profile: Profile) -> Iterator[Chart]:
    metrics = [
        m for m in profile.metrics if m.name in ("svm_accuracy", "nn_accuracy") and profile.has(m)
    ]
    if metrics:
        plot = accuracy_plot(profile, metrics)
        whole = run.scores.get("test_accuracy", np.nan)
        plot.lines += level(whole, range(len(profile.layers)), "the network itself", "dashed")
        yield Chart(
            "oyallon-5-classifiers",
            "SVM and 1-NN accuracy by layer (Oyallon's Figure 5)",
            "Each classifier sees one layer's averaged features. A rising line means that "
            "distances say more and more about the class. Bands are 95% intervals.",
            [plot],
        )
    if profile.has("class_variance"):
        yield _class_variance(profile)
    if profile.has("intra_class_distance"):
        yield _intra_class_distance(profile)
    if profile.has("support_distance_cdf") or profile.has("interior_distance_cdf"):
        yield _neighbour_distances(profile)
    if profile.has("local_support_vectors"):
        yield _support_vectors(profile)


def _class_variance(profile: Profile) -> Chart:
    variances = profile.pivot("class_variance")
    lines = line_per_layer(profile.layers, variances.columns, variances)
    return Chart(
        "oyallon-6-variance",
        "Cumulated variance within a class (Oyallon's Figure 6)",
        "The mean over classes. A low curve means compact classes; one that flattens early means "
        f"that few directions hold a class's variance. {DARK_TO_LIGHT}",
        [Plot(Axis("Leading principal components", whole=True), Axis("Cumulated variance"), lines)],
    )


def _intra_class_distance(profile: Profile) -> Chart:
    distances = profile.pivot("intra_class_distance", "label", "max")
    positions = range(len(profile.layers))
    lines = [Line(positions, distances[label], Look(FAINT), "one class") for label in distances]
    if len(lines) <= 10:
        for index, (line, label) in enumerate(zip(lines, distances, strict=True)):
            # The last colour is kept for the mean; dashes tell the repeated ones apart.
            repeat, colour = divmod(index, len(COLOURS) - 1)
            line.look = Look(COLOURS[colour], dash="dashed" if repeat else "solid")
            line.label = f"class {label}"
    lines.append(Line(positions, profile.values("intra_class_distance"), Look(INK, "o"), "mean"))
    return Chart(
        "oyallon-7-distances",
        "Mean distance within a class (Oyallon's Figure 7)",
        "Features are standardised at each layer, so a falling line means that a class contracts "
        "relative to the whole data set.",
        [Plot(layer_axis(profile.layers), Axis("Intra-class distance"), lines)],
    )


def _neighbour_distances(profile: Profile) -> Chart:
    lines = []
    keys = {"other rows": Look(GREY), "local support vectors": Look(GREY, dash="dashed")}
    # Two curves for every layer would hide each other.
    shown = thinned(len(profile.layers), 4)
    metrics = "interior_distance_cdf", "support_distance_cdf"
    for metric, look in zip(metrics, keys.values(), strict=True):
        if profile.has(metric):
            distances = profile.pivot(metric)
            shares = distances.columns / 100
            every_layer = line_per_layer(profile.layers, distances, shares, dash=look.dash)
            for position in shown:
                label = profile.layers[position] if look.dash == "solid" else ""
                lines.append(replace(every_layer[position], label=label))
    x = Axis("Distance to the nearest neighbour (log scale)", log=True)
    return Chart(
        "oyallon-8-margin",
        "Distances to the nearest neighbour (Oyallon's Figure 8)",
        "A local support vector is a row whose nearest neighbour has another class. A dashed "
        "curve to the right of the solid one of its colour means a margin between classes. "
        f"{DARK_TO_LIGHT}",
        [Plot(x, Axis("Share of rows within it", percent=True), lines)],
        keys,
    )


def _support_vectors(profile: Profile) -> Chart:
    sizes = profile.pivot("local_support_vectors")
    lines = line_per_layer(profile.layers, sizes.columns, sizes)
    return Chart(
        "oyallon-9-boundary",
        "Local support vectors against neighbours (Oyallon's Figure 9)",
        "Γᵏ holds the training rows that no vote among up to k neighbours classifies correctly. "
        f"Low curves that flatten early mean a simple boundary. {DARK_TO_LIGHT}",
        [Plot(Axis("Neighbours k", whole=True), Axis("Rows in Γᵏ", whole=True), lines)],
    )
