"""Train the plain networks of every sweep."""

from dataclasses import asdict

from layerscope.pipeline.runner import runner_for
from layerscope.pipeline.search import TpeSearch, grid_jobs
from layerscope.project.plan import Job, check_fits_montavon
from layerscope.project.prepared import read_prepared
from layerscope.project.schema import Params
from layerscope.project.trials import as_index
from layerscope.stages import run_stage


def main(params: Params) -> None:
    prepared = read_prepared()
    if "montavon" in params.studies:
        # Its stage may run after this one, and bad input must not wait for hours of training.
        check_fits_montavon(params.montavon, prepared[params.montavon.data])
    jobs: list[Job] = []
    plans = {}
    with runner_for("sweep", params) as runner:
        for name, sweep in params.active_sweeps.items():
            if not sweep.tpe:
                cells, plans[name] = grid_jobs(name, sweep, prepared)
                jobs += cells
        runner.run(jobs, plans)
        for name, sweep in params.active_sweeps.items():
            if sweep.tpe:
                search = TpeSearch(name, sweep, sweep.tpe, prepared)
                plans[name] = search.plan
                jobs += search.run(runner)
    trials = [job.trial for job in jobs]
    index = as_index(trials, studies={name: asdict(plan) for name, plan in plans.items()})
    runner.store.publish((trial.fingerprint for trial in trials), index)


if __name__ == "__main__":
    run_stage(main)
