"""Neural collapse, NC1: the spread within classes against that between them, on raw features."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from layerscope.metrics import Metric
from layerscope.numerics.backend import Array
from layerscope.numerics.spectra import NEGLIGIBLE_EIGENVALUE
from layerscope.probes.base import (
    Measured,
    Probe,
    Value,
    undefined,
)
from layerscope.probes.study import Layer

SHUFFLES = 5


def _class_means(layer: Layer, order: Array) -> Array:
    """Go through the rows class after class, so that a block meets only a few classes."""
    backend, xp, rows = layer.backend, layer.backend.xp, layer.lazy_train
    labels, sizes = np.sort(layer.data.labels.train), np.bincount(layer.data.labels.train)
    members, classes = order[layer.class_order], backend.asarray(labels)
    # About its first row, the mean of a constant class is exactly that row.
    origins = rows[members[backend.asarray(np.cumsum(sizes) - sizes)]].astype("float64")

    def part(block: slice) -> tuple[slice, Array]:
        met = slice(int(labels[block.start]), int(labels[block.stop - 1]) + 1)
        belongs = (xp.arange(met.start, met.stop)[:, None] == classes[block]).astype("float64")
        origin = origins[met] if len(belongs) == 1 else origins[classes[block]]
        return met, belongs @ (rows[members[block]] - origin)

    sums = xp.zeros(origins.shape)
    row_bytes = 8 * max(rows.shape[1], layer.classes)
    for met, total in backend.imap(part, backend.blocks(len(rows), row_bytes)):
        sums[met] += total
    return origins + sums / backend.asarray(sizes)[:, None]


def nc1(layer: Layer, order: np.ndarray) -> float:
    """Give row `order[i]` the label of row i. Return infinity if the class means are equal."""
    backend, xp, rows = layer.backend, layer.backend.xp, layer.lazy_train
    order = backend.asarray(order)
    means = _class_means(layer, order)
    _, singular, directions = xp.linalg.svd(means - layer.scaling.centre, full_matrices=False)
    between = singular[: layer.classes - 1] ** 2 / layer.classes
    # Means that are equal still differ by their rounding.
    rounding = 1e-28 * float((rows[:1].astype("float64") ** 2).sum() + (means**2).sum())
    if float(between[0]) <= rounding or not layer.scaling.factor.any():
        return math.inf
    kept = int((between >= NEGLIGIBLE_EIGENVALUE * between[0]).sum())
    whitening = directions[:kept].T / xp.sqrt(between[:kept])

    def within(block: slice) -> Array:
        return (((rows[order[block]] - means[layer.train_labels[block]]) @ whitening) ** 2).sum()

    total = sum(backend.imap(within, backend.blocks(len(rows), 8 * rows.shape[1], 128)))
    return float(total) / len(rows) / layer.classes


@dataclass(frozen=True)
class Collapse(Probe):
    """How far each class has shrunk towards its mean."""

    metrics = (
        Metric(
            "nc1_ratio",
            "rel.NC1",
            ".3f",
            "Variation within classes against that between their means (NC1), over its value with "
            "shuffled labels. Near 0, each class has collapsed to a point. Noise gives about 1, "
            "but scatters widely with few classes or few directions in use.",
            title="Neural collapse, against shuffled labels",
            log_scale=True,
        ),
        Metric("nc1", "NC1", ".2f", title="Neural collapse", headline=False, log_scale=True),
        Metric("nc1_shuffled", "NC1, shuffled", ".2f", headline=False),
    )
    streams = True
    needs = ("classes",)
    version = 2

    def measure(self, layer: Layer) -> Iterator[Measured]:
        count, random = len(layer.lazy_train), np.random.default_rng(layer.data.seed)
        if math.isinf(real := nc1(layer, np.arange(count))):
            yield from (
                undefined(m.name, "All classes have the same mean.") for m in self.metrics[:2]
            )
            return
        yield Value("nc1", real)
        # The median, because a shuffle whose means nearly coincide gives a huge value.
        shuffled = np.median([nc1(layer, random.permutation(count)) for _ in range(SHUFFLES)])
        if math.isfinite(shuffled):
            yield Value("nc1_shuffled", shuffled)
        if 0 < shuffled < math.inf:
            yield Value("nc1_ratio", real / shuffled)
        else:
            yield undefined("nc1_ratio", "With shuffled labels, NC1 is 0 or undefined.")
