"""Store each layer's features, for every trained network and each of the user's models."""

import re
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

from layerscope.console import progress, say
from layerscope.errors import LayerscopeError
from layerscope.feature_files import write_features
from layerscope.files import write_json
from layerscope.pipeline.models import CAPTURE_VERSION, changed_files, model_origins, model_trials
from layerscope.pipeline.outcomes import machine, read_outcome, write_failure
from layerscope.project.fingerprints import digest, file_digest, version_key
from layerscope.project.paths import FEATURES, OUTCOME, PROVENANCE, WEIGHTS
from layerscope.project.prepared import Prepared, read_prepared
from layerscope.project.schema import Model, Params
from layerscope.project.store import Store
from layerscope.project.trials import Trial, as_index, read_trials
from layerscope.stages import run_stage


def main(params: Params) -> None:
    store, prepared = Store.of("features"), read_prepared()
    models = model_trials(params)
    for name, trial in models.items():
        if not store.find(trial.fingerprint):
            continue
        if "retry" in read_outcome(trial) or (_is_forced() and _can_be_built(params.models[name])):
            store.forget(trial.fingerprint)
    trials = {t.fingerprint: t for t in [*models.values(), *read_trials("sweep", "train")]}
    of_trial = {trial.fingerprint: trial.fingerprint for trial in models.values()}
    version = version_key("features", {"capture": CAPTURE_VERSION})
    for trial in trials.values():
        if trial.study != "model" and (weights := read_outcome(trial).get("weights")):
            of_trial[trial.fingerprint] = digest(trial.fingerprint, weights, version)

    missing = [key for key, features in of_trial.items() if not store.find(features)]
    with progress("Extracting features", len(missing)) as advance:
        for trial in map(trials.__getitem__, missing):
            extract = partial(_extract, trial, prepared[trial.data], params)
            store.make(of_trial[trial.fingerprint], extract)
            advance(1)
    index = as_index(list(models.values()), of_trial=of_trial, origins=model_origins())
    store.publish(of_trial.values(), index)


def _is_forced() -> bool:
    """DVC does not tell a stage about `--force`, so its own command line is read."""
    with suppress(psutil.Error):
        for words in (process.cmdline() for process in psutil.Process().parents()):
            if any(Path(word).stem == "dvc" for word in words[:3]):
                return any(re.fullmatch("--force(-downstream)?|-[a-z]*f[a-z]*", w) for w in words)
    return False


def _can_be_built(model: Model) -> bool:
    """A colleague may have pulled the features, and not have the weights."""
    from layerscope.pipeline.features import load_users_model

    with suppress(LayerscopeError):
        return bool(load_users_model(model))
    return False


def _extract(trial: Trial, data: Prepared, params: Params, result: Path) -> None:
    # Imported here, so that a stage with nothing to extract never loads torch.
    from layerscope.devices import keep_freed_memory, torch_device
    from layerscope.pipeline.features import load_users_model, network_features, users_features

    keep_freed_memory()
    images = data.load()
    if trial.study == "model":
        name = trial.name.removeprefix("models/")
        model = params.models[name]
        try:
            features = users_features(model, load_users_model(model), images, params.device)
        except LayerscopeError as error:
            say(f"{trial.name}: {error}")
            return write_failure(result, str(error))
        if changed := changed_files(model_origins()[name]):
            raise LayerscopeError(f"{changed[0]} has changed since the run began. Run it again.")
        write_features(result / FEATURES, features)
        outcome = {"status": "complete", "reason": "", "scores": {}, "curves": {}}
        write_json(result / OUTCOME, outcome | {"features": file_digest(result / FEATURES)})
    else:
        weights = Store.of(trial.stage).folder(trial.fingerprint, afresh=True) / WEIGHTS
        write_features(result / FEATURES, network_features(trial, weights, images, params.device))
    return write_json(result / PROVENANCE, machine() | {"device": torch_device(params.device).type})


if __name__ == "__main__":
    run_stage(main)
