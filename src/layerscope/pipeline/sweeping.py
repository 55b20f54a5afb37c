"""Training a stage's sweeps: all cells of a grid, or those that TPE proposes."""

from dataclasses import asdict

from layerscope.files import read_if_whole
from layerscope.pipeline.paths import STAMPS
from layerscope.pipeline.plan import Job, Planner
from layerscope.pipeline.prepared import read_prepared
from layerscope.pipeline.rehearsals import Rehearsals
from layerscope.pipeline.runner import runner_for
from layerscope.pipeline.schema import TRAINING_STAGES, Params
from layerscope.pipeline.search import TpeSearch, grid_jobs
from layerscope.pipeline.snapshots import stored_epochs
from layerscope.pipeline.trials import as_index


def train_sweeps(stage: str, params: Params) -> None:
    prepared = read_prepared()
    rehearsals = Rehearsals(
        params, prepared, read_if_whole(STAMPS / "sweep.json").get("origins", {})
    )
    everything = [
        Planner(name, sweep, prepared, each, rehearsals.origin)
        for each in TRAINING_STAGES[TRAINING_STAGES.index(stage) :]
        for name, sweep in params.sweeps_of(each).items()
    ]
    # The later stage is planned too, since its bad input must not wait for hours of training.
    grids = {(p.stage, p.name): grid_jobs(p) for p in everything if not p.sweep.tpe}
    searches = [TpeSearch(p, p.sweep.tpe) for p in everything if p.sweep.tpe and p.stage == stage]
    jobs: list[Job] = [job for key, (own, _) in grids.items() if key[0] == stage for job in own]
    # Only what stands under `sweeps` is an Optuna study.
    plans = {key[1]: plan for key, (_, plan) in grids.items() if key[0] == stage == "sweep"}
    with runner_for(stage, params) as runner:
        runner.run(jobs, plans)
        for search in searches:
            plans[search.planner.name] = search.plan
            jobs += search.run(runner)
    trials, epochs = [job.trial for job in jobs], stored_epochs(runner.store, jobs)
    studies = {name: asdict(plan) for name, plan in plans.items()}
    index = as_index(trials, studies=studies, epochs=epochs, origins=rehearsals.used)
    snapshots = [key for keys in epochs.values() for key in keys.values()]
    runner.store.publish([*(trial.fingerprint for trial in trials), *snapshots], index)
