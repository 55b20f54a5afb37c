"""Choosing a sweep's cells: all of a grid, or those that TPE proposes."""

import json
from dataclasses import replace
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
    distribution_to_json,
)
from optuna.samplers import RandomSampler, TPESampler
from optuna.trial import TrialState

from layerscope.console import say
from layerscope.errors import LayerscopeError
from layerscope.files import digest
from layerscope.pipeline.outcomes import read_outcome
from layerscope.pipeline.plan import Job, Planner
from layerscope.pipeline.runner import Runner
from layerscope.pipeline.schema import Range, Tpe
from layerscope.studies import STUDIES
from layerscope.tracking.optuna_view import STATES, OptunaPlan

# TPE likes to repeat its best cell. After this many repeats, a random cell takes its place.
TPE_ATTEMPTS, ALL_ATTEMPTS = 5, 200


def grid_jobs(planner: Planner) -> tuple[list[Job], OptunaPlan]:
    sweep, cells = planner.sweep, planner.sweep.grid_cells()
    varied = dict.fromkeys(
        [*STUDIES[sweep.study].axes, *sweep.grid, *(k for c in sweep.cells for k in c)]
    )
    varied |= dict.fromkeys(["seed"] if len(sweep.seeds) > 1 else [])
    planned = [planner.job(cell, {}) for cell in cells]
    trained = [job.settings.model_dump() for job in planned]
    jobs: dict[str, Job] = {}
    for job, own in zip(planned, trained, strict=True):
        trial = replace(job.trial, searched={key: own.get(key) for key in varied})
        # Two degrees that give the same k are one experiment.
        jobs.setdefault(trial.fingerprint, replace(job, trial=trial))

    def axes(values: list[dict[str, Any]]) -> dict[str, BaseDistribution]:
        choices = {key: {repr(own.get(key)): own.get(key) for own in values} for key in varied}
        return {key: CategoricalDistribution([*choices[key].values()]) for key in varied}

    # The study is named after the values that were asked for, as it always has been.
    plan = _plan(planner.name, axes([cell.model_dump() for cell in cells]), planned, sorted(jobs))
    return list(jobs.values()), replace(plan, distributions=_as_json(axes(trained)))


class TpeSearch:
    """Each proposal follows from the seed and the earlier results, and from nothing else.

    So a search that runs again proposes the same cells, finds them trained, and goes on.
    """

    def __init__(self, planner: Planner, tpe: Tpe) -> None:
        self.planner, self.tpe, sweep = planner, tpe, planner.sweep
        cells = sweep.corner_cells()
        corners = [planner.job(cell, {}) for cell in cells]
        values = [
            c.model_dump() | job.origin.get("arguments", {})
            for c, job in zip(cells, corners, strict=True)
        ]
        self.space = {
            key: _distribution(axis, [own[key] for own in values])
            for key, axis in tpe.space.items()
        }
        self.plan = _plan(planner.name, self.space, corners, [job.trial.key for job in corners])
        # The search and the pruning always maximise.
        self.sign = 1 if corners[0].settings.judged_by()[1] == "maximize" else -1
        seed = sweep.defaults.seed
        self.samplers = TPESampler(seed=seed, constant_liar=True), RandomSampler(seed)
        self.study = optuna.create_study(direction="maximize")
        self.tried: set[object] = set()
        self.curves: list[tuple[float, ...]] = []

    def run(self, runner: Runner) -> list[Job]:
        jobs: list[Job] = []
        while count := min(self.tpe.parallel, self.tpe.trials - len(jobs)):
            batch = list(filter(None, (self._propose() for _ in range(count))))
            if not batch:
                say(f"{self.planner.name}: the search space has only {len(jobs)} different cells.")
                break
            numbers = " to ".join(map(str, sorted({len(jobs) + 1, len(jobs) + len(batch)})))
            which = f"{self.planner.name}, trial {numbers} of {self.tpe.trials}"
            runner.run([job for _, job in batch], {self.planner.name: self.plan}, which)
            for asked, job in batch:
                self._tell(asked, read_outcome(job.trial))
                jobs.append(job)
        return jobs

    def _propose(self) -> tuple[optuna.Trial, Job] | None:
        rivals = tuple(self.curves) if self.tpe.pruning else ()
        for attempt in range(ALL_ATTEMPTS):
            self.study.sampler = self.samplers[attempt >= TPE_ATTEMPTS]
            asked = self.study.ask(self.space)
            cell = self.planner.sweep.cell(asked.params)
            job = self.planner.job(cell, asked.params, rivals)
            experiment = digest(job.settings.hashed(job.data), cell.data)
            if experiment not in self.tried:
                self.tried.add(experiment)
                return asked, job
            self.study.tell(asked, state=TrialState.FAIL)
        return None

    def _tell(self, asked: optuna.Trial, outcome: dict[str, Any]) -> None:
        curve = [self.sign * value for value in outcome["curves"].get(self.plan.objective, [])]
        for epoch, value in enumerate(curve):
            asked.report(value, epoch)
        if outcome["status"] == "complete":
            self.curves.append(tuple(curve))
            self.study.tell(asked, self.sign * outcome["scores"][self.plan.objective])
        else:
            self.study.tell(asked, state=STATES[outcome["status"]])


def _distribution(axis: Range | list[Any], examples: list[Any]) -> BaseDistribution:
    if not isinstance(axis, Range):
        # A number that remembers how it was typed cannot be sent to a worker.
        return CategoricalDistribution(json.loads(json.dumps(axis, default=str)))
    if any(isinstance(value, float) for value in examples):
        return FloatDistribution(axis.low, axis.high, log=axis.log)
    return IntDistribution(int(axis.low), int(axis.high), log=axis.log)


def _as_json(space: dict[str, BaseDistribution]) -> dict[str, str]:
    return {key: distribution_to_json(value) for key, value in space.items()}


def _plan(name: str, space: dict[str, BaseDistribution], jobs: list[Job], cells: Any) -> OptunaPlan:
    (objective, direction), *others = dict.fromkeys(job.settings.judged_by() for job in jobs)
    if others:
        raise LayerscopeError(
            f"sweeps.{name}: its cells cannot be compared, since some {direction} {objective} and "
            f"some {others[0][1]} {others[0][0]}. Make them two sweeps."
        )
    if not all(job.settings.is_validated() for job in jobs):
        objective = objective.replace("validation_", "test_")
    distributions = _as_json(space)
    # An Optuna study keeps the objective that it began with.
    judged = [objective, direction] if jobs[0].origin else []
    return OptunaPlan(
        f"{name}-{digest(distributions, cells, *judged)[:6]}", distributions, objective, direction
    )
