"""Local support vectors and the margin (Oyallon 2017, section 4)."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from layerscope.metrics import Metric
from layerscope.probes.base import (
    Column,
    Measured,
    Probe,
    Value,
    undefined,
)
from layerscope.probes.study import Layer

LARGEST_K = 30
PERCENTILES = np.arange(101)


def local_support_vectors(disagrees: np.ndarray) -> np.ndarray:
    """Return |Γᵏ| for k = 1, 2, …

    `disagrees[i, l]` says whether row i's l-th neighbour has another class.
    """
    inside = np.ones(len(disagrees), dtype=bool)
    others = np.zeros(len(disagrees), dtype=np.int8)
    sizes = []
    for k, column in enumerate(disagrees.T):
        others += column
        inside &= others > k // 2
        sizes.append(np.count_nonzero(inside))
    return np.array(sizes)


@dataclass(frozen=True)
class Boundary(Probe):
    """The training rows whose neighbours have another class."""

    metrics = (
        Metric(
            "boundary_share",
            "boundary",
            ".1%",
            "The share of training rows whose nearest neighbour has another class.",
            higher_is_better=False,
            title="Local support vectors",
            derive=lambda profile: profile.values("local_support_vectors", 1) / profile.train_rows,
        ),
        Metric("local_support_vectors", "Γ¹", ",.0f", at=1, headline=False),
        Metric("local_support_vectors", "Γ³⁰", ",.0f", at=LARGEST_K, headline=False),
        Metric("margin", "Margin", headline=False),
    )
    needs = ("classes",)
    train_neighbours = LARGEST_K

    def measure(self, layer: Layer) -> Iterator[Measured]:
        indices, distances = layer.train_neighbours
        disagrees = layer.train_labels[indices[:, :LARGEST_K]] != layer.train_labels[:, None]
        disagrees, distance = map(layer.backend.to_host, (disagrees, distances[:, 0]))
        support = disagrees[:, 0]
        layer.memory["in a row"] = np.where(support, layer.memory.get("in a row", 0) + 1, 0)
        if layer.is_last:
            yield Column("train", "boundary_layers", layer.memory["in a row"])

        found = disagrees.shape[1]
        sizes = np.full(LARGEST_K, np.nan)
        sizes[:found] = local_support_vectors(disagrees)
        too_few = f"A row has only {found} neighbour(s)." if found < LARGEST_K else None
        yield Value("local_support_vectors", sizes, np.arange(1, LARGEST_K + 1), reason=too_few)

        none = "No training row has a nearest neighbour of another class."
        if support.any():
            yield Value("margin", distance[support].min())
        else:
            yield undefined("margin", none)
        yield _percentiles("support_distance_cdf", distance[support], none)
        every = "Every training row has a nearest neighbour of another class."
        yield _percentiles("interior_distance_cdf", distance[~support], every)


def _percentiles(metric: str, distances: np.ndarray, why_empty: str) -> Value:
    if not len(distances):
        return Value(metric, np.full(len(PERCENTILES), np.nan), PERCENTILES, reason=why_empty)
    positions = PERCENTILES / 100 * (len(distances) - 1)
    values = np.interp(positions, np.arange(len(distances)), np.sort(distances))
    return Value(metric, values, PERCENTILES)
