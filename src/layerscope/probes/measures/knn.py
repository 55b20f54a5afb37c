"""The test accuracy of the nearest training row, on standardised features."""

from collections.abc import Iterator
from dataclasses import dataclass

from layerscope.probes.base import (
    Measured,
    Probe,
    accuracy,
    accuracy_metric,
)
from layerscope.probes.study import Layer


@dataclass(frozen=True)
class Knn(Probe):
    """The nearest training row gives the answer."""

    metrics = (
        accuracy_metric(
            "nn_accuracy",
            "1-NN",
            "1-NN",
            "Each test row takes the class of its nearest training row.",
        ),
    )
    needs = ("classes",)
    test_neighbours = 1

    def measure(self, layer: Layer) -> Iterator[Measured]:
        nearest = layer.test_neighbours.indices[:, 0]
        yield from accuracy("nn_accuracy", layer.train_labels[nearest], layer)
