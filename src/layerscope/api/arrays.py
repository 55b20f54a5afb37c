"""Probing and comparing features from anywhere. Nothing here imports torch or MLflow."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from layerscope.api.profile import Profile
from layerscope.errors import LayerscopeError
from layerscope.feature_files import Features
from layerscope.probes.cka import cka_matrix
from layerscope.probes.run import run_probes
from layerscope.runs import Run

Layers = Mapping[str, Any]
Compared = Layers | tuple[Layers, Any] | Features


def probe_arrays(
    train: Layers,
    train_labels: Any,
    test: Layers,
    test_labels: Any,
    *,
    probes: Sequence[str] | None = None,
    device: str = "auto",
    seed: int = 0,
    max_rows: int | None = None,
    name: str = "features",
) -> Profile:
    """Profile `{layer name: array of n rows}`, given in depth order.

    probes: the names to run; without it, all but the costly `svm` and `kpca`.
    max_rows: probe a seeded, stratified sample of at most this many rows of each split.
    name: what the report and MLflow call this profile.
    """
    features = Features(train, train_labels, test, test_labels)
    results = run_probes(features, probes=probes, device=device, seed=seed, max_rows=max_rows)
    params = {"seed": seed} | ({"max_rows": max_rows} if max_rows else {})
    return Profile(Run(name, "model", params=params, results=results))


def compare(
    features_a: Compared,
    features_b: Compared,
    *,
    device: str = "auto",
) -> pd.DataFrame:
    """Return the linear CKA of each layer of one model (rows) with each of another (columns).

    Both must hold the same samples in the same order. Given the (features, labels) pairs that
    `extract` returns, the labels are checked for that.
    Of `load_features`' result, the test rows count.
    """
    (a, labels_a), (b, labels_b) = _with_labels(features_a), _with_labels(features_b)
    if labels_a is not None and labels_b is not None and not np.array_equal(labels_a, labels_b):
        raise LayerscopeError("The labels differ. Extract both from the same rows in one order.")
    return pd.DataFrame(cka_matrix(a, b, device), index=list(a), columns=list(b))


def _with_labels(side: Compared) -> tuple[Layers, Any]:
    if isinstance(side, Features):
        return side.test, side.test_labels
    return side if isinstance(side, tuple) else (side, None)
