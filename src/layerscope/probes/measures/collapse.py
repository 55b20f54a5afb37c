"""Neural collapse, NC1: the spread within classes against that between them, on raw features."""

from collections.abc import Iterator
from dataclasses import dataclass

from layerscope.metrics import Metric
from layerscope.numerics.backend import Array
from layerscope.numerics.scaling import column_means
from layerscope.numerics.spectra import NEGLIGIBLE_EIGENVALUE
from layerscope.probes.base import (
    Measured,
    Probe,
    Value,
    undefined,
)
from layerscope.probes.study import Layer


@dataclass(frozen=True)
class Collapse(Probe):
    """How far each class has shrunk towards its mean."""

    metrics = (
        Metric(
            "nc1",
            "NC1",
            ".2f",
            "Variation within classes, relative to that between their means. Near 0, each class "
            "has collapsed to a point.",
            title="Neural collapse",
            log_scale=True,
        ),
    )
    needs = ("classes",)

    def measure(self, layer: Layer) -> Iterator[Measured]:
        backend, xp, rows = layer.backend, layer.backend.xp, layer.train
        means = xp.stack([column_means(backend, rows[members]) for members in layer.class_members])
        _, singular, directions = xp.linalg.svd(means - layer.scaling.centre, full_matrices=False)
        between = singular[: layer.classes - 1] ** 2 / layer.classes
        # Means that are equal still differ by their rounding.
        rounding = 1e-28 * float((rows[0].astype("float64") ** 2).sum() + (means**2).sum())
        if float(between[0]) <= rounding:
            yield undefined("nc1", "All classes have the same mean.")
            return
        kept = int((between >= NEGLIGIBLE_EIGENVALUE * between[0]).sum())
        whitening = directions[:kept].T / xp.sqrt(between[:kept])

        def within(block: slice) -> Array:
            return (((rows[block] - means[layer.train_labels[block]]) @ whitening) ** 2).sum()

        total = sum(backend.imap(within, backend.blocks(len(rows), 8 * rows.shape[1], 128)))
        yield Value("nc1", float(total) / len(rows) / layer.classes)
