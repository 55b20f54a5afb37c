"""Local support vectors and the margin (Oyallon 2017, section 4)."""

from collections.abc import Iterator

import numpy as np

from layerscope.probes.base import Probe, Value, undefined
from layerscope.probes.study import Layer, Study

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


class Boundary(Probe):
    train_neighbours = LARGEST_K

    def __init__(self, study: Study) -> None:
        super().__init__(study)
        self.layers_in_a_row = np.zeros(len(study.labels.train), dtype=np.int64)

    def measure(self, layer: Layer) -> Iterator[Value]:
        indices, distances = layer.train_neighbours
        disagrees = layer.train_labels[indices[:, :LARGEST_K]] != layer.train_labels[:, None]
        disagrees, distance = map(layer.backend.to_host, (disagrees, distances[:, 0]))
        support = disagrees[:, 0]
        self.layers_in_a_row = np.where(support, self.layers_in_a_row + 1, 0)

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

    def sample_columns(self) -> dict[tuple[str, str], np.ndarray]:
        return {("train", "boundary_layers"): self.layers_in_a_row}


def _percentiles(metric: str, distances: np.ndarray, why_empty: str) -> Value:
    if not len(distances):
        return Value(metric, np.full(len(PERCENTILES), np.nan), PERCENTILES, reason=why_empty)
    positions = PERCENTILES / 100 * (len(distances) - 1)
    values = np.interp(positions, np.arange(len(distances)), np.sort(distances))
    return Value(metric, values, PERCENTILES)


PROBE = Boundary
