"""Optuna's storage as a view of the result files. Trials arrive finished: none stays RUNNING."""

import json
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
    json_to_distribution,
)
from optuna.storages import RDBStorage
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState, create_trial
from sqlalchemy import column, table

from layerscope.files import OUTCOME, PROVENANCE, read_json
from layerscope.reports.grouping import are_numbers, spans_decades
from layerscope.runs import Trial
from layerscope.tracking.databases import ensure_database
from layerscope.tracking.location import check_reachable, optuna_uri, sqlite_path

STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}
LOCK_WAIT_SECONDS = 60
LINK = re.compile(r"\[Open its MLflow run\]\(\S*\)")

optuna.logging.set_verbosity(optuna.logging.ERROR)
warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)


@dataclass(frozen=True)
class OptunaPlan:
    name: str  # it ends in a hash of the data, the search space and the code
    distributions: dict[str, str]  # as Optuna's JSON
    objective: str
    direction: str = "maximize"


def open_storage(project: Path) -> RDBStorage:
    uri = optuna_uri(project)
    check_reachable(uri)
    if path := sqlite_path(uri):
        ensure_database(path, lambda new: RDBStorage(new).engine.dispose())
        return RDBStorage(uri, {"connect_args": {"timeout": LOCK_WAIT_SECONDS}})
    return RDBStorage(uri)


def direction_of(word: str) -> StudyDirection:
    return StudyDirection[word.upper()]


def axis_of(values: Sequence[Any]) -> BaseDistribution:
    """The dashboard draws categories in any order and at equal distances, so numbers are none."""
    if not are_numbers(values):
        return CategoricalDistribution(list(dict.fromkeys(values)))
    kind = IntDistribution if all(isinstance(v, int) for v in values) else FloatDistribution
    return kind(min(values), max(values), log=spans_decades(values))


def _shown(asked: Any, trained: Any, axis: Any) -> tuple[Any, BaseDistribution]:
    """Return a parameter as it was trained, such as k/K for a degree that was rounded."""
    if isinstance(axis, CategoricalDistribution):
        return trained if trained in axis.choices else asked, axis
    if not are_numbers([trained]) or (axis.log and trained <= 0):
        return asked, axis
    return trained, type(axis)(min(axis.low, trained), max(axis.high, trained), log=axis.log)


def finished_trial(
    plan: OptunaPlan,
    trial: Trial,
    folder: Path,
    axes: dict[str, BaseDistribution],
    user_attrs: dict[str, Any],
) -> FrozenTrial:
    outcome = read_json(folder / OUTCOME)
    state, curve = STATES[outcome["status"]], outcome["curves"].get(plan.objective, [])
    shown = {
        key: _shown(asked, trial.params.get(key, asked), axes[key])
        for key, asked in trial.searched.items()
    }
    finished = create_trial(
        state=state,
        # The dashboard leaves out the curve of a pruned trial that has no value.
        value=None if state == TrialState.FAIL else outcome["scores"].get(plan.objective),
        params={key: value for key, (value, _) in shown.items()},
        distributions={key: axis for key, (_, axis) in shown.items()},
        intermediate_values=dict(enumerate(curve, 1)),
        user_attrs=user_attrs
        | outcome["scores"]
        | ({"reason": outcome["reason"]} if outcome["reason"] else {}),
    )
    # For the dashboard's timeline.
    seconds = read_json(folder / PROVENANCE).get("seconds", 0)
    finished.datetime_start = datetime.now() - timedelta(seconds=seconds)
    return finished


class OptunaView:
    def __init__(self, storage: RDBStorage, plan: OptunaPlan) -> None:
        self.storage, self.plan = storage, plan
        self.study = optuna.create_study(
            storage=storage,
            study_name=plan.name,
            direction=direction_of(plan.direction),
            load_if_exists=True,
        )
        if not self.study.metric_names:
            self.study.set_metric_names([plan.objective])
        self.id = storage.get_study_id_from_name(plan.name)
        self.notes = storage.get_study_system_attrs(self.id)
        self._read()

    def record(self, trial: Trial, folder: Path, run_id: str, address: str | None) -> int:
        """Add the trial unless it is there, link it to its run's page, and return its number."""
        if trial.fingerprint not in self.known:
            self._read()
        if trial.fingerprint not in self.known:
            names = {"name": trial.name, "fingerprint": trial.fingerprint, "mlflow_run_id": run_id}
            self.study.add_trial(finished_trial(self.plan, trial, folder, self._axes(), names))
            self._read()
        stored = self.known[trial.fingerprint]
        if stored.user_attrs.get("mlflow_run_id") != run_id:
            self._name_run(stored, run_id)
        if address:
            self._link(stored, f"[Open its MLflow run]({address})")
        return stored.number

    def mark_as_current(self, sweep: str) -> None:
        """Say in every study of this sweep which one the project has now."""
        for other in self.storage.get_all_studies():
            if other.study_name.rpartition("-")[0] == sweep:
                is_it = other.study_name == self.plan.name
                status = "current" if is_it else f"superseded by {self.plan.name}"
                if other.user_attrs.get("status") != status:
                    self.storage.set_study_user_attr(other._study_id, "status", status)

    def _axes(self) -> dict[str, BaseDistribution]:
        axes = {key: json_to_distribution(v) for key, v in self.plan.distributions.items()}
        # Optuna refuses another kind of axis than a study has, such as one from an older release.
        stored = next(iter(self.known.values())).distributions if self.known else {}
        for key, axis in axes.items():
            if isinstance(stored.get(key), CategoricalDistribution):
                axes[key] = stored[key]
            elif isinstance(axis, CategoricalDistribution) and are_numbers(axis.choices):
                axes[key] = axis_of(axis.choices)
        return axes

    def _link(self, stored: FrozenTrial, link: str) -> None:
        """Only a note can hold a link. A host that trains need not have optuna-dashboard."""
        text, version = (f"dashboard:{stored._trial_id}:note_{key}" for key in ("str:0", "ver"))

        def linked() -> str:
            return LINK.sub(lambda _: link, self.notes.get(text, link))

        if linked() != self.notes.get(text):
            # The user may have written since they were read.
            self.notes = self.storage.get_study_system_attrs(self.id)
            changed = {text: linked(), version: self.notes.get(version, 0) + 1}
            for key, value in changed.items():
                self.storage.set_study_system_attr(self.id, key, value)
            self.notes |= changed

    def _name_run(self, stored: FrozenTrial, run_id: str) -> None:
        """Optuna has no call that changes a finished trial, and a new one would be a duplicate."""
        attributes = table("trial_user_attributes", *map(column, ("trial_id", "key", "value_json")))
        named = (attributes.c.trial_id == stored._trial_id) & (attributes.c.key == "mlflow_run_id")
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
