"""One network with everything known about it: what goes into MLflow, and what a report shows."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from layerscope.results import ProbeResults

Study = Literal["oyallon", "montavon", "model"]
Status = Literal["complete", "pruned", "failed", "running", "missing"]


@dataclass
class Run:
    """`params` and `scores` hold, by study:

    oyallon   params: sweep, dataset, data_hash, recipe, budget (such as "4 epochs"), batch_size,
              learning_rate, validation (share of rows held out), width (K), k, degree (k/K),
              nonlinearity, depth, seed. `dataset` is "cifar10" or "cifar100" only for the whole
              official set, which is all that published numbers may stand beside.
              scores: test_accuracy, test_rows, parameters, images_per_second, and
              validation_accuracy if rows were held out. A pruned or failed trial has no test score.
    montavon  params: dataset, data_hash, budget, network, training, seed.
              scores: test_accuracy on its own task (balanced, for `alternate`), test_rows.
    model     params: whatever describes the user's model and data.
    """

    name: str
    study: Study
    status: Status = "complete"
    reason: str = ""  # why it failed or is missing
    params: dict[str, Any] = field(default_factory=dict)
    scores: dict[str, float] = field(default_factory=dict)
    results: ProbeResults | None = None
    baseline: ProbeResults | None = None  # the same model with untrained weights
    receptive_fields: np.ndarray | None = None  # (components, height, width)
    thumbnails: dict[str, bytes] = field(default_factory=dict)  # "train/17": a PNG file
    notes: list[str] = field(default_factory=list)  # on its data
    group: str = ""  # the same for the trials of one sweep with one set of shared settings
