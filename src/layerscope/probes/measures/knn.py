"""What the nearest training rows predict, on standardised features."""

from collections.abc import Iterator

from layerscope.probes.base import Measured, Probe, score_metrics
from layerscope.probes.scores import classified, scored
from layerscope.probes.study import Layer, ProbeInput
from layerscope.probes.targets import CLASSES, VALUES

# One neighbour's value carries its own noise, which would double the error.
AVERAGED = 10


class Knn(Probe):
    """A row takes the class of its nearest training row, or the mean value of its ten nearest."""

    needs = (CLASSES, VALUES)
    metrics = (
        *score_metrics(
            "nn", "1-NN", "1-NN", "Each test row takes the class of its nearest training row."
        ),
        *score_metrics(
            "nn",
            "10-NN",
            "10-NN",
            "Each test row takes the mean of its 10 nearest training rows.",
            ["r2"],
        ),
    )

    def neighbours(self, data: ProbeInput) -> dict[str, int]:
        return {"test": AVERAGED if data.labels.kind == VALUES else 1}

    def measure(self, layer: Layer) -> Iterator[Measured]:
        labels, nearest = (
            layer.data.labels,
            layer.backend.to_host(layer.test_neighbours.indices[:, :AVERAGED]),
        )
        if labels.kind == VALUES:
            yield from scored(layer, "nn", "r2", labels.train[nearest].mean(axis=1))
        else:
            yield from classified(layer, "nn", labels.train[nearest[:, 0]])
