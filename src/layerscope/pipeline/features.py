"""Storing each layer's features, for the studies' networks and for the user's models."""

import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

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
from layerscope.options import CAPTURE, Options
from layerscope.pipeline import models
from layerscope.pipeline.delegating import delegate
from layerscope.pipeline.errands import Errand
from layerscope.pipeline.fingerprints import version_key
from layerscope.pipeline.isolation import isolated, library_of
from layerscope.pipeline.origins import Origin, as_users_errors, changed_files, check_unchanged
from layerscope.pipeline.outcomes import machine, read_outcome, write_failure
from layerscope.pipeline.prepared import read_prepared
from layerscope.pipeline.schema import TRAINING_STAGES, Params
from layerscope.pipeline.store import Store
from layerscope.pipeline.trials import as_index, read_index, read_trials
from layerscope.runs import OWN_MODEL, Trial
from layerscope.studies import STUDIES
from layerscope.studies.custom.study import CUSTOM

EPOCH_ROWS = 2000


def store_features(params: Params) -> None:
    store, own = Store.of("features"), models.model_trials(params)
    for name, trial in own.items():
        model = params.models[name]
        if store.find(trial.fingerprint) and (
            "retry" in read_outcome(trial)
            or (_is_forced() and isolated(models.can_build, model.model, model.weights))
        ):
            store.forget(trial.fingerprint)
    work = {trial.fingerprint: _model_errand(trial, params) for trial in own.values()}
    trained, snapshots = read_trials(*TRAINING_STAGES), read_index("sweep").get("epochs", {})
    of_trial = {trial.fingerprint: trial.fingerprint for trial in own.values()}
    of_epoch: dict[str, dict[str, str]] = defaultdict(dict)
    shared: dict[str, Options] = {}

    def planned(trial: Trial, stored: str, options: Options, is_sample: bool) -> str:
        """`stored` is the key of the weights."""
        version = version_key("features", {"capture": models.CAPTURE_VERSION})
        chosen = [options.chosen(CAPTURE)] if is_sample else []
        key = digest(stored, read_outcome(trial)["weights"], version, *chosen)
        if (found := store.find(key)) and (found / OUTCOME).exists():
            store.forget(key)  # Only a failure leaves an outcome here.
        work[key] = _network_errand(key, trial, stored, options, is_sample)
        return key

    for trial in (trial for trial in trained if read_outcome(trial).get("weights")):
        options = params.options_for(trial)
        if shared.setdefault(trial.fingerprint, options) != options:
            raise LayerscopeError(
                f"Another sweep has the trial {trial.name} too, but another `probe`."
            )
        of_trial[trial.fingerprint] = planned(
            trial, trial.fingerprint, options, trial.study == CUSTOM
        )
        for epoch, stored in snapshots.get(trial.fingerprint, {}).items():
            of_epoch[trial.fingerprint][epoch] = planned(trial, stored, for_epochs(options), True)
    delegate("Extracting features", store, work.values(), params)
    missing = [key for key in work if not store.find(key)]
    with progress("Extracting features", len(missing)) as advance:
        for key in missing:
            store.make(key, work[key].write)
            advance(1)
    index = as_index(
        list(own.values()), of_trial=of_trial, of_epoch=of_epoch, origins=models.model_origins()
    )
    store.publish(work, index)


def for_epochs(options: Options) -> Options:
    """Return the options of `probe_epochs`. Like a Monitor's, they give the same rows each time."""
    rows = min(options.max_rows or EPOCH_ROWS, EPOCH_ROWS)
    return replace(options, max_rows=rows, baseline=False, maps=False)


def analysed(trial: Trial, options: Options | None = None) -> Source:
    """Return the rows whose features are stored. Of a paper's network, those are all."""
    source = read_prepared()[trial.data].source()
    if trial.study == OWN_MODEL:
        return source.sampled(trial.params.get("max_rows"), trial.params.get("seed", 0))
    if trial.study == CUSTOM and options:
        return source.sampled(options.max_rows, options.seed)
    return STUDIES[trial.study].analysed(source, trial.params)


