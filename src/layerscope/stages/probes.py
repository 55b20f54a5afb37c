"""Run each study's probes on every trial's features."""

from layerscope.pipeline.outcomes import read_outcome
from layerscope.pipeline.probing import ProbeJob
from layerscope.project.prepared import read_prepared
from layerscope.project.schema import Params
from layerscope.project.store import Store
from layerscope.project.trials import STAGE_OF_STUDY, read_index, read_trials
from layerscope.stages import run_stage


def main(params: Params) -> None:
    store, prepared = Store.of("probes"), read_prepared()
    features = read_index("features")["of_trial"]
    trials = {trial.fingerprint: trial for trial in read_trials(*STAGE_OF_STUDY.values())}
    jobs = [
        ProbeJob(trials[key], features[key], prepared[trials[key].data], params.probes)
        for key in features
        if read_outcome(trials[key])["status"] == "complete"
    ]
    jobs = [job for job in jobs if job.probes]
    for job in jobs:
        job.run(store, params.device)
    parts = [key for job in jobs for key in job.parts.values() if store.find(key)]
    of_trial = {job.trial.fingerprint: job.fingerprint for job in jobs}
    store.publish([*of_trial.values(), *parts], {"of_trial": of_trial})


if __name__ == "__main__":
    run_stage(main)
