"""Probing the stored features. Each probe's part is kept, so that none is run twice."""

import json
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, get_args

import numpy as np
import pandas as pd
from safetensors.numpy import load, save

from layerscope.console import say
from layerscope.csv_files import as_csv
from layerscope.datasets.catalogue import BUILT_IN
from layerscope.datasets.token_origins import following_tokens
from layerscope.errors import LayerscopeError
from layerscope.feature_files import read_features
from layerscope.files import (
    FAILURE,
    FEATURES,
    OUTCOME,
    UNTRAINED,
    digest,
    read_json,
    write_file,
    write_json,
)
from layerscope.history import EPOCHS, HISTORY_COLUMNS
from layerscope.options import Options
from layerscope.pipeline.delegating import delegate
from layerscope.pipeline.errands import Errand
from layerscope.pipeline.features import analysed, for_epochs
from layerscope.pipeline.fingerprints import version_key
from layerscope.pipeline.origins import as_users_errors
from layerscope.pipeline.outcomes import read_outcome
from layerscope.pipeline.prepared import read_prepared
from layerscope.pipeline.schema import Params
from layerscope.pipeline.stamps import read_stamp
from layerscope.pipeline.store import Store
from layerscope.pipeline.trials import TRIAL_STAGES, read_index, read_trials
from layerscope.privacy import without_folders
from layerscope.probes import choosing
from layerscope.probes.base import Measured
from layerscope.profile import Profile
from layerscope.profiling import profile_of
from layerscope.runs import Trial

PART = "part.safetensors"


def probe_features(params: Params) -> None:
    store, index = Store.of("probes"), read_index("features")
    prepared, stamp = read_prepared(), read_stamp("probes")
    own_probes = stamp.get("probes", {})
    jobs: dict[str, ProbeJob] = {}
    for trial in read_trials(*TRIAL_STAGES):
        options = params.options_for(trial)
        # No section shows one of a study's fixed networks on its own.
        options = replace(options, maps=options.maps and trial.stage != "train")
        if options.probes != [] and read_outcome(trial)["status"] == "complete":
            # The results name a user's files, so they depend on the names as well as the pixels.
            names = None if trial.data in BUILT_IN else prepared[trial.data].origin["files"]
            job = ProbeJob(trial, index["of_trial"][trial.fingerprint], options, names, own_probes)
            for epoch, key in index.get("of_epoch", {}).get(trial.fingerprint, {}).items():
                job.epochs[int(epoch)] = ProbeJob(trial, key, for_epochs(options), None, own_probes)
            # A result whose parts were not kept could gain maps only by running its probes again.
            plain = replace(job, options=replace(options, maps=False))
            is_old = store.find(plain.fingerprint) and not all(
                map(store.find, plain.parts[FEATURES])
            )
            jobs[trial.fingerprint] = plain if is_old else job
    for job in jobs.values():
        if (found := store.find(job.fingerprint)) and (found / FAILURE).exists():
            store.forget(job.fingerprint)
    errands = [job.errand(stamp.get("files", {})) for job in jobs.values()]
    delegate("Probing", store, errands, params)
    for errand in errands:
        store.make(errand.key, errand.write)
    parts = [key for job in jobs.values() for key in job.every_part()]
    of_trial = {fingerprint: job.fingerprint for fingerprint, job in jobs.items()}
    store.publish([*of_trial.values(), *filter(store.find, parts)], {"of_trial": of_trial})


@dataclass
class ProbeJob:
    trial: Trial
    features: str  # their fingerprint
    options: Options
    file_names: str | None  # their hash
    own_probes: dict[str, Any]  # the hash of the code of each `module:Class`
    epochs: "dict[int, ProbeJob]" = field(default_factory=dict)  # those of `probe_epochs`

    @cached_property
    def names(self) -> list[str]:
        return choosing.listed_probes(self.options)

    @cached_property
    def fingerprint(self) -> str:
        epochs = {epoch: job.fingerprint for epoch, job in self.epochs.items()}
        return self._key(self.names, digest(self.file_names, epochs) if epochs else self.file_names)

    @cached_property
    def parts(self) -> dict[str, list[str]]:
        """For each file of features, the key of each probe's part."""
        files = [FEATURES, UNTRAINED][: 1 + self.options.baseline]
        return {file: [self._key([name], file) for name in self.names] for file in files}

    def _key(self, names: list[str], more: str | None) -> str:
        chosen = {"max_rows": self.options.max_rows, "seed": self.options.seed, "probes": names}
        chosen |= {"control": True} if self.options.control and "linear" in names else {}
        versions = {name: self.own_probes.get(name) for name in names}
        for name in filter(choosing.NAMED.__contains__, names):
            probe: Any = choosing.NAMED[name].configured(self.options)
            chosen |= {f"{name}_{option}": value for option, value in vars(probe).items()}
            versions[name] = probe.version
        # A model's features can change under one fingerprint, when they are recomputed by force.
        content = read_outcome(self.trial).get("features", self.features)
        return digest(content, chosen, version_key("probes", versions), more)

    def every_part(self) -> list[str]:
        every = (self, *self.epochs.values())
        return [key for job in every for keys in job.parts.values() for key in keys]

    def errand(self, files_of_probe: dict[str, list[str]]) -> Errand:
        """The keys are cached and travel with the job, so a worker needs no trial's files."""
        results = [("features", job.features) for job in (self, *self.epochs.values())]
        results += [("probes", key) for key in self.every_part()]
        files = [file for name in self.names for file in files_of_probe.get(name, ())]
        data = read_prepared()[self.trial.data]
        return Errand(
            self.trial.name, "probes", self.fingerprint, self._probe, data, results, files
        )

    def _profile(self, origins: dict[str, Any], when: str = "") -> Profile:
        store = Store.of("probes")
        stored = Store.of("features").folder(self.features, afresh=True)
        if not (stored / FEATURES).exists():
            raise LayerscopeError(read_json(stored / OUTCOME)["reason"])
        known = [
            {at: _read_part(folder) for at, key in enumerate(keys) if (folder := store.find(key))}
            for keys in self.parts.values()
        ]
        if missing := [name for at, name in enumerate(self.names) if at not in known[0]]:
            say(f"Probing {self.trial.name}{when}: {', '.join(missing)}")
        features = (read_features(stored / file) for file in self.parts)
        is_own = self.own_probes.keys() & set(self.names)
        with as_users_errors("A probe") if is_own else nullcontext():
            profile = profile_of(following_tokens(features, origins), origins, self.options, known)
        for keys, measured in zip(self.parts.values(), known, strict=True):
            for at, found in measured.items():
                store.make(keys[at], partial(_write_part, found))
        return profile

    def _probe(self, result: Path) -> None:
        splits = analysed(self.trial, self.options).splits
        try:
            profile = self._profile({name: split.origin() for name, split in splits.items()})
            tables = [
                job._profile({}, f" at epoch {epoch}").table.assign(step=epoch)
                for epoch, job in self.epochs.items()
            ]
        except LayerscopeError as error:
            say(f"{self.trial.name}: {error} The run goes on without its probes.")
            write_json(result / FAILURE, {"reason": without_folders(str(error))})
            return
        if tables:
            write_file(result / EPOCHS, as_csv(pd.concat(tables)[HISTORY_COLUMNS]))
        for name, content in profile.files().items():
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
