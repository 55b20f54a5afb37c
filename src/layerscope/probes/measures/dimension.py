"""Three measures of how many dimensions a layer uses: TwoNN, RankMe, the participation ratio."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from layerscope.metrics import Metric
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


def twonn_dimension(distances: np.ndarray) -> Value:
    """Fit the law of μ = r₂/r₁ (Facco et al. 2017), from each row's two nearest distances."""
    distances = distances[distances[:, 0] > 0]
    kept = int(KEPT_RATIOS * len(distances))
    if distances.shape[1] < 2 or kept < 2:
        return undefined("twonn_dimension", "Fewer than three training rows have no duplicate.")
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
    train_neighbours = 2

    def measure(self, layer: Layer) -> Iterator[Measured]:
        backend, rows, mean = layer.backend, layer.train, layer.scaling.centre
        yield twonn_dimension(backend.to_host(layer.train_neighbours.distances[:, :2]))
        if min(rows.shape) > LARGEST_SPECTRUM:
            reason = f"There are over {LARGEST_SPECTRUM:,} of both rows and features. Set max_rows."
            yield from (undefined(metric, reason) for metric in ("rankme", "participation_ratio"))
            return

        centred = scatter_matrix(backend, rows, mean)
        if rows.shape[0] >= rows.shape[1]:
            uncentred = centred + len(rows) * mean[:, None] * mean
        else:
            uncentred = scatter_matrix(backend, rows, backend.xp.zeros_like(mean))
        singular = np.sqrt(eigenvalues(backend, uncentred))
        if singular[0] > 0:
            shares = singular[singular > 0] / singular.sum()
            yield Value("rankme", np.exp(-shares @ np.log(shares)))
        else:
            yield undefined("rankme", "All features are zero.")

        # Σλ is the trace and Σλ² the squared Frobenius norm, so no eigenvalues are needed.
        if (total := float(centred.trace())) > 0:
            yield Value("participation_ratio", 1 / float(((centred / total) ** 2).sum()))
        else:
            yield undefined("participation_ratio", "All training rows are the same.")
