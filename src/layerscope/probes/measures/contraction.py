"""How tight each class is, on standardised features (Oyallon 2017, section 3)."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from layerscope.metrics import Metric
from layerscope.numerics.backend import Array
from layerscope.numerics.spread import spread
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
    backend, xp, rows = layer.backend, layer.backend.xp, layer.lazy_train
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


def _against_shuffling(layer: Layer, distances: np.ndarray) -> Iterator[Value]:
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
    streams = True
    needs = ("classes",)

    def measure(self, layer: Layer) -> Iterator[Measured]:
        backend, xp, train = layer.backend, layer.backend.xp, layer.lazy_train
        counts, factor = component_counts(train.shape[1], layer.classes), layer.scaling.factor
        places = backend.asarray(counts - 1)

        def describe(members: Array) -> tuple[Array, Array]:
            variances, distance = spread(backend, train, members, factor)
            return xp.cumsum(variances)[xp.minimum(places, len(variances) - 1)], distance

        # Threads take a class each, unless one class is so large that they should share it.
        work = np.array([len(members) for members in layer.class_members], dtype=float) ** 2
        each = backend.imap if work.max() <= work.sum() / backend.threads else map
        described = zip(*each(describe, layer.class_members), strict=True)
        curves, distances = (backend.to_host(xp.stack(parts)) for parts in described)
        for label, curve, distance in zip(layer.data.labels.names, curves, distances, strict=True):
            yield Value("class_variance", curve, counts, label)
            yield Value("intra_class_distance", distance, label=label)
        yield from _against_shuffling(layer, distances)
