"""Putting a `Run` into MLflow. Every function here can be repeated, and logs nothing twice."""

import json
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunInfo, RunTag

from layerscope.files import FORMAT_VERSION
from layerscope.results import ProbeResults
from layerscope.runs import Run
from layerscope.tracking import layout

# (metric, x): the key of a slice. Every metric that is one number per layer is logged too.
SLICES = {
    ("kpca_test_error", 16): "kpca_test_error_16",
    ("kpca_train_error", 16): "kpca_train_error_16",
    ("local_support_vectors", 1): "local_support_vectors_1",
    ("local_support_vectors", 30): "local_support_vectors_30",
    ("intra_class_distance", None): "intra_class_distance",
}
NOT_HEADLINES = ("_low", "_high", "_rows")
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


def log_results(client: MlflowClient, info: RunInfo, run: Run, with_images: bool) -> None:
    """Log the headline metrics with the layer as the step, and the whole table as an artifact."""
    parts = {layout.RESULTS_FOLDER: run.results, layout.BASELINE_FOLDER: run.baseline}
    with TemporaryDirectory() as name:
        for part, results in parts.items():
            if results is not None:
                prefix = "" if results is run.results else "untrained/"
                log(client, info, _headlines(results, prefix))
                results.shareable(name_files=with_images).save(Path(name, part))
        for key, png in run.thumbnails.items() if with_images else ():
            path = Path(name, layout.THUMBNAILS_FOLDER, f"{key}.png")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(png)
        client.log_artifacts(info.run_id, name)


def is_local(client: MlflowClient, info: RunInfo) -> bool:
    """Whether what is logged to this run stays on this machine."""
    on_disk = str(info.artifact_uri).startswith("file:") or "://" not in str(info.artifact_uri)
    return on_disk and client.tracking_uri.startswith("sqlite:")


def _headlines(results: ProbeResults, prefix: str) -> Iterator[Point]:
    table = results.table
    scalars = table.loc[table["x"].isna() & table["label"].isna(), "metric"].unique()
    keys = {(name, None): name for name in scalars if not name.endswith(NOT_HEADLINES)} | SLICES
    first = 0 if results.layers[0] == "input" else 1
    for (metric, x), key in keys.items():
        for step, value in enumerate(results.curve(metric, x), first):
            yield prefix + key, step, float(value)


def _shortened(value: Any) -> Any:
    return value if len(str(value)) <= LONGEST_PARAMETER else f"{str(value)[:LONGEST_PARAMETER]}…"
