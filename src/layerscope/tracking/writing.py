"""Putting a `Run` into MLflow. Every function here can be repeated, and logs nothing twice."""

import json
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunInfo, RunTag

from layerscope.csv_files import as_csv
from layerscope.files import FORMAT_VERSION
from layerscope.history import curve_points
from layerscope.profile import Profile
from layerscope.reports.exports import by_layer, layer_numbers
from layerscope.reports.page import render_report
from layerscope.runs import OWN_MODEL, Run
from layerscope.tracking import layout

NOT_LOGGED = ("_low", "_high", "_rows")
LONGEST_PARAMETER = 500

Point = tuple[str, int, float]  # key, step, value


def summary_tags(run: Run) -> dict[str, str]:
    summary = {
        "format": FORMAT_VERSION,
        "status": run.status,
        "reason": run.reason,
        "params": {name: _shortened(value) for name, value in run.params.items()},
        "scores": run.scores,
    }
    return {layout.STUDY: run.study, layout.SUMMARY: json.dumps(summary, default=str)}


def log(
    client: MlflowClient,
    info: RunInfo,
    points: Iterable[Point] = (),
    params: dict[str, Any] | None = None,
    tags: dict[str, Any] | None = None,
) -> None:
    # The store drops a point that it has, if its time is the same too.
    metrics = [
        Metric(key, value, info.start_time, step)
        for key, step, value in points
        if math.isfinite(value)
    ]
    client.log_batch(
        info.run_id,
        metrics,
        [Param(name, str(_shortened(value))) for name, value in (params or {}).items()],
        [RunTag(name, str(value)) for name, value in (tags or {}).items()],
        synchronous=True,
    )


def log_results(client: MlflowClient, info: RunInfo, run: Run, files: dict[str, bytes]) -> None:
    """Log a run's metrics by layer and by step, and its profile's files, table and figures."""
    profile = run.profile
    assert profile is not None
    log(client, info, _by_layer(profile, ""))
    if profile.untrained:
        log(client, info, _by_layer(profile.untrained, "untrained/"))
    if run.history is not None:
        log(client, info, curve_points(run.history, profile.metrics))
    files = files | {
        layout.LAYERS: as_csv(by_layer(profile)),
        # A trial's page is that of its profile, and not of a sweep of one.
        "report.html": render_report([replace(run, study=OWN_MODEL)]).encode(),
    }
    log_files(client, info, {f"{layout.RESULTS_FOLDER}/{name}": v for name, v in files.items()})


def log_files(client: MlflowClient, info: RunInfo, files: dict[str, bytes]) -> None:
    with TemporaryDirectory() as folder:
        for name, content in files.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(content)
        client.log_artifacts(info.run_id, folder)


def is_local(client: MlflowClient, info: RunInfo) -> bool:
    """Whether what is logged to this run stays on this machine."""
    on_disk = str(info.artifact_uri).startswith("file:") or "://" not in str(info.artifact_uri)
    return on_disk and client.tracking_uri.startswith("sqlite:")


def _by_layer(profile: Profile, prefix: str) -> Iterator[Point]:
    """Yield the declared metrics, and any other that is one number for each layer."""
    table = profile.table
    others = table.loc[table["x"].isna() & table["label"].isna(), "metric"].unique()
    curves = {name: profile.values(name) for name in others if not name.endswith(NOT_LOGGED)}
    curves |= {metric.key: profile.values(metric) for metric in profile.metrics}
    for key, values in curves.items():
        for step, value in zip(layer_numbers(profile), values, strict=True):
            yield prefix + key, step, float(value)


def _shortened(value: Any) -> Any:
    return value if len(str(value)) <= LONGEST_PARAMETER else f"{str(value)[:LONGEST_PARAMETER]}…"
