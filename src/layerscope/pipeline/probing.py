"""Probing the stored features. Each probe's part is kept, so that none is run twice."""

import json
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, get_args

import numpy as np
from safetensors.numpy import load, save

from layerscope.console import say
from layerscope.datasets.catalogue import BUILT_IN
from layerscope.errors import LayerscopeError
from layerscope.feature_files import read_features
from layerscope.files import FAILURE, FEATURES, UNTRAINED, digest, write_file, write_json
from layerscope.options import Options
from layerscope.pipeline.features import analysed
from layerscope.pipeline.fingerprints import version_key
from layerscope.pipeline.models import as_users_errors, model_name
from layerscope.pipeline.outcomes import read_outcome
from layerscope.pipeline.prepared import read_prepared
from layerscope.pipeline.schema import Params
from layerscope.pipeline.stamps import read_stamp
from layerscope.pipeline.store import Store
from layerscope.pipeline.trials import TRIAL_STAGES, read_index, read_trials
from layerscope.privacy import without_folders
from layerscope.probes import choosing
from layerscope.probes.base import Measured
from layerscope.profiling import profile_of
from layerscope.runs import OWN_MODEL, Trial

PART = "part.safetensors"


def probe_features(params: Params) -> None:
    store, features = Store.of("probes"), read_index("features")["of_trial"]
    prepared, own_probes = read_prepared(), read_stamp("probes").get("probes", {})
    jobs: dict[str, ProbeJob] = {}
    for trial in read_trials(*TRIAL_STAGES):
        options = params.options(trial.study, model_name(trial))
        if options.probes != [] and read_outcome(trial)["status"] == "complete":
            # The results name a user's files, so they depend on the names as well as the pixels.
            names = None if trial.data in BUILT_IN else prepared[trial.data].origin["files"]
            jobs[trial.fingerprint] = ProbeJob(
                trial, features[trial.fingerprint], options, names, own_probes
            )
    for job in jobs.values():
        job.run(store)
    parts = [key for job in jobs.values() for keys in job.parts.values() for key in keys]
    of_trial = {fingerprint: job.fingerprint for fingerprint, job in jobs.items()}
    store.publish([*of_trial.values(), *filter(store.find, parts)], {"of_trial": of_trial})


@dataclass
class ProbeJob:
    trial: Trial
    features: str  # their fingerprint
    options: Options
    file_names: str | None  # their hash
    own_probes: dict[str, Any]  # the hash of the code of each `module:Class`

    @cached_property
    def names(self) -> list[str]:
        return choosing.probe_list(self.options.probes)

    @cached_property
    def fingerprint(self) -> str:
        return self._key(self.names, self.file_names)

    @cached_property
    def parts(self) -> dict[str, list[str]]:
        """For each file of features, the key of each probe's part."""
        files = [FEATURES, UNTRAINED][: 1 + self.options.baseline]
        return {file: [self._key([name], file) for name in self.names] for file in files}

    def _key(self, names: list[str], more: str | None) -> str:
        chosen = {"max_rows": self.options.max_rows, "seed": self.options.seed, "probes": names}
        chosen |= {"control": True} if self.options.control and "linear" in names else {}
        versions = {name: self.own_probes.get(name) for name in names}
        for name in filter(choosing.BUILT_IN.__contains__, names):
            probe: Any = choosing.BUILT_IN[name].configured(self.options)
            chosen |= {f"{name}_{option}": value for option, value in vars(probe).items()}
            versions[name] = probe.version
        # A model's features can change under one fingerprint, when they are recomputed by force.
        content = read_outcome(self.trial).get("features", self.features)
        return digest(content, chosen, version_key("probes", versions), more)

    def run(self, store: Store) -> None:
        if (found := store.find(self.fingerprint)) and (found / FAILURE).exists():
            store.forget(self.fingerprint)
        store.make(self.fingerprint, partial(self._probe, store))

    def _probe(self, store: Store, result: Path) -> None:
        known = [
            {at: _read_part(folder) for at, key in enumerate(keys) if (folder := store.find(key))}
            for keys in self.parts.values()
        ]
        if missing := [name for at, name in enumerate(self.names) if at not in known[0]]:
            say(f"Probing {self.trial.name}: {', '.join(missing)}")
        stored = Store.of("features").folder(self.features, afresh=True)
        origins = {name: split.origin() for name, split in analysed(self.trial).splits.items()}
        try:
            features = (read_features(stored / file) for file in self.parts)
            is_own = self.own_probes.keys() & set(self.names)
            with as_users_errors("A probe") if is_own else nullcontext():
                profile = profile_of(features, origins, self.options, known)
        except LayerscopeError as error:
            say(f"{self.trial.name}: {error} The run goes on without its probes.")
            write_json(result / FAILURE, {"reason": without_folders(str(error))})
            return
        for keys, measured in zip(self.parts.values(), known, strict=True):
            for at, found in measured.items():
                store.make(keys[at], partial(_write_part, found))
        # Only a model's section shows samples.
        shown = (
            profile if self.trial.study == OWN_MODEL else replace(profile, thumbnails={}, arrays={})
        )
        for name, content in shown.files().items():
            write_file(result / name, content)


def _write_part(measured: list[Measured], folder: Path) -> None:
    arrays: dict[str, np.ndarray] = {}

    def plain(value: Any) -> Any:
        if not np.ndim(value):
            return value.item()
        arrays[name := str(len(arrays))] = np.ascontiguousarray(value)
        return {"array": name}

    text = json.dumps([(type(item).__name__, item) for item in measured], default=plain)
    (folder / PART).write_bytes(save(arrays | {"text": np.frombuffer(text.encode(), np.uint8)}))


def _read_part(folder: Path) -> list[Measured]:
    arrays = load((folder / PART).read_bytes())

    kinds = {kind.__name__: kind for kind in get_args(Measured)}
    listed = json.loads(arrays["text"].tobytes(), object_hook=lambda named: arrays[named["array"]])
    return [kinds[name](*fields) for name, fields in listed]
