"""Probing one trial's stored features. Each probe's part is kept, so that none is run twice."""

import json
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load, save

from layerscope.api.thumbnails import image_set_thumbnails
from layerscope.console import say
from layerscope.datasets.catalogue import BUILT_IN
from layerscope.errors import LayerscopeError
from layerscope.feature_files import read_features
from layerscope.files import write_json
from layerscope.pipeline.outcomes import read_outcome
from layerscope.probes.base import Measurement, Value
from layerscope.probes.names import DEFAULT_PROBES
from layerscope.probes.run import probe_classes, run_probes
from layerscope.project.fingerprints import digest, version_key
from layerscope.project.paths import FAILURE, FEATURES
from layerscope.project.prepared import Prepared
from layerscope.project.schema import Probing
from layerscope.project.store import Store
from layerscope.project.trials import Trial
from layerscope.reports.findings import hardest_samples
from layerscope.training.partition import partition

PART = "part.safetensors"


@dataclass
class ProbeJob:
    trial: Trial
    features: str  # their fingerprint
    data: Prepared
    settings: Probing

    @cached_property
    def probes(self) -> dict[str, int]:
        """The version of each."""
        names = getattr(
            self.settings, "models" if self.trial.study == "model" else self.trial.study
        )
        names = list(DEFAULT_PROBES) if names is None else names
        kinds = probe_classes(names) if names else []
        return {name: kind.version for name, kind in zip(dict.fromkeys(names), kinds, strict=True)}

    @cached_property
    def parts(self) -> dict[str, str]:
        return {name: self._key([name], "part") for name in self.probes}

    @cached_property
    def fingerprint(self) -> str:
        # The results name a user's files, so they depend on the names as well as the pixels.
        files = None if self.data.key in BUILT_IN else self.data.origin["files"]
        return self._key(list(self.probes), files)

    def _options(self, names: list[str]) -> dict[str, Any]:
        keys = {"max_rows", "seed", *(["svm_c"] if "svm" in names else [])}
        return self.settings.model_dump(include=keys) | {"probes": names}

    def _key(self, names: list[str], more: str | None) -> str:
        # A model's features can change under one fingerprint, when they are recomputed by force.
        content = read_outcome(self.trial).get("features", self.features)
        versions = version_key("probes", {name: self.probes[name] for name in names})
        return digest(content, self._options(names), versions, more)

    def run(self, store: Store, device: str) -> None:
        if (found := store.find(self.fingerprint)) and (found / FAILURE).exists():
            store.forget(self.fingerprint)
        store.make(self.fingerprint, partial(self._probe, store, device))

    def _probe(self, store: Store, device: str, result: Path) -> None:
        stored = {name: store.find(key) for name, key in self.parts.items()}
        known = {name: _read_part(folder) for name, folder in stored.items() if folder}
        if missing := [name for name in self.probes if name not in known]:
            say(f"Probing {self.trial.name}: {', '.join(missing)}")
        features = read_features(Store.of("features").folder(self.features, afresh=True) / FEATURES)
        try:
            options = self._options(list(self.probes))
            results = run_probes(features, device=device, known=known, **options)
        except LayerscopeError as error:
            say(f"{self.trial.name}: {error} The run goes on without its probes.")
            write_json(result / FAILURE, {"reason": str(error)})
            return
        for name in missing:
            store.make(self.parts[name], partial(_write_part, known[name]))

        images = self.data.load()
        origins = {split: images.origin(split) for split in ("train", "test")}
        if self.trial.study == "montavon":
            # Both of its splits are rows of the data set's training images.
            _, _, fit, test = partition(images.train_labels, self.trial.params["seed"])
            rows, files = origins["train"]
            origins = {"train": (rows[fit], files), "test": (rows[test], files)}
        for split, origin in origins.items():
            results.trace_samples(split, *origin)
        if self.trial.study == "model":
            for key, png in image_set_thumbnails(images, hardest_samples(results)).items():
                (result / f"{key.replace('/', '-')}.png").write_bytes(png)
        results.save(result)


def _write_part(measured: Measurement, folder: Path) -> None:
    described = json.dumps([measured.values, measured.notes], default=lambda array: array.tolist())
    arrays = {"/".join(key): np.ascontiguousarray(v) for key, v in measured.columns.items()}
    arrays["values"] = np.frombuffer(described.encode(), np.uint8)
    (folder / PART).write_bytes(save(arrays))


def _read_part(folder: Path) -> Measurement:
    arrays = load((folder / PART).read_bytes())
    values, notes = json.loads(arrays.pop("values").tobytes())
    columns = {(key.partition("/")[0], key.partition("/")[2]): v for key, v in arrays.items()}
    return Measurement([(position, Value(*value)) for position, value in values], columns, notes)
