"""The report's numbers for other tools: DVC's metrics and plots, and the table of runs."""

import json
from collections import Counter
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from layerscope.files import as_json
from layerscope.reports.cohorts import (
    NETWORKS,
    Cell,
    best_trial,
    is_scored,
    montavon_cohorts,
    named_apart,
    sweeps,
)
from layerscope.reports.content import Section
from layerscope.reports.curves import Curves
from layerscope.reports.findings import leading_accuracy
from layerscope.reports.verdicts import OUTCOMES
from layerscope.results import as_csv
from layerscope.runs import Run

ACCURACY_COLUMNS = ["run", "width", "degree", "test_accuracy"]
DEPTH_COLUMNS = ["run", "layer", "nn_accuracy", "svm_accuracy", "kpca_error_16"]
RUN_COLUMNS = ["run", "study", "status", "reason"]
MOST_MODEL_METRICS = 20


def exports(runs: list[Run], sections: list[Section]) -> dict[str, bytes]:
    trials = [run for run in runs if run.study == "oyallon" and is_scored(run)]
    accuracies = [
        (run.name, Cell.of(run).width, Cell.of(run).degree, run.scores["test_accuracy"])
        for run in sorted(trials, key=Cell.of)
    ]

    depth, described = [], []
    for run in runs:
        row = {
            name: str(value) if isinstance(value, list | dict) else value
            for name, value in [*sorted(run.params.items()), *sorted(run.scores.items())]
        }
        if run.results is not None:
            curves = Curves(run.results)
            by_layer = curves("nn_accuracy"), curves("svm_accuracy"), curves.kpca_error()
            layers = list(enumerate(zip(*by_layer, strict=True)))
            depth += [(run.name, position, *values) for position, values in layers]
            last = zip(DEPTH_COLUMNS[2:], layers[-1][1], strict=True)
            row |= {f"last_{name}": value for name, value in last}
        identity = run.name, run.study, run.status, run.reason
        described.append(row | dict(zip(RUN_COLUMNS, identity, strict=True)))
    columns = list(dict.fromkeys([*RUN_COLUMNS, *(name for row in described for name in row)]))
    verdicts = [
        {"scope": section.title, **asdict(verdict)}
        for section in sections
        for verdict in section.verdicts
    ]
    return {
        "plots/accuracy.csv": as_csv(pd.DataFrame(accuracies, columns=ACCURACY_COLUMNS)),
        "plots/depth.csv": as_csv(pd.DataFrame(depth, columns=DEPTH_COLUMNS)),
        # As objects, so that a width stays 32, not 32.0, in a column with gaps.
        "runs.csv": as_csv(pd.DataFrame(described, columns=columns, dtype=object)),
        "verdicts.json": as_json({"verdicts": verdicts}),
        # Not `as_json`: DVC would show its format number as a metric.
        "metrics.json": (json.dumps(_metrics(runs, sections), indent=1) + "\n").encode(),
    }


def _metrics(runs: list[Run], sections: list[Section]) -> dict[str, Any]:
    """Few and short, since DVC gives each a column."""
    metrics: dict[str, Any] = {"runs": dict(sorted(Counter(run.status for run in runs).items()))}
    by_sweep = {name: _sweep_metrics(trials) for name, trials in sweeps(runs).items()}
    if any(by_sweep.values()):
        metrics["sweeps"] = {name: numbers for name, numbers in by_sweep.items() if numbers}
    for cohort in montavon_cohorts(runs)[:1]:
        for network in NETWORKS:
            if seeds := list(filter(is_scored, cohort.seeds(network, "target"))):
                metrics[network] = {"test_accuracy": _mean_accuracy(seeds)}
    models = [[run] for run in runs if run.study == "model" and run.results]
    for name, (run,) in named_apart(models[:MOST_MODEL_METRICS], lambda run: run.name).items():
        if run.results and (leading := leading_accuracy(Curves(run.results))):
            best = {"best_layer_accuracy": round(leading[2].mean, 5)}
            metrics.setdefault("models", {})[name] = best
    if outcomes := [verdict.outcome for section in sections for verdict in section.verdicts]:
        metrics["claims"] = {name.replace(" ", "_"): outcomes.count(name) for name in OUTCOMES}
    return metrics


def _mean_accuracy(runs: list[Run], score: str = "test_accuracy") -> float:
    return round(float(np.mean([run.scores[score] for run in runs])), 5)


def _sweep_metrics(trials: list[Run]) -> dict[str, float]:
    scored = list(filter(is_scored, trials))
    if (best := best_trial(scored)) is None:
        return {"mean_test_accuracy": _mean_accuracy(scored)} if scored else {}
    return {
        "test_accuracy": _mean_accuracy([best]),
        "validation_accuracy": _mean_accuracy([best], "validation_accuracy"),
        "width": Cell.of(best).width,
        "degree": round(Cell.of(best).degree, 5),
    }
