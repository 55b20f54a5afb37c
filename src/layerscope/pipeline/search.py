"""Choosing a sweep's cells: all of a grid, or those that TPE proposes."""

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
from layerscope.files import digest
from layerscope.pipeline.outcomes import read_outcome
from layerscope.pipeline.plan import Job, Planner
from layerscope.pipeline.runner import Runner
from layerscope.pipeline.schema import Range, Sweep, Tpe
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
    jobs: dict[str, Job] = {}
    for cell in cells:
        job = planner.job(cell, {key: getattr(cell, key) for key in varied})
        # Two degrees that give the same k are one experiment.
        jobs.setdefault(job.trial.fingerprint, job)
    distributions: dict[str, BaseDistribution] = {
        key: CategoricalDistribution(
            [*{repr(getattr(c, key)): getattr(c, key) for c in cells}.values()]
        )
        for key in varied
    }
    held_out = all(cell.is_validated() for cell in cells)
    objective = "validation_accuracy" if held_out else "test_accuracy"
    return list(jobs.values()), _plan(planner.name, distributions, objective, sorted(jobs))


class TpeSearch:
    """Each proposal follows from the seed and the earlier results, and from nothing else.

    So a search that runs again proposes the same cells, finds them trained, and goes on.
    """

    def __init__(self, planner: Planner, tpe: Tpe) -> None:
        self.planner, self.tpe, sweep = planner, tpe, planner.sweep
        self.space = {key: _distribution(sweep, key, axis) for key, axis in tpe.space.items()}
        corners = [planner.job(cell, {}).trial.key for cell in sweep.corner_cells()]
        self.plan = _plan(planner.name, self.space, "validation_accuracy", corners)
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
            runner.run([job for _, job in batch], {self.planner.name: self.plan})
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
        curve = outcome["curves"].get("validation_accuracy", [])
        for epoch, value in enumerate(curve):
            asked.report(value, epoch)
        if outcome["status"] == "complete":
            self.curves.append(tuple(curve))
            self.study.tell(asked, curve[-1])
        else:
            self.study.tell(asked, state=STATES[outcome["status"]])


def _distribution(sweep: Sweep, key: str, axis: Range | list[Any]) -> BaseDistribution:
    if not isinstance(axis, Range):
        return CategoricalDistribution(axis)
    if isinstance(getattr(sweep.cell({key: axis.low}), key), float):
        return FloatDistribution(axis.low, axis.high, log=axis.log)
    return IntDistribution(int(axis.low), int(axis.high), log=axis.log)


def _plan(name: str, space: dict[str, BaseDistribution], objective: str, cells: Any) -> OptunaPlan:
    distributions = {key: distribution_to_json(value) for key, value in space.items()}
    return OptunaPlan(f"{name}-{digest(distributions, cells)[:6]}", distributions, objective)
