"""Three measures of how many dimensions a layer uses: TwoNN, RankMe, the participation ratio."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from layerscope.metrics import Metric
from layerscope.numerics.neighbours import nearest
from layerscope.numerics.spectra import eigenvalues, scatter_matrix
from layerscope.probes.base import (
    Measured,
    Probe,
    Value,
    undefined,
)
from layerscope.probes.study import Layer

KEPT_RATIOS = 0.9
LARGEST_SPECTRUM = 16_384
NEIGHBOURHOOD = 8
# Shares of rows that, by chance alone, have a neighbour near enough to pass for a copy.
CHANCES = (0, 0.002, 0.01, 0.05)
FARTHEST_COPY = 0.25  # of a neighbourhood's radius
CROWD_GAP = 10
LOCAL_MARGIN = 3  # A dimension that is read from one neighbourhood is rough.


def _inverse_dimensions(distances: np.ndarray) -> np.ndarray:
    """Twice the neighbours lie 2^(1/d) times as far, whether or not the nearest are copies."""
    inner, radius = distances[:, NEIGHBOURHOOD // 2 - 1], distances[:, -1]
    return np.log2(np.divide(radius, inner, out=np.full(len(inner), np.nan), where=inner > 0))


def _typical(inverse_dimensions: np.ndarray) -> float:
    known = inverse_dimensions[inverse_dimensions > 0]
    return float(np.median(known)) if len(known) else 0.0


def _copies(indices: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """Mark the neighbours that are too near for chance, if there are too many for chance."""
    inverse, radius = _inverse_dimensions(distances), distances[:, -1]
    usual = _typical(inverse)

    def reach(chance: float, inverse_dimension: np.ndarray | float) -> np.ndarray:
        share = (chance / (NEIGHBOURHOOD - 1)) ** np.clip(inverse_dimension, 0.01, 1)
        return radius * np.minimum(share, FARTHEST_COPY)

    # Close pairs are no evidence where the data may be of a lower dimension than usual.
    # The farthest neighbour tells, since it is the least likely to be a copy.
    local = np.fmax(LOCAL_MARGIN * inverse[indices[:, -1]], usual)
    copies, explained = np.zeros(distances.shape, bool), 0
    for chance in CHANCES:
        count = int((distances[:, 0] <= reach(chance, local)).sum())
        if count - explained > 6 + max(3 * chance, 0.005) * len(distances):
            copies, explained = distances <= reach(chance, usual)[:, None], count
    return copies


def _crowded(distances: np.ndarray) -> np.ndarray:
    """Mark the rows with so many near-copies that these fill their whole neighbourhood."""
    inverse, radius = _inverse_dimensions(distances), distances[:, -1]
    ordered = np.sort(radius[radius > 0])
    ordered = ordered[: len(ordered) // 2 + 1]
    below_a_gap = ordered[:-1][ordered[1:] > CROWD_GAP * ordered[:-1]]
    crowded = (radius > 0) & (radius <= below_a_gap.max(initial=0))
    # Noise has as many dimensions as the data or more. A dense part with fewer is structure.
    return crowded & (_typical(inverse[crowded]) <= 1.5 * _typical(inverse[~crowded]))


def distances_without_copies(layer: Layer) -> np.ndarray:
    """Return each row's two nearest distances, once copies and near-copies are taken out."""
    backend = layer.backend
    indices, distances = (backend.to_host(a[:, :NEIGHBOURHOOD]) for a in layer.train_neighbours)
    if distances.shape[1] < NEIGHBOURHOOD:
        return distances[:, :2]
    is_earlier = indices < np.arange(len(indices))[:, None]
    repeats = (_copies(indices, distances) & is_earlier).any(axis=1)
    kept = np.flatnonzero(~(repeats | _crowded(distances)))
    if len(kept) < 3 or len(kept) == len(distances):
        return distances[kept, :2]
    rows = layer.train[backend.asarray(kept)]
    return backend.to_host(nearest(backend, rows, None, 2, layer.scaling).distances)


def twonn_dimension(distances: np.ndarray) -> Value:
    """Fit the law of μ = r₂/r₁ (Facco et al. 2017), from each row's two nearest distances."""
    distances = distances[distances[:, 0] > 0]
    kept = int(KEPT_RATIOS * len(distances))
    if distances.shape[1] < 2 or kept < 2:
        return undefined(
            "twonn_dimension", "Fewer than three training rows are left without copies."
        )
    log_ratio = np.log(np.sort(distances[:, 1] / distances[:, 0])[:kept])
    if log_ratio[-1] < 1e-12:
        return undefined("twonn_dimension", "Rows are as far from two neighbours, as on a grid.")
    log_survival = -np.log1p(-np.arange(1, kept + 1) / len(distances))
    return Value("twonn_dimension", log_ratio @ log_survival / (log_ratio @ log_ratio))


@dataclass(frozen=True)
class Dimension(Probe):
    """TwoNN, RankMe and the participation ratio."""

    metrics = (
        Metric(
            "twonn_dimension",
            "TwoNN",
            ".1f",
            "How many dimensions the data fill locally. A fall means that variation is discarded.",
            title="Intrinsic dimension",
        ),
        Metric(
            "rankme",
            "RankMe",
            ".1f",
            "How many directions the features use. Far below the layer's width, most are idle.",
            title="Effective rank",
        ),
        Metric("participation_ratio", "Participation ratio", ".1f", headline=False),
    )
    version = 2
    train_neighbours = NEIGHBOURHOOD

    def measure(self, layer: Layer) -> Iterator[Measured]:
        backend, rows, mean = layer.backend, layer.train, layer.scaling.centre
        yield twonn_dimension(distances_without_copies(layer))
        if min(rows.shape) > LARGEST_SPECTRUM:
            reason = f"There are over {LARGEST_SPECTRUM:,} of both rows and features. Set max_rows."
            yield from (undefined(metric, reason) for metric in ("rankme", "participation_ratio"))
            return

        centred = scatter_matrix(backend, rows, mean)
        if rows.shape[0] >= rows.shape[1]:
            uncentred = centred + len(rows) * mean[:, None] * mean
        else:
            uncentred = scatter_matrix(backend, rows, backend.xp.zeros_like(mean))
        singular = np.sqrt(backend.to_host(eigenvalues(backend, uncentred)))
        if singular[0] > 0:
            shares = singular[singular > 0] / singular.sum()
            yield Value("rankme", np.exp(-shares @ np.log(shares)))
        else:
            yield undefined("rankme", "All features are zero.")

        # Σλ is the trace and Σλ² the squared Frobenius norm, so no eigenvalues are needed.
        if (total := float(centred.trace())) > 0 and layer.scaling.factor.any():
            yield Value("participation_ratio", 1 / float(((centred / total) ** 2).sum()))
        else:
            yield undefined("participation_ratio", "All training rows are the same.")
