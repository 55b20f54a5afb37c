"""A map of the same rows at every layer. It runs like a probe, and yields no metric."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from layerscope.numerics.neighbours import nearest
from layerscope.numerics.projection import JUDGED_NEIGHBOURS, NEIGHBOURS, kept_neighbours, project
from layerscope.probes.base import Column, Kept, Measured, Probe
from layerscope.probes.study import Layer, ProbeInput
from layerscope.probes.targets import CLASSES
from layerscope.splits import sample_rows

MOST_ROWS, ENOUGH_TEST_ROWS = 2000, 1000
# With fewer, any map would keep most of a row's neighbours.
FEWEST_ROWS = 3 * JUDGED_NEIGHBOURS
NEIGHBOURS_SHOWN = 5


def mapped_rows(data: ProbeInput) -> dict[str, np.ndarray]:
    """Return positions in each split. Test rows come first, since a network flatters the others."""
    rows, room = {}, MOST_ROWS
    for split in reversed(data.splits):
        labels = getattr(data.labels, split)
        strata = labels if data.labels.kind == CLASSES else np.zeros(len(labels))
        rows[split] = sample_rows(strata, room, data.seed)
        if len(rows[split]) >= ENOUGH_TEST_ROWS:
            break
        room -= len(rows[split])
    return rows


@dataclass(frozen=True)
class Maps(Probe):
    """Distances are taken on standardised features, as for `knn`, among the mapped rows."""

    streams = True

    def measure(self, layer: Layer) -> Iterator[Measured]:
        backend, memory = layer.backend, layer.memory
        if not memory:
            memory |= {"rows": mapped_rows(layer.data), "before": None, "found": []}
        chosen = memory["rows"]
        if sum(map(len, chosen.values())) < FEWEST_ROWS:
            return
        rows = backend.xp.concatenate(
            [getattr(layer, f"lazy_{split}")[backend.asarray(own)] for split, own in chosen.items()]
        )
        found = nearest(backend, rows, None, NEIGHBOURS, layer.scaling)
        neighbours, distances = map(backend.to_host, found)
        if distances.any():
            points = project(neighbours, distances, memory["before"], layer.data.seed)
            memory["before"], kept = points, kept_neighbours(points, neighbours)
        else:
            # Each row ties with all of its neighbours, so their order says nothing.
            points, kept = _piles(neighbours), np.nan
        memory["found"].append((points, neighbours[:, :NEIGHBOURS_SHOWN], kept))
        if layer.is_last:
            maps, closest, shares = zip(*memory["found"], strict=True)
            yield Kept("map/points", np.array(maps, np.float32))
            yield Kept("map/neighbours", np.array(closest, np.int16))
            yield Kept("map/kept", np.array(shares))
            yield from _places(layer.data, chosen)


def _piles(neighbours: np.ndarray) -> np.ndarray:
    """Put equal rows on one point, and the points on a circle."""
    first = np.minimum(neighbours[:, 0], np.arange(len(neighbours)))
    distinct, pile = np.unique(first, return_inverse=True)
    angles = 2 * np.pi * pile / len(distinct)
    return np.column_stack([np.cos(angles), np.sin(angles)]) * 0.8 * (len(distinct) > 1)


def _places(data: ProbeInput, chosen: dict[str, np.ndarray]) -> Iterator[Column]:
    start = 0
    for split, own in chosen.items():
        places = np.full(len(data.chosen[split]), np.nan)
        places[own] = start + np.arange(len(own))
        start += len(own)
        yield Column(split, "map_row", places)
