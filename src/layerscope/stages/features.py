"""Store each layer's features, for every trained network and each of the user's models."""

from functools import partial
from pathlib import Path

from layerscope.console import progress
from layerscope.datasets.image_set import ImageSet
from layerscope.feature_files import write_features
from layerscope.files import write_json
from layerscope.pipeline.models import model_origins, model_trials
from layerscope.pipeline.outcomes import machine, read_outcome, trial_folder
from layerscope.project.fingerprints import (
    FEATURE_CODE,
    code_digest,
    digest,
    file_digest,
)
from layerscope.project.prepared import Prepared, read_prepared
from layerscope.project.schema import Params
from layerscope.project.store import Store
from layerscope.project.trials import (
    FEATURES,
    OUTCOME,
    PROVENANCE,
    WEIGHTS,
    Trial,
    as_index,
    read_trials,
)
from layerscope.stages import run_stage


def main(params: Params) -> None:
    store, prepared, code = Store.of("features"), read_prepared(), code_digest(FEATURE_CODE)
    models = list(model_trials(params).values())
    trials = {trial.fingerprint: trial for trial in [*models, *read_trials("sweep", "train")]}
    of_trial = {trial.fingerprint: trial.fingerprint for trial in models}
    for trial in trials.values():
        if trial.study != "model" and (weights := read_outcome(trial).get("weights")):
            of_trial[trial.fingerprint] = digest(trial.fingerprint, weights, code)

    missing = [key for key, features in of_trial.items() if not store.find(features)]
    with progress("Extracting features", len(missing)) as advance:
        for trial in map(trials.__getitem__, missing):
            extract = partial(_extract, trial, prepared[trial.data], params)
            store.make(of_trial[trial.fingerprint], extract)
            advance(1)
    store.publish(of_trial.values(), as_index(models, of_trial=of_trial, origins=model_origins()))


def _extract(trial: Trial, data: Prepared, params: Params, result: Path) -> None:
    # Imported here, so that a stage with nothing to extract never loads torch.
    from layerscope.devices import keep_freed_memory, torch_device
    from layerscope.pipeline.features import network_features, users_features

    keep_freed_memory()
    images = ImageSet.load(data.path)
    if trial.study == "model":
        model = params.models[trial.name.removeprefix("models/")]
        write_features(result / FEATURES, users_features(model, images, params.device))
        outcome = {"status": "complete", "reason": "", "scores": {}, "curves": {}}
        write_json(result / OUTCOME, outcome | {"features": file_digest(result / FEATURES)})
    else:
        features = network_features(trial, trial_folder(trial) / WEIGHTS, images, params.device)
        write_features(result / FEATURES, features)
    write_json(result / PROVENANCE, machine() | {"device": torch_device(params.device).type})


if __name__ == "__main__":
    run_stage(main)
