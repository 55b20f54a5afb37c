"""The parameters and scores that users log themselves, beside a profile or in its parent run."""

import json
from contextlib import suppress
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Run as Tracked
from mlflow.exceptions import MlflowException
from mlflow.utils.mlflow_tags import MLFLOW_PARENT_RUN_ID

from layerscope.errors import without_credentials
from layerscope.privacy import without_folders
from layerscope.runs import Run
from layerscope.tracking import layout


class OwnRuns:
    """Many profiles share a parent, which is fetched once."""

    def __init__(self, client: MlflowClient) -> None:
        self.client = client
        self._parents: dict[str, Tracked | None] = {}
        self._curves: dict[tuple[str, str], dict[int, float]] = {}

    def parent(self, tracked: Tracked) -> Tracked | None:
        tags = tracked.data.tags
        if layout.TRIAL in tags or not (run_id := tags.get(MLFLOW_PARENT_RUN_ID)):
            return None
        if run_id not in self._parents:
            self._parents[run_id] = None
            # It may have been deleted for good.
            with suppress(MlflowException):
                self._parents[run_id] = self.client.get_run(run_id)
        return self._parents[run_id]

    def complete(self, run: Run, tracked: Tracked) -> None:
        """A profile at a step also gets its parent's parameters, and its scores at that step."""
        step = run.params.get("step")
        parent = self.parent(tracked) if step is not None else None
        logged = (parent.data.params if parent else {}) | tracked.data.params
        run.params |= {
            key: _typed(text) for key, text in logged.items() if text != str(run.params.get(key))
        }
        run.scores = {key: tracked.data.metrics[key] for key in _own_scores(tracked, run)}
        for key in _own_scores(parent, run) if parent else ():
            if parent and step in (curve := self._curve(parent.info.run_id, key)):
                run.scores.setdefault(key, curve[step])

    def _curve(self, run_id: str, key: str) -> dict[int, float]:
        if (run_id, key) not in self._curves:
            points = sorted(self.client.get_metric_history(run_id, key), key=lambda p: p.timestamp)
            self._curves[run_id, key] = {point.step: point.value for point in points}
        return self._curves[run_id, key]


def _own_scores(tracked: Tracked, run: Run) -> list[str]:
    """Leave out the profile's metrics, and those that MLflow logs of the machine."""
    if not (profile := run.profile):
        return []
    ours = {*profile.table["metric"].unique(), *(metric.key for metric in profile.metrics)}
    ours |= {"untrained", "system"}
    return sorted(key for key in tracked.data.metrics if key.partition("/")[0] not in ours)


def _typed(text: str) -> Any:
    """MLflow keeps text. A number becomes one again, unless that would change how it reads."""
    with suppress(ValueError):
        if type(value := json.loads(text)) in (int, float) and str(value) == text:
            return value
    return without_folders(without_credentials(text))
