"""Optuna's storage as a view of the result files. Trials arrive finished: none stays RUNNING."""

import json
import warnings
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import json_to_distribution
from optuna.storages import RDBStorage
from optuna.trial import FrozenTrial, TrialState, create_trial
from sqlalchemy import column, table

from layerscope.files import OUTCOME, PROVENANCE, read_json
from layerscope.runs import Trial
from layerscope.tracking.databases import ensure_database
from layerscope.tracking.location import check_reachable, optuna_uri, sqlite_path

STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}
LOCK_WAIT_SECONDS = 60

optuna.logging.set_verbosity(optuna.logging.ERROR)
warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)


@dataclass(frozen=True)
class OptunaPlan:
    name: str  # it ends in a hash of the data, the search space and the code
    distributions: dict[str, str]  # as Optuna's JSON
    objective: str


def open_storage(project: Path) -> RDBStorage:
    uri = optuna_uri(project)
    check_reachable(uri)
    if path := sqlite_path(uri):
        ensure_database(path, lambda new: RDBStorage(new).engine.dispose())
        return RDBStorage(uri, {"connect_args": {"timeout": LOCK_WAIT_SECONDS}})
    return RDBStorage(uri)


def finished_trial(
    plan: OptunaPlan, trial: Trial, folder: Path, user_attrs: dict[str, Any]
) -> FrozenTrial:
    outcome = read_json(folder / OUTCOME)
    state = STATES[outcome["status"]]
    curve = outcome["curves"].get("validation_accuracy", [])
    finished = create_trial(
        state=state,
        value=outcome["scores"][plan.objective] if state == TrialState.COMPLETE else None,
        params=trial.searched,
        distributions={name: json_to_distribution(v) for name, v in plan.distributions.items()},
        intermediate_values=dict(enumerate(curve, 1)),
        user_attrs=user_attrs | outcome["scores"],
    )
    # For the dashboard's timeline.
    seconds = read_json(folder / PROVENANCE).get("seconds", 0)
    finished.datetime_start = datetime.now() - timedelta(seconds=seconds)
    return finished


class OptunaView:
    def __init__(self, storage: RDBStorage, plan: OptunaPlan) -> None:
        self.storage, self.plan = storage, plan
        self.study = optuna.create_study(
            storage=storage, study_name=plan.name, direction="maximize", load_if_exists=True
        )
        if not self.study.metric_names:
            self.study.set_metric_names([plan.objective])
        self._read()

    def record(self, trial: Trial, folder: Path, run_id: str) -> int:
        """Add the trial unless it is there, and return its number."""
        if trial.fingerprint not in self.known:
            self._read()
        if trial.fingerprint not in self.known:
            names = {"name": trial.name, "fingerprint": trial.fingerprint, "mlflow_run_id": run_id}
            self.study.add_trial(finished_trial(self.plan, trial, folder, names))
            self._read()
        stored = self.known[trial.fingerprint]
        if stored.user_attrs.get("mlflow_run_id") != run_id:
            self._name_run(stored, run_id)
        return stored.number

    def _name_run(self, stored: FrozenTrial, run_id: str) -> None:
        """Optuna has no call that changes a finished trial, and a new one would be a duplicate."""
        study = self.storage.get_study_id_from_name(self.plan.name)
        trial = self.storage.get_trial_id_from_study_id_trial_number(study, stored.number)
        attributes = table("trial_user_attributes", *map(column, ("trial_id", "key", "value_json")))
        named = (attributes.c.trial_id == trial) & (attributes.c.key == "mlflow_run_id")
        with self.storage.engine.begin() as connection:
            connection.execute(
                attributes.update().where(named).values(value_json=json.dumps(run_id))
            )

    def _read(self) -> None:
        self.known = {
            stored.user_attrs["fingerprint"]: stored
            for stored in self.study.get_trials(deepcopy=False)
            if "fingerprint" in stored.user_attrs
        }
