"""Train Montavon's networks."""

from layerscope.pipeline.runner import runner_for
from layerscope.project.plan import check_fits_montavon, montavon_job, montavon_settings
from layerscope.project.prepared import read_prepared
from layerscope.project.schema import Params
from layerscope.project.trials import as_index
from layerscope.stages import run_stage


def main(params: Params) -> None:
    jobs = []
    if "montavon" in params.studies:
        study = params.montavon
        data = read_prepared()[study.data]
        check_fits_montavon(study, data)
        jobs = [montavon_job(study, settings, data) for settings in montavon_settings(study)]
    with runner_for("train", params) as runner:
        runner.run(jobs, {})
    trials = [job.trial for job in jobs]
    runner.store.publish((trial.fingerprint for trial in trials), as_index(trials))


if __name__ == "__main__":
    run_stage(main)
