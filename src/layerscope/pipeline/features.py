"""Storing each layer's features, for the studies' networks and for the user's models."""

import re
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import psutil

from layerscope.console import progress, say
from layerscope.datasets.sources import Source
from layerscope.errors import LayerscopeError, ModelError
from layerscope.feature_files import write_features
from layerscope.files import (
    FEATURES,
    OUTCOME,
    PROVENANCE,
    UNTRAINED,
    WEIGHTS,
    digest,
    file_digest,
    write_json,
)
from layerscope.options import Options
from layerscope.pipeline import models
from layerscope.pipeline.fingerprints import version_key
from layerscope.pipeline.isolation import isolated
from layerscope.pipeline.outcomes import machine, read_outcome, write_failure
from layerscope.pipeline.prepared import read_prepared
from layerscope.pipeline.schema import TRAINING_STAGES, Params
from layerscope.pipeline.store import Store
from layerscope.pipeline.trials import as_index, read_trials
from layerscope.runs import OWN_MODEL, Trial
from layerscope.studies import STUDIES

NETWORK_BATCH_SIZE = 128


def store_features(params: Params) -> None:
    store, own = Store.of("features"), models.model_trials(params)
    for name, trial in own.items():
        model = params.models[name]
        if store.find(trial.fingerprint) and (
            "retry" in read_outcome(trial)
            or (_is_forced() and isolated(models.can_build, model.model, model.weights))
        ):
            store.forget(trial.fingerprint)
    work = {t.fingerprint: (t.fingerprint, partial(_of_model, t, params)) for t in own.values()}
    version = version_key("features", {"capture": models.CAPTURE_VERSION})
    for trial in read_trials(*TRAINING_STAGES):
        if weights := read_outcome(trial).get("weights"):
            key = digest(trial.fingerprint, weights, version)
            work[trial.fingerprint] = key, partial(_of_network, trial, params)
    missing = [(key, extract) for key, extract in work.values() if not store.find(key)]
    with progress("Extracting features", len(missing)) as advance:
        for key, extract in missing:
            store.make(key, extract)
            advance(1)
    of_trial = {fingerprint: key for fingerprint, (key, _) in work.items()}
    index = as_index(list(own.values()), of_trial=of_trial, origins=models.model_origins())
    store.publish(of_trial.values(), index)


def analysed(trial: Trial) -> Source:
    """Return the rows whose features are stored."""
    source = read_prepared()[trial.data].source()
    if trial.study == OWN_MODEL:
        return source.sampled(trial.params.get("max_rows"), trial.params.get("seed", 0))
    return STUDIES[trial.study].analysed(source, trial.params)


def _is_forced() -> bool:
    """DVC does not tell a stage about `--force`, so its own command line is read."""
    with suppress(psutil.Error):
        for words in (process.cmdline() for process in psutil.Process().parents()):
            if any(Path(word).stem == "dvc" for word in words[:3]):
                return any(re.fullmatch("--force(-downstream)?|-[a-z]*f[a-z]*", w) for w in words)
    return False


def _of_network(trial: Trial, params: Params, result: Path) -> None:
    # Imported here, so that a stage with nothing to extract never loads torch.
    from layerscope.capture.loading import LoadedModel
    from layerscope.capture.sources import source_features
    from layerscope.training.weights import probed_layers, read_network

    study, provenance = STUDIES[trial.study], _start(params.device)
    weights = Store.of(trial.stage).folder(trial.fingerprint, afresh=True) / WEIGHTS
    network = read_network(weights, study.network)
    options = replace(
        params.options(trial.study),
        layers=probed_layers(network),
        pool=study.pool,
        layout="BCHW",
        batch_size=NETWORK_BATCH_SIZE,
        verbose=False,
    )
    (features,) = source_features(LoadedModel(network, None), analysed(trial), options)
    write_features(result / FEATURES, features)
    write_json(result / PROVENANCE, machine() | provenance)


def _of_model(trial: Trial, params: Params, result: Path) -> None:
    name = models.model_name(trial)
    given = params.models[name].model, models.model_origins()[name]
    try:
        isolated(_extract, trial, *given, params.options(OWN_MODEL, name), result)
    except ModelError as error:
        say(f"{trial.name}: {error}")
        write_failure(result, str(error))


def _extract(
    trial: Trial, spec: str, origin: models.Origin, options: Options, result: Path
) -> None:
    source, provenance = analysed(trial), _start(options.device)
    files = [result / FEATURES, result / UNTRAINED][: 1 + options.baseline]
    try:
        loaded = models.load(spec, origin.get("file"))
        changed = [trial.name] if models.has_other_weights(loaded, spec, origin) else []
        captured = models.own_features(loaded, source, options)
        for file in [] if changed else files:
            write_features(file, next(captured))
    except LayerscopeError as error:
        raise ModelError(str(error)) from error
    if changed := models.changed_files(origin) + changed:
        raise LayerscopeError(f"{changed[0]} has changed since the run began. Run it again.")
    outcome = {"status": "complete", "reason": "", "scores": {}, "curves": {}}
    write_json(result / OUTCOME, outcome | {"features": digest(list(map(file_digest, files)))})
    write_json(result / PROVENANCE, machine() | provenance)


def _start(device: str) -> dict[str, str]:
    from layerscope.devices import keep_freed_memory, torch_device

    keep_freed_memory()
    return {"device": torch_device(device).type}
