"""How tight each class is, on standardised features (Oyallon 2017, section 3)."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from layerscope.metrics import Metric
from layerscope.numerics.backend import Array
from layerscope.numerics.distances import mean_distance
from layerscope.numerics.scaling import column_means
from layerscope.numerics.spectra import eigenvalues, scatter_matrix
from layerscope.probes.base import (
    Measured,
    Probe,
    Value,
)
from layerscope.probes.study import Layer

MOST_CURVE_POINTS = 10_000


def component_counts(width: int, classes: int) -> np.ndarray:
    """Every count up to the width, or a geometric series if that would swamp the table."""
    if width * classes <= MOST_CURVE_POINTS:
        return np.arange(1, width + 1)
    return np.unique(np.minimum(2 ** np.arange(width.bit_length() + 1), width))


@dataclass(frozen=True)
class Contraction(Probe):
    """The variance and the mean distance within each class."""

    metrics = (
        Metric(
            "class_spread",
            "spread",
            ".2f",
            "The mean distance within a class, over the √(2D) at which any two rows of D "
            "standardised features lie. Lower means tighter classes.",
            title="Contraction of the classes",
            derive=lambda profile: (
                profile.values("intra_class_distance") / np.sqrt(2 * np.array(profile.widths))
            ),
        ),
        Metric("intra_class_distance", "Intra-class distance", ".2f", headline=False),
    )
    needs = ("classes",)

    def measure(self, layer: Layer) -> Iterator[Measured]:
        backend, train, scaling = layer.backend, layer.train, layer.scaling
        counts = component_counts(train.shape[1], layer.classes)

        def describe(members: Array) -> tuple[np.ndarray, float]:
            rows = scaling(train[members])
            scatter = scatter_matrix(backend, rows, column_means(backend, rows))
            cumulated = np.cumsum(eigenvalues(backend, scatter)) / len(rows)
            variance = cumulated[np.minimum(counts, len(cumulated)) - 1]
            return variance, float(mean_distance(backend, rows))

        # Threads take a class each, unless one class is so large that they should share it.
        work = np.array([len(members) for members in layer.class_members], dtype=float) ** 2
        spread = backend.imap if work.max() <= work.sum() / backend.threads else map
        described = spread(describe, layer.class_members)
        for label, (variance, distance) in zip(layer.data.labels.classes, described, strict=True):
            yield Value("class_variance", variance, counts, label)
            yield Value("intra_class_distance", distance, label=label)
