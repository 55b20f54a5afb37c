"""Choosing a sweep's cells: all of a grid, or those that TPE proposes."""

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
from layerscope.pipeline.outcomes import read_outcome
from layerscope.pipeline.runner import Runner
from layerscope.pipeline.studies import STATES, StudyPlan
from layerscope.project.fingerprints import digest
from layerscope.project.plan import Job, plain_job
from layerscope.project.prepared import Prepared
from layerscope.project.schema import Range, Sweep, Tpe

REAL_VALUED = ("learning_rate", "degree", "validation")
# TPE likes to repeat its best cell. After this many repeats, a random cell takes its place.
TPE_ATTEMPTS, ALL_ATTEMPTS = 5, 200


def grid_jobs(
    name: str, sweep: Sweep, prepared: dict[str, Prepared]
) -> tuple[list[Job], StudyPlan]:
    cells = sweep.grid_cells()
    varied = dict.fromkeys(["width", "degree", *sweep.grid, *(k for c in sweep.cells for k in c)])
    varied |= dict.fromkeys(["seed"] if len(sweep.seeds) > 1 else [])
    jobs: dict[str, Job] = {}
    for cell in cells:
        job = plain_job(name, sweep, cell, prepared, {key: getattr(cell, key) for key in varied})
        # Two degrees that give the same k are one experiment.
        jobs.setdefault(job.trial.fingerprint, job)
    distributions: dict[str, BaseDistribution] = {
        key: CategoricalDistribution(list(dict.fromkeys(getattr(cell, key) for cell in cells)))
        for key in varied
    }
    held_out = all(cell.validation for cell in cells)
    objective = "validation_accuracy" if held_out else "test_accuracy"
    return list(jobs.values()), _plan(name, distributions, objective, sorted(jobs))


class TpeSearch:
    """Each proposal follows from the seed and the earlier results, and from nothing else.

    So a search that runs again proposes the same cells, finds them trained, and goes on.
    """

    def __init__(self, name: str, sweep: Sweep, tpe: Tpe, prepared: dict[str, Prepared]) -> None:
        self.name, self.sweep, self.tpe, self.prepared = name, sweep, tpe, prepared
        self.space = {key: _distribution(key, axis) for key, axis in tpe.space.items()}
        corners = [plain_job(name, sweep, cell, prepared, {}) for cell in sweep.corner_cells()]
        self.plan = _plan(name, self.space, "validation_accuracy", [j.trial.key for j in corners])
        self.samplers = TPESampler(seed=sweep.seed, constant_liar=True), RandomSampler(sweep.seed)
        self.study = optuna.create_study(direction="maximize")
        self.tried: set[object] = set()
        self.curves: list[tuple[float, ...]] = []

    def run(self, runner: Runner) -> list[Job]:
        jobs: list[Job] = []
        while count := min(self.tpe.parallel, self.tpe.trials - len(jobs)):
            batch = list(filter(None, (self._propose() for _ in range(count))))
            if not batch:
                say(f"{self.name}: the search space has only {len(jobs)} different cells.")
                break
            runner.run([job for _, job in batch], {self.name: self.plan})
            for asked, job in batch:
                self._tell(asked, read_outcome(job.trial))
                jobs.append(job)
        return jobs

    def _propose(self) -> tuple[optuna.Trial, Job] | None:
        rivals = tuple(self.curves) if self.tpe.pruning else ()
        for attempt in range(ALL_ATTEMPTS):
            self.study.sampler = self.samplers[attempt >= TPE_ATTEMPTS]
            asked = self.study.ask(self.space)
            cell = self.sweep.cell(asked.params)
            job = plain_job(self.name, self.sweep, cell, self.prepared, asked.params, rivals)
            experiment = replace(job.settings, rivals=()), cell.data  # type: ignore[arg-type]
            if experiment not in self.tried:
                self.tried.add(experiment)
                return asked, job
            self.study.tell(asked, state=TrialState.FAIL)
        return None

    def _tell(self, asked: optuna.Trial, outcome: dict[str, Any]) -> None:
        curve = outcome["curves"].get("validation_accuracy", [])
        for epoch, value in enumerate(curve):
            asked.report(value, epoch)
        if outcome["status"] == "complete":
            self.curves.append(tuple(curve))
            self.study.tell(asked, curve[-1])
        else:
            self.study.tell(asked, state=STATES[outcome["status"]])


def _distribution(key: str, axis: Range | list[Any]) -> BaseDistribution:
    if not isinstance(axis, Range):
        return CategoricalDistribution(axis)
    if key in REAL_VALUED:
        return FloatDistribution(axis.low, axis.high, log=axis.log)
    return IntDistribution(int(axis.low), int(axis.high), log=axis.log)


def _plan(name: str, space: dict[str, BaseDistribution], objective: str, cells: Any) -> StudyPlan:
    distributions = {key: distribution_to_json(value) for key, value in space.items()}
    return StudyPlan(f"{name}-{digest(distributions, cells)[:6]}", distributions, objective)
