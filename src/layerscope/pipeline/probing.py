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
    if trial.study == "montavon":
        # Both of its splits are rows of the data set's training images.
        _, _, fit, test = partition(ImageSet.load(data.path).train_labels, trial.params["seed"])
        results.trace_samples("train", fit)
        results.trace_samples("test", test)
    if trial.study == "model":
        thumbnails = image_set_thumbnails(ImageSet.load(data.path), hardest_samples(results))
        for key, png in thumbnails.items():
            (result / f"{key.replace('/', '-')}.png").write_bytes(png)
    results.save(result)
