"""Depth curves of any profiles on shared axes, with a chart for each headline metric."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from layerscope.metrics import Metric
from layerscope.profile import Profile
from layerscope.reports.charts import (
    COLOURS,
    DARK_TO_LIGHT,
    FAINT,
    GREY,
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
)

MOST_COLOURED = len(COLOURS)
MOST_DRAWN, MOST_BANDS = 200, 3
BANDS = "Bands are 95% intervals."
TEST_AND_TRAINING = {"test error": Look(GREY), "training error": Look(GREY, dash="dotted")}
CKA_READING = "Linear CKA is 1 for features that differ only by rotation and scale."
KPCA_READING = (
    "e(d) is the error of a classifier on the d leading kernel principal components. A curve that "
    f"falls early means a simple representation of the classes. {DARK_TO_LIGHT}"
)


def depth_charts(profiles: dict[str, Profile]) -> Iterator[Chart]:
    """The first profiles get colours. A lone one has all its accuracies in one chart."""
    declared = {metric.key: metric for each in profiles.values() for metric in each.metrics}
    metrics = [metric for metric in declared.values() if metric.headline]
    accuracies = [metric for metric in metrics if metric.score == "accuracy" and len(profiles) == 1]
    for metric in metrics:
        if metric not in accuracies:
            yield from _chart(profiles, metric)
        elif metric == accuracies[0]:
            yield _accuracy_chart(next(iter(profiles.values())), accuracies)


def _accuracy_chart(profile: Profile, metrics: list[Metric]) -> Chart:
    plot = accuracy_plot(profile, metrics)
    plot.lines += level(profile.values("chance_accuracy")[0], range(len(profile.layers)), "chance")
    reading = (
        "A classifier is fitted on each layer's features. Higher is better, and a dip marks a "
        f"layer that loses what the classifier needs. {BANDS}"
    )
    return Chart("accuracy", "Accuracy by layer", reading, [plot])


def _band(profile: Profile, metric: Metric) -> tuple[np.ndarray, np.ndarray] | None:
    low, high = (profile.values(f"{metric.name}_{end}") for end in ("low", "high"))
    return (low, high) if np.isfinite(low).any() else None


def accuracy_plot(profile: Profile, metrics: list[Metric]) -> Plot:
    lines, positions = [], range(len(profile.layers))
    for index, metric in enumerate(metrics):
        look = nth_look(index)
        lines.append(
            Line(positions, profile.values(metric), look, metric.title, _band(profile, metric))
        )
        if profile.untrained and profile.untrained.has(metric):
            dashed, untrained = (
                replace(look, marker="", dash="dashed"),
                profile.untrained.values(metric),
            )
            lines.append(Line(positions, untrained, dashed, f"{metric.title}, untrained"))
    return Plot(layer_axis(profile.layers), Axis("Test accuracy", percent=True), lines)


def _chart(profiles: dict[str, Profile], metric: Metric) -> Iterator[Chart]:
    layers = next(iter(profiles.values())).layers
    same_layers = all(profile.layers == layers for profile in profiles.values())
    is_few = len(profiles) <= MOST_BANDS

    def line(profile: Profile | None, look: Look, label: str, run: str) -> list[Line]:
        if not profile or not profile.has(metric):
            return []
        count = len(profile.layers)
        # Counted from the end, so that a lone layer is a last layer.
        xs = np.arange(count) if same_layers else np.linspace(1, 0, count)[::-1]
        return [
            Line(
                xs,
                profile.values(metric),
                look,
                label,
                _band(profile, metric) if look.marker and (look.bold or is_few) else None,
                runs=run,
            )
        ]

    coloured, others, untrained = [], [], []
    for index, (name, profile) in enumerate(profiles.items()):
        if index >= MOST_COLOURED:
            others += line(profile, Look(FAINT), "other runs", name)
        else:
            look = replace(nth_look(index), bold=index == 0 and not is_few)
            coloured += line(profile, look, name if len(profiles) > 1 else "", name)
            untrained += line(profile.untrained, Look(look.colour, dash="dashed"), "", name)
    if not coloured and not others:
        return
    lines = others + untrained + coloured
    if metric.score:
        for value in np.unique(
            [profile.values(f"chance_{metric.score}")[0] for profile in profiles.values()]
        ):
            lines += level(value, [0, len(layers) - 1 if same_layers else 1], "chance")
    x = layer_axis(layers) if same_layers else Axis("Relative depth (first layer 0, last layer 1)")
    label = (metric.title if metric.score else metric.heading) + (
        " (log scale)" if metric.log_scale else ""
    )
    y = Axis(label, log=metric.log_scale, percent=metric.format.endswith("%"))
    reading = metric.explanation + (f" {BANDS}" if any(line.band for line in lines) else "")
    keys = {"untrained": Look(GREY, dash="dashed")} if untrained else {}
    yield Chart(
        metric.key, metric.title[:1].upper() + metric.title[1:], reading, [Plot(x, y, lines)], keys
    )


def kpca_plot(seeds: list[Profile], title: str = "") -> Plot:
    """Return e(d) at each layer, averaged over seeds. No seeds give an empty plot."""
    lines: list[Line] = []
    ticks: dict[float, str] = {}
    metrics = "kpca_test_error", "kpca_train_error"
    for metric, look in zip(metrics, TEST_AND_TRAINING.values(), strict=True):
        if tables := [seed.pivot(metric) for seed in seeds if seed.has(metric)]:
            errors = sum(tables[1:], tables[0]) / len(tables)
            lines += line_per_layer(seeds[0].layers, errors.columns, errors, dash=look.dash)
            ticks = {d: f"{d:g}" for d in errors.columns}
    x = Axis("Kernel principal components d (log scale)", log=True, ticks=ticks)
    return Plot(x, Axis("Error e(d)", percent=True, limits=(0, 1)), lines, title)


def own_charts(profile: Profile) -> Iterator[Chart]:
    """Return the charts of one run that cannot share their axes with another run."""
    if profile.has("cka") and len(profile.layers) > 1:
        similarity = profile.pivot("cka").reindex(columns=range(len(profile.layers)))
        axis = layer_axis(profile.layers, most=7)
        yield Chart(
            "cka",
            "Similarity between layers",
            f"{CKA_READING} A light block is a stretch of layers that changes little.",
            [HeatMap(axis, axis, similarity.to_numpy(), "Linear CKA")],
        )
    if profile.has("kpca_test_error"):
        title = "Error against dimension"
        yield Chart("kpca", title, KPCA_READING, [kpca_plot([profile])], TEST_AND_TRAINING)
