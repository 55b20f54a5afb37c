"""Every probe on a device against the CPU, on seeded data."""

from typing import Any

import numpy as np

from layerscope.benchmarks.inputs import synthetic_features
from layerscope.feature_files import Features
from layerscope.probes.choosing import BUILT_IN
from layerscope.profile import Profile
from layerscope.profiling import probe_arrays

# Solvers stop within a tolerance, so two devices may stop at slightly different points.
ABSOLUTE_TOLERANCES = {"svm_accuracy": 0.002, "linear_accuracy": 0.002, "kpca_test_error": 0.005}
ABSOLUTE_TOLERANCES |= {"kpca_train_error": 0.01, "linear_auroc": 0.002}
ABSOLUTE_TOLERANCES |= {"linear_balanced_accuracy": 0.005, "svm_balanced_accuracy": 0.005}
RELATIVE_TOLERANCES = {"svm_support_vectors": 0.01, "linear_objective": 1e-4}
# This is for the other scores of a linear probe.
LINEAR_TOLERANCE = 0.005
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
    """Return a record per case: probe, device, agrees, and its worst metric's difference."""
    records = []
    for case, (features, options) in _cases(train, test).items():
        options.setdefault("maps", False)
        there, here = (probe_arrays(*features, device=each, **options) for each in (device, "cpu"))
        differences = [
            _difference(str(metric), there.table["value"][rows.index], rows["value"], test)
            for metric, rows in here.table.groupby("metric")
            if metric not in NOT_COMPARED
        ]
        excess, metric, difference = max(differences + _map_differences(there, here))
        records.append(
            {
                "probe": case,
                "device": there.provenance["device"],
                "agrees": bool(excess <= 1),
                "metric": metric,
                "difference": difference,
            }
        )
    return records


def _cases(train: int, test: int) -> dict[str, tuple[Features, dict[str, Any]]]:
    """Each probe on classes, and then the default probes on each other kind of target."""
    features, plain = awkward_features(train, test), synthetic_features(train, test, 12, 3)
    values = [rows["layer0"][:, 2:5] ** 2 for rows in (features.train, features.test)]
    numbers, columns = (
        Features(features.train, target(values[0]), features.test, target(values[1]))
        for target in (lambda v: v[:, 0], lambda v: (v > 0.5).astype(int))
    )
    unsplit = Features(features.train, features.train_labels, None, None)
    return {probe: (features, {"probes": [probe]}) for probe in BUILT_IN} | {
        "regression": (numbers, {"task": "regression"}),
        "multi-label": (columns, {}),
        "no labels": (Features(features.train, None, features.test, None), {}),
        "groups": (unsplit, {"probes": ["linear", "knn"], "groups": np.arange(train) // 5}),
        "maps": (plain, {"probes": ["knn"], "maps": True}),
    }


def _map_differences(there: Profile, here: Profile) -> list[tuple[float, str, float]]:
    """A layout changes with rounding. Its neighbours, and how many of them it keeps, do not."""
    if "map/points" not in here.arrays:
        return []
    moved = float(np.mean(there.arrays["map/neighbours"] != here.arrays["map/neighbours"]))
    kept = float(np.abs(there.arrays["map/kept"] - here.arrays["map/kept"]).max())
    return [(moved / 0.01, "map/neighbours", moved), (kept / 0.1, "map/kept", kept)]


def _difference(metric: str, got: Any, expected: Any, test: int) -> tuple[float, str, float]:
    """Return the largest difference as a share of its tolerance, and as it is."""
    got, expected = np.asarray(got), np.asarray(expected)
    difference = np.nan_to_num(np.abs(got - expected), nan=np.inf)
    difference[np.isnan(got) & np.isnan(expected)] = 0
    allowed = RELATIVE_TOLERANCES.get(metric, EXACT) * np.nan_to_num(np.abs(expected)) + 1e-9
    name = metric.removesuffix("_low").removesuffix("_high")
    is_score = name.startswith("linear_") and name not in ("linear_c", "linear_objective")
    if absolute := ABSOLUTE_TOLERANCES.get(name, LINEAR_TOLERANCE * is_score):
        allowed += max(absolute, 1.5 / test)
    return float((difference / allowed).max()), metric, float(difference.max())
