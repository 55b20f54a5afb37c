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
    undefined,
)
from layerscope.probes.study import Layer

MOST_CURVE_POINTS = 10_000
FEWEST_PAIRS, MOST_PAIRS = 500, 4000


def component_counts(width: int, classes: int) -> np.ndarray:
    """Every count up to the width, or a geometric series if that would swamp the table."""
    if width * classes <= MOST_CURVE_POINTS:
        return np.arange(1, width + 1)
    return np.unique(np.minimum(2 ** np.arange(width.bit_length() + 1), width))


def distance_of_any_pair(layer: Layer) -> float:
    """Estimate the mean distance between two different rows, from a seeded sample of pairs."""
    backend, xp, rows = layer.backend, layer.backend.xp, layer.train
    random = np.random.default_rng(layer.data.seed)
    # Rows are paired off, so that a far-out row weighs no more than any other.
    count = min(len(rows) // 2, MOST_PAIRS)
    rounds = range(-(-FEWEST_PAIRS // count))
    drawn = [random.choice(len(rows), (2, count), replace=False) for _ in rounds]
    pairs = backend.asarray(np.hstack(drawn))

    def total(block: slice) -> Array:
        steps = (rows[pairs[0, block]] - rows[pairs[1, block]]) * layer.scaling.factor
        return xp.sqrt(xp.einsum("ij,ij->i", steps, steps)).sum()

    blocks = backend.blocks(pairs.shape[1], 16 * rows.shape[1])
    return float(sum(backend.imap(total, blocks))) / pairs.shape[1]


def _against_shuffling(layer: Layer, distances: list[float]) -> Iterator[Value]:
    # One in m of a class's pairs is a row with itself.
    sizes = np.bincount(layer.data.labels.train)
    shuffled = distance_of_any_pair(layer) * np.mean(1 - 1 / sizes)
    yield Value("intra_class_distance_shuffled", shuffled)
    if shuffled > 0:
        yield Value("intra_class_distance_ratio", np.mean(distances) / shuffled)
    else:
        yield undefined("intra_class_distance_ratio", "With shuffled labels, the distance is 0.")


@dataclass(frozen=True)
class Contraction(Probe):
    """The variance and the mean distance within each class."""

    metrics = (
        Metric(
            "intra_class_distance_ratio",
            "rel.dist",
            ".2f",
            "The mean distance within a class, over what shuffled labels would give. Noise gives "
            "about 1, and lower means tighter classes.",
            title="Contraction of the classes, against shuffled labels",
        ),
        Metric(
            "class_spread",
            "spread",
            ".2f",
            "The mean distance within a class, over √(2D) for D standardised features. Tight "
            "classes lower it, and so does a low rank.",
            title="Contraction of the classes",
            headline=False,
            derive=lambda profile: (
                profile.values("intra_class_distance") / np.sqrt(2 * np.array(profile.widths))
            ),
        ),
        Metric("intra_class_distance", "Intra-class distance", ".2f", headline=False),
        Metric("intra_class_distance_shuffled", "Distance, shuffled", ".2f", headline=False),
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
        described = list(spread(describe, layer.class_members))
        for label, (variance, distance) in zip(layer.data.labels.names, described, strict=True):
            yield Value("class_variance", variance, counts, label)
            yield Value("intra_class_distance", distance, label=label)
        yield from _against_shuffling(layer, [distance for _, distance in described])
