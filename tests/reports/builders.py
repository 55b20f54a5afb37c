"""Runs with chosen numbers. As they come, every claim of both papers holds."""

import numpy as np
import pandas as pd

from layerscope.probes.choosing import built_in_metrics
from layerscope.profile import TABLE_COLUMNS, Profile
from layerscope.runs import Run

ROWS = 10_000
TRAINED = {
    "mlp": [0.17, 0.08, 0.05, 0.03, 0.02],
    "pmlp": [0.17, 0.13, 0.08, 0.04, 0.02],
    "cnn": [0.17, 0.14, 0.06, 0.02, 0.01],
}
UNTRAINED = {
    "mlp": [0.17, 0.18, 0.20, 0.23, 0.50],
    "pmlp": [0.17, 0.14, 0.13, 0.12, 0.50],
    "cnn": [0.17, 0.14, 0.15, 0.16, 0.50],
}
ALTERNATE = {
    "mlp": [0.17, 0.30, 0.40, 0.50, 0.80],
    "pmlp": [0.17, 0.13, 0.12, 0.30, 0.80],
    "cnn": [0.17, 0.13, 0.10, 0.30, 0.80],
}


def results(layers, curves, rows=ROWS, samples=()):
    """`curves` maps a metric, or (metric, label, x), to a value per layer."""
    table = [
        (layer, *((key, None, np.nan) if isinstance(key, str) else key), value)
        for key, values in curves.items()
        for layer, value in zip(layers, values, strict=True)
    ]
    profile = Profile(
        pd.DataFrame(table, columns=TABLE_COLUMNS),
        pd.DataFrame(list(samples)),
        layers=list(layers),
        widths=[32] * len(layers),
        classes=["a", "b"],
        train_rows=5 * rows,
        test_rows=rows,
        metrics=built_in_metrics({row[1] for row in table}),
    )
    profile.evidence = profile.unpaired_evidence()
    return profile


def accuracy_curves(values, metric="linear_accuracy"):
    values = np.array(values)
    return {
        metric: values,
        f"{metric}_low": values - 0.01,
        f"{metric}_high": values + 0.01,
        "chance_accuracy": np.full(len(values), 0.1),
    }


def geometry(depth=13, backwards=False):
    """All four of Oyallon's probes; `backwards` reverses every trend."""
    t = np.linspace(0, 1, depth)[:: -1 if backwards else 1]
    spread = 8 - t + (2 if backwards else -2) * (np.arange(depth) == depth - 1)
    curves = accuracy_curves(0.3 + 0.5 * t, "nn_accuracy")
    curves |= accuracy_curves(0.4 + 0.45 * t, "svm_accuracy")
    for label in "ab":
        curves["intra_class_distance", label, np.nan] = spread
        curves |= {("class_variance", label, x): spread * x for x in (1, 2, 3)}
    for k in range(1, 31):
        floor = 20_000 - 18_000 * t
        curves["local_support_vectors", None, k] = np.round(floor * (1 + k ** -(0.7 + 2 * t)))
    for x in (0, 50, 100):
        curves["interior_distance_cdf", None, x] = 1 + x / 100 + t
        curves["support_distance_cdf", None, x] = (0.5 if backwards else 1.5) + x / 100 + t
    return results([f"layer{n:02}" for n in range(1, depth + 1)], curves)


def trial(width, k, accuracy, *, status="complete", validated=None, probed=None, **params):
    params = {
        "sweep": "grid",
        "dataset": "cifar10",
        "data_hash": "abc",
        "recipe": "fast",
        "budget": "4 epochs",
        "batch_size": 128,
        "learning_rate": 0.1,
        "validation": 0 if validated is None else 0.1,
        "width": width,
        "k": k,
        "degree": k / width,
        "nonlinearity": "relu",
        "depth": 13,
        "seed": 0,
        **params,
    }
    scores = {} if accuracy is None else {"test_accuracy": accuracy, "test_rows": ROWS}
    if validated is not None:
        scores["validation_accuracy"] = validated
    name = f"K{width}-k{k}-{params['nonlinearity']}-{params['depth']}-s{params['seed']}"
    return Run(name, "oyallon", status, params=params, scores=scores, profile=probed)


def oyallon_study():
    return [
        trial(8, 8, 0.70, probed=geometry()),
        trial(16, 16, 0.80),
        trial(32, 32, 0.880, probed=geometry()),
        trial(32, 25, 0.895, probed=geometry()),
        trial(32, 19, 0.885),
        trial(32, 0, 0.70),
        trial(32, 32, 0.83, nonlinearity="signed_sqrt"),
        trial(32, 3, 0.82, depth=25),
    ]


def network(name, training, errors, **params):
    curves = {"kpca_test_rows": [7500] * 5}
    for d, scale in ((4, 1.2), (16, 1), (64, 0.5)):
        curves["kpca_test_error", None, d] = np.array(errors) * scale
        curves["kpca_train_error", None, d] = np.array(errors) * scale * 0.8
    setting = {"dataset": "mnist", "data_hash": "def", "budget": "8 epochs", "seed": 0}
    return Run(
        f"{name}-{training}",
        "montavon",
        params={**setting, "network": name, "training": training, **params},
        scores={"test_accuracy": 0.98, "test_rows": ROWS},
        profile=results(["input", "layer1", "layer2", "layer3", "layer4"], curves),
        arrays={"receptive_fields": np.random.default_rng(0).normal(size=(8, 5, 5))},
    )


def montavon_study(**replaced):
    """A keyword such as `mlp_target` replaces that network's e(16)."""
    trainings = {"none": UNTRAINED, "alternate": ALTERNATE, "target": TRAINED}
    return [
        network(name, training, replaced.get(f"{name}_{training}", errors))
        for training, by_network in trainings.items()
        for name, errors in by_network.items()
    ]


def model(name, accuracies, layers=None):
    layers = layers or [f"block{n}" for n in range(len(accuracies))]
    return Run(name, "model", profile=results(layers, accuracy_curves(accuracies)))
