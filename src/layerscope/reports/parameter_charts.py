"""What each parameter of a sweep does to the score, and to the layers."""

import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np

from layerscope.metrics import Metric
from layerscope.reports.charts import (
    COLOURS,
    GREY,
    Axis,
    Chart,
    Line,
    Look,
    Plot,
    layer_axis,
    ordered_colours,
)
from layerscope.reports.grouping import are_numbers, shared_metrics, spans_decades
from layerscope.reports.objectives import Objective
from layerscope.reports.tables import number
from layerscope.runs import Run

MOST_PANELS, MOST_COLOURINGS, MOST_CURVES = 12, 3, 100
MOST_TICKS, MOST_SHADES, BINS = 5, 6, 4
COMPLETE, PRUNED = Look(COLOURS[0], "o", "none"), Look(GREY, "v", "none")
BEST = Look(COLOURS[1], "*", "none")


def parameter_charts(trials: list[Run], names: Mapping[str, str]) -> Iterator[Chart]:
    """`names` has what each swept parameter is called."""
    objective, shares = Objective.of(trials[0]), trials[0].importances
    keys = sorted(names, key=lambda key: -shares.get(key, 0))
    if len(objective.finished(trials)) < 2:
        objective = objective.on_test_rows
    if keys and len(objective.finished(trials)) >= 2:
        yield Chart(
            "parameters",
            f"{capital(objective.name)} against each parameter",
            "Each point is a trial, whose other parameters may differ too. "
            f"{'Higher' if objective.direction == 'maximize' else 'Lower'} is better."
            + (
                " A pruned trial shows its score when it was stopped."
                if any(trial.status == "pruned" for trial in trials)
                else ""
            ),
            [_score_plot(trials, key, names[key], objective) for key in keys[:MOST_PANELS]],
        )
    if shares:
        yield _importance_chart({names[key]: shares[key] for key in keys if key in shares}, trials)
    probed = [trial for trial in trials if trial.profile][:MOST_CURVES]
    by_depth = (chart for key in keys for chart in _depth_chart(probed, key, names[key]))
    yield from islice(by_depth, MOST_COLOURINGS)


def _score_plot(trials: list[Run], key: str, name: str, objective: Objective) -> Plot:
    values = [trial.setting(key) for trial in trials]
    axis, xs = _axis(values, capital(name))
    place = {id(trial): x for trial, x in zip(trials, xs, strict=True)}
    ranked = objective.ranked(trials)
    pruned = [t for t in trials if t.status == "pruned" and np.isfinite(objective.value(t))]
    # Only a score that chose the winner may crown one.
    best = ranked[:1] if objective == Objective.of(trials[0]) else []
    kinds = {
        "pruned trial": (pruned, PRUNED),
        "complete trial": (ranked[len(best) :], COMPLETE),
        "best trial": (best, BEST),
    }
    lines = [
        Line(
            [place.pop(id(trial)) for trial in own],
            [objective.value(trial) for trial in own],
            look,
            label,
            runs=[trial.name for trial in own],
        )
        for label, (own, look) in kinds.items()
        if own
    ]
    y = Axis(capital(objective.name), percent=objective.is_share)
    return Plot(axis, y, lines, absent=list(place.values()))


def _axis(values: list[Any], label: str) -> tuple[Axis, list[float]]:
    if are_numbers(values):
        log, distinct = spans_decades(values), sorted(set(values))
        is_grid = len(distinct) <= MOST_TICKS
        ticks = {value: _text(value) for value in distinct} if is_grid else {}
        whole = all(isinstance(value, int) for value in values) and not log
        return Axis(label + " (log scale)" * log, log, whole=whole, ticks=ticks), values
    texts = sorted(set(map(_text, values)))
    axis = Axis(label, ticks=dict(enumerate(texts)), limits=(-0.5, len(texts) - 0.5))
    return axis, [texts.index(_text(value)) for value in values]


