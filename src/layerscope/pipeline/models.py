"""The user's models in params.yaml: what each is made of, and its trial."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from layerscope.console import say
from layerscope.datasets.sources import Source
from layerscope.errors import LayerscopeError, ModelError
from layerscope.feature_files import Features
from layerscope.files import digest, read_if_whole
from layerscope.options import CAPTURE, Options
from layerscope.pipeline.isolation import isolated
from layerscope.pipeline.origins import (
    Origin,
    Tried,
    as_users_errors,
    changed_files,
    hashes_of,
    lacks_something,
    settled,
    tensors_of,
)
from layerscope.pipeline.paths import INDEX, RESULTS, users_path
from layerscope.pipeline.prepared import prepare, read_prepared, source_at
from layerscope.pipeline.schema import Model, Params
from layerscope.pipeline.stamps import read_stamp
from layerscope.pipeline.watching import watching
from layerscope.privacy import without_folders
from layerscope.probes.choosing import chosen_probes
from layerscope.probes.run import run_probes
from layerscope.runs import OWN_MODEL, Trial

TRIAL_ROWS = 4
# Raise it when the same model gives other features than before.
CAPTURE_VERSION = 1


def model_origin(name: str, params: Params, data: dict[str, Any]) -> Origin:
    """Build the model, run it on a few images, and return the hashes of all that made it.

    The weights are hashed as built, so it does not matter where they came from.
    """
    model, options = params.models[name], params.options(OWN_MODEL, name)
    prepare(model.data, data)
    given = model.model, model.weights, read_prepared()[model.data].path, options

    def tried_in(folder: Path) -> Tried:
        try:
            return isolated(_try_model, folder, *given)
        except ModelError as error:
            return Tried({"model": digest(model.model), "file": model.weights, "read": {}}, error)

    stored = _stored_origin(name, model)
    origin, failure, _ = settled(f"models.{name}", tried_in, stored, "features")
    if failure:
        say(f"models.{name}: {failure} The run goes on without it.")
    elif "code" in origin:
        say("Release 0.1 stored them, so a change to the model's code since cannot be seen.")
    return origin


def _try_model(folder: Path, spec: str, weights: str | None, data: Path, options: Options) -> Tried:
    os.chdir(folder)
    source = source_at(data)
    source.train.rows, source.test.rows = source.train.rows[:TRIAL_ROWS], source.test.rows[:1]
    origin: Origin = {"model": digest(spec), "file": weights}
    failure = None
    with watching(spec) as files:
        try:
            loaded = load(spec, weights)
            origin["weights"] = _weights_digest(loaded.network)
            list(own_features(loaded, source, replace(options, device="cpu", verbose=False)))
        except LayerscopeError as error:
            failure = error
    # The weights file is in the weights' hash already.
    origin |= hashes_of(files - {users_path(weights or "")})
    return Tried(origin, failure, lacks_something(failure))


def probe_origins(params: Params) -> dict[str, Origin]:
    """Return the hashes of the code of each probe of the user's."""
    lists = [params.options(study).probes for study in params.studies]
    lists += [params.options(OWN_MODEL, name).probes for name in params.models]
    lists += [params.options(s.study, name).probes for name, s in params.sweeps_of("sweep").items()]
    specs = sorted({name for names in lists for name in names or () if ":" in name})
    return {spec: isolated(_try_probe, spec) for spec in specs}


def _try_probe(spec: str) -> Origin:
    """It runs on noise, to show what it imports and reads as it measures."""
    options = Options(probes=[spec], device="cpu")
    noise = np.random.default_rng(0).normal(size=(2, 100, 8))
    with watching(spec) as files:
        with as_users_errors(f"The probe {spec}"):
            chosen_probes(options)
        # That a probe fails on noise says nothing about real features.
        with suppress(Exception):
            run_probes(Features({"a": noise[0], "b": noise[1]}, np.arange(100) % 2), options)
    return hashes_of(files)


@as_users_errors()
def load(spec: str, weights: str | None) -> Any:
    from layerscope.capture.loading import load_model

    if weights and not users_path(weights).is_file():
        raise LayerscopeError(f"{weights} does not exist.") from FileNotFoundError()
    return load_model(spec, users_path(weights) if weights else None)


def can_build(spec: str, weights: str | None) -> bool:
    """A colleague may have pulled the features, and not have the weights."""
    with suppress(LayerscopeError):
        return bool(load(spec, weights))
    return False


def has_other_weights(loaded: Any, spec: str, origin: Origin) -> bool:
    """A model whose every build differs has no weights that could have changed."""
    now = _weights_digest(loaded.network)
    if "read" not in origin or now == origin.get("weights", now):
        return False
    return now == _weights_digest(load(spec, origin["file"]).network)


def own_features(loaded: Any, source: Source, options: Options) -> Iterator[Features]:
    from layerscope.capture.sources import source_features

    with as_users_errors():
        yield from source_features(loaded, source, options)


def _weights_digest(network: Any) -> str:
    total = hashlib.sha256()
    for name, module in network.named_modules():
        total.update(f"{name} {type(module).__name__}".encode())
    for heading, content in tensors_of(network):
        total.update(heading)
        total.update(content)
    return total.hexdigest()[:16]


def _published() -> dict[str, Any]:
    return read_if_whole(RESULTS / "features" / INDEX)


def _published_trial(name: str) -> dict[str, Any]:
    return next((t for t in _published().get("trials", ()) if t["name"] == f"models/{name}"), {})


def _stored_origin(name: str, model: Model) -> Origin | None:
    """A colleague who pulled the features needs no weights, if all that is here is unchanged."""
    with suppress(KeyError):
        origin, trial = _published()["origins"][name], _published_trial(name)
        same = origin.get("model", digest(trial["params"]["model"])) == digest(model.model)
        was_built = "weights" in origin or "read" not in origin
        if same and was_built and origin.get("file") == model.weights:
            return None if changed_files(origin) else origin
    return None


def model_origins() -> dict[str, Origin]:
    return read_stamp("features")["models"]


def model_name(trial: Trial) -> str:
    return trial.name.partition("/")[2]


def model_trials(params: Params) -> dict[str, Trial]:
    trials, prepared, origins = {}, read_prepared(), model_origins()
    for name, model in params.models.items():
        data, origin = prepared[model.data], origins[name]
        described = {"model": without_folders(model.model), "pool": Options.pool}
        described |= {"dataset": data.name, "data_hash": data.content_hash}
        described |= params.options(OWN_MODEL, name).chosen(CAPTURE)
        fingerprint = digest(name, described, origin, CAPTURE_VERSION)
        # Only release 0.1 wrote origins without `read`. Its features, of all rows, stand in for
        # weights that are not on this machine.
        unsampled = {k: v for k, v in described.items() if k not in ("max_rows", "seed")}
        if "read" not in origin and _published_trial(name).get("params") == unsampled:
            fingerprint, described = _published_trial(name)["fingerprint"], unsampled
        trials[name] = Trial(
            f"models/{name}",
            OWN_MODEL,
            fingerprint,
            "models",
            digest("models"),
            model.data,
            described,
            stage="features",
        )
    return trials
