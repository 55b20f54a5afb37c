"""The report's numbers for other tools: DVC's metrics and plots, and the table of runs."""

import json
from collections import Counter
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from layerscope.csv_files import as_csv
from layerscope.files import as_json
from layerscope.profile import Profile
from layerscope.reports.findings import leading_metric
from layerscope.reports.grouping import (
    are_numbers,
    best_trial,
    is_scored,
    mean_score,
    named_apart,
    sharing,
)
from layerscope.reports.objectives import Objective
from layerscope.reports.sections import Presenter, Presenters, Section
from layerscope.reports.sweeps import sweeps, swept_parameters
from layerscope.reports.verdicts import RULINGS
from layerscope.runs import OWN_MODEL, Run

# The plots in users' dvc.yaml files name these columns, so they are there whatever ran.
ACCURACY_COLUMNS = ["run", "width", "degree", "test_accuracy"]
DEPTH_COLUMNS = ["run", "layer", "nn_accuracy", "svm_accuracy", "kpca_error_16"]
RENAMED = {"kpca_test_error_16": "kpca_error_16"}
RUN_COLUMNS = ["run", "study", "status", "reason"]
MOST_MODEL_METRICS = 20


def exports(runs: list[Run], sections: list[Section], studies: Presenters) -> dict[str, bytes]:
    axes = sharing(*ACCURACY_COLUMNS[1:3])
    plotted = (r for r in runs if r.study != OWN_MODEL and is_scored(r) and are_numbers(axes(r)))
    accuracies = [(r.name, *axes(r), r.scores["test_accuracy"]) for r in sorted(plotted, key=axes)]
    depth, described = [], []
    for name, (run,) in named_apart(([run] for run in runs), lambda run: run.name).items():
        # A score of the user's may have the name of one of their parameters.
        scores = {f"score_{k}" if k in run.params else k: v for k, v in run.scores.items()}
        row = {
            key: str(value) if isinstance(value, list | tuple | dict) else value
            for key, value in [*sorted(run.params.items()), *sorted(scores.items())]
        }
        if profile := run.profile:
            curves = dict.fromkeys(DEPTH_COLUMNS[2:], np.full(len(profile.layers), np.nan))
            curves |= {
                RENAMED.get(m.key, m.key): profile.values(m) for m in profile.metrics if m.headline
            }
            depth += [
                {key: curve[at] for key, curve in curves.items()}
                | {"run": name, "layer": number, "layer_name": profile.layers[at]}
                for at, number in enumerate(layer_numbers(profile))
            ]
            row |= {f"last_{key}": curve[-1] for key, curve in curves.items()}
            row |= _at_best_layer(profile)
        row = {f"own_{key}" if key in RUN_COLUMNS else key: value for key, value in row.items()}
        identity = name, run.study, run.status, run.reason
        described.append(row | dict(zip(RUN_COLUMNS, identity, strict=True)))
    verdicts = [
        {"scope": section.title, **asdict(verdict)}
        for section in sections
        for verdict in section.verdicts
    ]
    return {
        "plots/accuracy.csv": as_csv(pd.DataFrame(accuracies, columns=ACCURACY_COLUMNS)),
        "plots/depth.csv": _as_table(depth, DEPTH_COLUMNS),
        "runs.csv": _as_table(described, RUN_COLUMNS),
        "verdicts.json": as_json({"verdicts": verdicts}),
        # Not `as_json`: DVC would show its format number as a metric.
        "metrics.json": (json.dumps(_metrics(runs, sections, studies), indent=1) + "\n").encode(),
    }


def layer_numbers(profile: Profile) -> range:
    """Layers count from 1, and the input is 0."""
    first = int(profile.layers[0] != "input")
    return range(first, first + len(profile.layers))


def by_layer(profile: Profile) -> pd.DataFrame:
    """Return a row for each layer, and a column for each metric."""
    layers = {"step": layer_numbers(profile), "layer": profile.layers, "width": profile.widths}
    metrics = sorted(profile.metrics, key=lambda metric: not metric.headline)
    return pd.DataFrame(layers | {metric.key: profile.values(metric) for metric in metrics})


def _at_best_layer(profile: Profile) -> dict[str, Any]:
    if (best := profile.best_layer) is None:
        return {}
    at, scores = profile.layers.index(best), (m for m in profile.metrics if m.score and m.headline)
    return {"best_layer": best} | {f"best_layer_{m.key}": profile.values(m)[at] for m in scores}


def _as_table(rows: list[dict[str, Any]], first: list[str]) -> bytes:
    columns = list(dict.fromkeys([*first, *(name for row in rows for name in row)]))
    # As objects, so that a width stays 32, not 32.0, in a column with gaps.
    return as_csv(pd.DataFrame(rows, columns=columns, dtype=object))


def _metrics(runs: list[Run], sections: list[Section], studies: Presenters) -> dict[str, Any]:
    """Few and short, since DVC gives each a column."""
    metrics: dict[str, Any] = {"runs": dict(sorted(Counter(run.status for run in runs).items()))}
    for name, trials in sweeps(runs).items():
        if numbers := _sweep_metrics(trials, studies.get(trials[0].study, Presenter())):
            metrics.setdefault("sweeps", {})[name] = numbers
    for name, study in studies.items():
        metrics |= study.metrics([run for run in runs if run.study == name])
    models = [[run] for run in runs if run.study == OWN_MODEL and run.profile]
    for name, (run,) in named_apart(models[:MOST_MODEL_METRICS], lambda run: run.name).items():
        if run.profile and (evidence := run.profile.evidence):
            best = {
                f"best_layer_{leading_metric(run.profile).score}": round(
                    evidence.scores[evidence.top], 5
                )
            }
            metrics.setdefault("models", {})[name] = best
    if outcomes := [verdict.outcome for section in sections for verdict in section.verdicts]:
        metrics["claims"] = {name.replace(" ", "_"): outcomes.count(name) for name in RULINGS}
    return metrics


def _sweep_metrics(trials: list[Run], study: Presenter) -> dict[str, Any]:
    objective = Objective.of(trials[0])
    test = objective.on_test_rows
    if (best := best_trial(trials)) is None:
        scored = test.finished(trials)
        return {f"mean_{test.key}": mean_score(scored, test.key)} if scored else {}
    scores = {s.key: mean_score([best], s.key) for s in (test, objective) if s.finished([best])}
    chosen = {key: best.setting(key) for key in study.axes or swept_parameters(trials)}
    return scores | {
        key: float(f"{value:.5g}") if isinstance(value, float) else value
        for key, value in chosen.items()
        if key not in scores and not isinstance(value, list | dict)
    }
