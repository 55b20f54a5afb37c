"""Where a run comes from: its data set, and its sweep's settings and winner."""

import json

from mlflow.entities import Dataset, DatasetInput, InputTag
from mlflow.entities import Run as Tracked
from mlflow.utils.mlflow_tags import MLFLOW_DATASET_CONTEXT

from layerscope.reports.objectives import Objective
from layerscope.tracking.ledger import Ledger, is_deleted, run_page
from layerscope.tracking.notes import sweep_note
from layerscope.tracking.reading import described_run


def name_data(ledger: Ledger, tracked: Tracked, name: str, path: str, md5: str) -> None:
    """Give the run its data set as an input."""
    if not (tracked.inputs and tracked.inputs.dataset_inputs):
        dataset = Dataset(name, md5, "local", json.dumps({"uri": path}))
        used = DatasetInput(dataset, [InputTag(MLFLOW_DATASET_CONTEXT, "training")])
        ledger.client.log_inputs(tracked.info.run_id, [used])


def describe_sweep(ledger: Ledger, key: str, trials: list[Tracked]) -> None:
    """Give the parent run with this key its trials' settings and their winner."""
    if not ledger.runs[key] or is_deleted(parent := ledger.runs[key][0]):
        return
    runs = list(map(described_run, trials))
    links = {run.name: run_page(tracked) for run, tracked in zip(runs, trials, strict=True)}
    study = trials[0].data.tags.get("optuna.study")
    ledger.note(parent, sweep_note(runs, links, study))
    objective = Objective.of(runs[0])
    if not study or not (ranked := objective.ranked(runs)):
        return
    ledger.tag(parent, {"optuna.study": study, "best_trial": ranked[0].name})
    for score in dict.fromkeys([objective, objective.on_test_rows]):
        name, value = f"best_{score.key}", score.value(ranked[0])
        if score.finished(ranked[:1]) and parent.data.metrics.get(name) != value:
            ledger.client.log_metric(parent.info.run_id, name, value)