def _importance_chart(shares: dict[str, float], trials: list[Run]) -> Chart:
    rows = dict(enumerate(reversed(shares)))
    lines = [Line([0, shares[name]], [at, at], Look(COLOURS[0])) for at, name in rows.items()]
    lines.append(Line([shares[name] for name in rows.values()], list(rows), COMPLETE))
    x = Axis("Importance", percent=True, limits=(0, 1.02))
    y = Axis(
        "", ticks={float(at): name for at, name in rows.items()}, limits=(-0.5, len(rows) - 0.5)
    )
    count = len(Objective.of(trials[0]).finished(trials))
    return Chart(
        "importances",
        "Which parameters matter",
        f"Optuna's fANOVA importances, from a forest that is fitted to {count} complete trials. "
        "They add up to 100% even if no parameter matters, and few trials make them rough.",
        [Plot(x, y, lines)],
    )


def _depth_chart(trials: list[Run], key: str, name: str) -> Iterator[Chart]:
    values = [trial.setting(key) for trial in trials]
    if len(set(map(repr, values))) < 2 or not (metrics := shared_metrics(trials)):
        return
    labels, looks = _shades(values, name)
    # One score and one measure of the geometry.
    shown = {bool(metric.score): metric for metric in reversed(metrics)}
    panels = [
        _depth_plot(trials, shown[is_score], [looks[label] for label in labels])
        for is_score in (True, False)
        if is_score in shown
    ]
    slug = re.sub(r"\W", "_", key, flags=re.ASCII)
    reading = "Each line is a trial, whose other parameters may differ too."
    yield Chart(f"layers-by-{slug}", f"The layers, coloured by {name}", reading, panels, looks)


def _shades(values: list[Any], name: str) -> tuple[list[str], dict[str, Look]]:
    """Return each value's entry in the legend, and each entry's look."""
    if not are_numbers(values):
        labels = [f"{name} = {_text(value)}" for value in values]
        colours = (COLOURS[at % len(COLOURS)] for at in range(len(set(labels))))
        return labels, dict(zip(sorted(set(labels)), map(Look, colours), strict=True))
    distinct = np.array(sorted(set(values)), object)
    entries: dict[Any, str] = {}
    for part in np.array_split(distinct, len(distinct) if len(distinct) <= MOST_SHADES else BINS):
        span = " to ".join(dict.fromkeys(_text(end) for end in (part[0], part[-1])))
        entries |= dict.fromkeys(part, f"{name} = {span}")
    order = list(dict.fromkeys(entries.values()))
    looks = dict(zip(order, map(Look, ordered_colours(len(order))), strict=True))
    return [entries[value] for value in values], looks


def _depth_plot(trials: list[Run], metric: Metric, looks: list[Look]) -> Plot:
    profiles = [trial.profile for trial in trials if trial.profile]
    same = all(profile.layers == profiles[0].layers for profile in profiles)
    lines = []
    for trial, profile, look in zip(trials, profiles, looks, strict=True):
        count = len(profile.layers)
        xs = np.arange(count) if same else np.linspace(1, 0, count)[::-1]
        dotted = Look(look.colour, "o") if count == 1 else look
        lines.append(Line(xs, profile.values(metric), dotted, runs=trial.name))
    x = layer_axis(profiles[0].layers) if same else Axis("Relative depth (first 0, last 1)")
    return Plot(x, metric_axis(metric), lines, capital(metric.title))


def metric_axis(metric: Metric) -> Axis:
    label = metric.heading + " (log scale)" * metric.log_scale
    return Axis(label, log=metric.log_scale, percent=metric.format.endswith("%"))


def _text(value: Any) -> str:
    return str(value) if value is None or isinstance(value, bool) else number(value, ".3g")


def capital(text: str) -> str:
    # A symbol, such as k, keeps its case.
    return text[0].upper() + text[1:] if text[:2].isalpha() and len(text) > 1 else text
