"""Optuna's importances for each sweep of a report, which itself imports no Optuna."""

import optuna
from optuna.importance import FanovaImportanceEvaluator, get_param_importances

from layerscope.reports.objectives import Objective
from layerscope.reports.sweeps import sweeps, swept_parameters
from layerscope.runs import Run
from layerscope.tracking.optuna_view import axis_of, direction_of

FEWEST_TRIALS = 4


def add_importances(runs: list[Run]) -> None:
    """Give each trial those of its sweep, computed from just the runs that are shown."""
    for trials in sweeps(runs).values():
        found = importances(trials)
        for trial in trials:
            trial.importances = found


def importances(trials: list[Run]) -> dict[str, float]:
    objective = Objective.of(trials[0])
    done = objective.finished(trials)
    keys = swept_parameters(done)
    if len(done) < FEWEST_TRIALS or len(keys) < 2 or len(set(map(objective.value, done))) < 2:
        return {}
    cells = [{key: _choice(trial.setting(key)) for key in keys} for trial in done]
    axes = {key: axis_of([cell[key] for cell in cells]) for key in keys}
    study = optuna.create_study(direction=direction_of(objective.direction))
    study.add_trials(
        optuna.create_trial(params=cell, distributions=axes, value=objective.value(trial))
        for cell, trial in zip(cells, done, strict=True)
    )
    # Optuna's default, PED-ANOVA, looks at the best tenth, which in most sweeps is two trials.
    evaluator = FanovaImportanceEvaluator(n_trees=32, max_depth=8, seed=0)
    found = get_param_importances(study, evaluator=evaluator)
    return {key: float(share) for key, share in found.items()}


def _choice(value: object) -> object:
    return str(value) if isinstance(value, list | dict) else value
