"""The test accuracy of the nearest training row, on standardised features."""

from collections.abc import Iterator

from layerscope.probes.base import Probe, Value, accuracy
from layerscope.probes.study import Layer


class NearestNeighbour(Probe):
    test_neighbours = 1

    def measure(self, layer: Layer) -> Iterator[Value]:
        nearest = layer.test_neighbours.indices[:, 0]
        yield from accuracy("nn_accuracy", layer.train_labels[nearest], layer)


PROBE = NearestNeighbour
