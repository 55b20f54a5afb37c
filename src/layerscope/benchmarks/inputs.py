"""Seeded features for benchmarks and parity checks."""

from pathlib import Path

import numpy as np

from layerscope.feature_files import Features, read_features

LATENT_DIMENSIONS = 16


def synthetic_features(
    train: int,
    test: int,
    width: int,
    classes: int,
    *,
    layers: int = 1,
    largest_share: float | None = None,
    seed: int = 0,
) -> Features:
    """Imitate a network: overlapping classes near a curved surface, further apart in each layer."""
    random = np.random.default_rng(seed)
    labels = np.arange(train + test) % classes
    if largest_share:
        labels[classes:][random.random(len(labels) - classes) < largest_share] = 0
    labels[:train] = random.permutation(labels[:train])
    centres = random.standard_normal((classes, LATENT_DIMENSIONS), dtype=np.float32)
    spread = random.standard_normal((len(labels), LATENT_DIMENSIONS), dtype=np.float32)
    rows = {}
    for layer in range(layers):
        mixing = random.standard_normal((LATENT_DIMENSIONS, width), dtype=np.float32) / 4
        latent = spread + centres[labels] * (0.6 + 0.6 * layer / layers)
        noise = random.standard_normal((len(labels), width), dtype=np.float32)
        rows[f"layer{layer}"] = np.maximum(latent @ mixing + 0.5, 0) + 0.2 * noise
    return Features(
        {name: layer[:train] for name, layer in rows.items()},
        labels[:train],
        {name: layer[train:] for name, layer in rows.items()},
        labels[train:],
    )


def middle_layer(path: Path) -> Features:
    """Return a feature file's middle layer alone, in float32."""
    features = read_features(path)
    name = list(features.train)[len(features.train) // 2]
    train, test = (
        {name: layers[name].reshape(len(layers[name]), -1).astype(np.float32)}
        for layers in (features.train, features.test)
    )
    return Features(train, features.train_labels, test, features.test_labels)
