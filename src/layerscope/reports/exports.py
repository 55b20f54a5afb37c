"""The report's numbers for other tools: DVC's metrics and plots, and the table of runs."""

import json
from collections import Counter
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from layerscope.csv_files import as_csv
from layerscope.files import as_json
from layerscope.reports.findings import leading_metric
from layerscope.reports.grouping import best_trial, is_scored, mean_score, named_apart, sharing
from layerscope.reports.sections import Presenter, Presenters, Section
from layerscope.reports.sweeps import sweeps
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
    trials = sorted((run for run in runs if is_scored(run) and None not in axes(run)), key=axes)
    accuracies = [(run.name, *axes(run), run.scores["test_accuracy"]) for run in trials]
    depth, described = [], []
    for run in runs:
        row = {
            name: str(value) if isinstance(value, list | tuple | dict) else value
            for name, value in [*sorted(run.params.items()), *sorted(run.scores.items())]
        }
        if profile := run.profile:
            curves = dict.fromkeys(DEPTH_COLUMNS[2:], np.full(len(profile.layers), np.nan))
            curves |= {
                RENAMED.get(m.key, m.key): profile.values(m) for m in profile.metrics if m.headline
            }
            depth += [
                {name: curve[at] for name, curve in curves.items()} | {"run": run.name, "layer": at}
                for at in range(len(profile.layers))
            ]
            row |= {f"last_{name}": curve[-1] for name, curve in curves.items()}
        identity = run.name, run.study, run.status, run.reason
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
    scored = list(filter(is_scored, trials))
    if (best := best_trial(scored)) is None:
        return {"mean_test_accuracy": mean_score(scored)} if scored else {}
    scores = {name: mean_score([best], name) for name in ("test_accuracy", "validation_accuracy")}
    return scores | {key: round(best.params[key], 5) for key in study.axes}
