"""Every probe on a device against the CPU, on seeded data."""

from typing import Any

import numpy as np

from layerscope.benchmarks.inputs import synthetic_features
from layerscope.feature_files import Features
from layerscope.probes.choosing import BUILT_IN
from layerscope.profiling import probe_arrays

# Solvers stop within a tolerance, so two devices may stop at slightly different points.
ABSOLUTE_TOLERANCES = {"svm_accuracy": 0.002, "linear_accuracy": 0.002, "kpca_test_error": 0.005}
ABSOLUTE_TOLERANCES |= {"kpca_train_error": 0.01, "linear_auroc": 0.002}
ABSOLUTE_TOLERANCES |= {"linear_balanced_accuracy": 0.005, "svm_balanced_accuracy": 0.005}
RELATIVE_TOLERANCES = {"svm_support_vectors": 0.01, "linear_objective": 1e-4}
EXACT = 1e-6
# Where bandwidths tie, one test row decides between them, and the errors are compared already.
NOT_COMPARED = ("kpca_sigma",)


def awkward_features(train: int, test: int) -> Features:
    """Two layers. The second has duplicates, a constant feature and a large offset."""
    features = synthetic_features(train, test, 12, 3, layers=2, largest_share=0.3)
    for rows in (features.train["layer1"], features.test["layer1"]):
        rows[:, 0] = 7
        rows[:, 1] += 100
    copied = features.train["layer1"]
    copied[-train // 10 :] = copied[0]
    return features


def check_parity(device: str, train: int = 3000, test: int = 1000) -> list[dict[str, Any]]:
    """Return a record per probe: probe, device, agrees, and its worst metric's difference."""
    features = awkward_features(train, test)
    records = []
    for probe in BUILT_IN:
        there, here = (probe_arrays(*features, probes=[probe], device=d) for d in (device, "cpu"))
        excess, metric, difference = max(
            _difference(str(metric), there.table["value"][rows.index], rows["value"], test)
            for metric, rows in here.table.groupby("metric")
            if metric not in NOT_COMPARED
        )
        records.append(
            {
                "probe": probe,
                "device": there.provenance["device"],
                "agrees": bool(excess <= 1),
                "metric": metric,
                "difference": difference,
            }
        )
    return records


def _difference(metric: str, got: Any, expected: Any, test: int) -> tuple[float, str, float]:
    """Return the largest difference as a share of its tolerance, and as it is."""
    got, expected = np.asarray(got), np.asarray(expected)
    difference = np.nan_to_num(np.abs(got - expected), nan=np.inf)
    difference[np.isnan(got) & np.isnan(expected)] = 0
    allowed = RELATIVE_TOLERANCES.get(metric, EXACT) * np.nan_to_num(np.abs(expected)) + 1e-9
    if absolute := ABSOLUTE_TOLERANCES.get(metric.removesuffix("_low").removesuffix("_high")):
        allowed += max(absolute, 1.5 / test)
    return float((difference / allowed).max()), metric, float(difference.max())