def _is_forced() -> bool:
    """DVC does not tell a stage about `--force`, so its own command line is read."""
    with suppress(psutil.Error):
        for words in (process.cmdline() for process in psutil.Process().parents()):
            if any(Path(word).stem == "dvc" for word in words[:3]):
                return any(re.fullmatch("--force(-downstream)?|-[a-z]*f[a-z]*", w) for w in words)
    return False


def _network_errand(
    key: str, trial: Trial, stored: str, options: Options, is_sample: bool
) -> Errand:
    code: Origin = {"read": read_outcome(trial).get("read", {})}
    write = partial(_of_network, trial, code, stored, options, is_sample)
    data, preload = read_prepared()[trial.data], library_of(trial.params.get("model", ""))
    weights = [(trial.stage, stored)]
    return Errand(trial.name, "features", key, write, data, weights, list(code["read"]), preload)


def _of_network(
    trial: Trial, code: Origin, stored: str, options: Options, is_sample: bool, result: Path
) -> None:
    weights = Store.of(trial.stage).folder(stored, afresh=True) / WEIGHTS
    if trial.study != CUSTOM:
        return _capture_ours(trial, weights, options, is_sample, result)
    check_unchanged(code)
    try:
        preload = library_of(trial.params["model"])
        isolated(_capture_users, trial, weights, options, is_sample, result, preload=preload)
    except LayerscopeError as error:
        write_failure(result, str(error))
    return check_unchanged(code)


def _capture(trial: Trial, weights: Path, options: Options, is_sample: bool, result: Path) -> None:
    # Imported here, so that a stage with nothing to extract never loads torch.
    from layerscope.capture.sources import source_features

    study, provenance = STUDIES[trial.study], _start(options.device)
    model, source = study.read(weights), analysed(trial)
    options = options if is_sample else replace(options, max_rows=None)
    source = source.sampled(options.max_rows, options.seed)
    captured = source_features(
        model, source, replace(study.captured_with(options, model), verbose=False)
    )
    for file, features in zip((FEATURES, UNTRAINED), captured, strict=False):
        write_features(result / file, features)
    write_json(result / PROVENANCE, machine() | provenance)


def _capture_ours(
    trial: Trial, weights: Path, options: Options, is_sample: bool, result: Path
) -> None:
    from layerscope.devices import is_out_of_memory

    try:
        _capture(trial, weights, options, is_sample, result)
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        write_failure(result, "Extracting its features ran out of memory.")


def _capture_users(*arguments: Any) -> None:
    with as_users_errors():
        _capture(*arguments)


def _model_errand(trial: Trial, params: Params) -> Errand:
    name = models.model_name(trial)
    spec, origin = params.models[name].model, models.model_origins()[name]
    write = partial(_of_model, trial, spec, origin, params.options(OWN_MODEL, name))
    files = list(filter(None, [*origin.get("read", ()), origin.get("file")]))
    data = read_prepared()[trial.data]
    return Errand(trial.name, "features", trial.fingerprint, write, data, files=files)


def _of_model(trial: Trial, spec: str, origin: Origin, options: Options, result: Path) -> None:
    try:
        isolated(_extract, trial, spec, origin, options, result)
    except ModelError as error:
        say(f"{trial.name}: {error}")
        write_failure(result, str(error))


def _extract(trial: Trial, spec: str, origin: Origin, options: Options, result: Path) -> None:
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
    if changed := changed_files(origin) + changed:
        raise LayerscopeError(f"{changed[0]} has changed since the run began. Run it again.")
    outcome = {"status": "complete", "reason": "", "scores": {}, "curves": {}}
    write_json(result / OUTCOME, outcome | {"features": digest(list(map(file_digest, files)))})
    write_json(result / PROVENANCE, machine() | provenance)


def _start(device: str) -> dict[str, str]:
    from layerscope.devices import keep_freed_memory, torch_device

    keep_freed_memory()
    return {"device": torch_device(device).type}
