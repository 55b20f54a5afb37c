"""Probing one trial's stored features."""

from pathlib import Path
from typing import Any

from layerscope.api.thumbnails import image_set_thumbnails
from layerscope.datasets.image_set import ImageSet
from layerscope.feature_files import read_features
from layerscope.probes.run import run_probes
from layerscope.project.prepared import Prepared
from layerscope.project.trials import Trial
from layerscope.reports.findings import hardest_samples
from layerscope.training.partition import partition


def probe_into(
    result: Path, trial: Trial, features: Path, data: Prepared, options: dict[str, Any], device: str
) -> None:
    results = run_probes(read_features(features), device=device, **options)
    images = ImageSet.load(data.path)
    origins = {split: images.origin(split) for split in ("train", "test")}
    if trial.study == "montavon":
        # Both of its splits are rows of the data set's training images.
        _, _, fit, test = partition(images.train_labels, trial.params["seed"])
        rows, files = origins["train"]
        origins = {"train": (rows[fit], files), "test": (rows[test], files)}
    for split, origin in origins.items():
        results.trace_samples(split, *origin)
    if trial.study == "model":
        thumbnails = image_set_thumbnails(images, hardest_samples(results))
        for key, png in thumbnails.items():
            (result / f"{key.replace('/', '-')}.png").write_bytes(png)
    results.save(result)
