"""How alike each pair of layers is: linear CKA of the raw test rows."""

from collections.abc import Iterator

import numpy as np

from layerscope.numerics.alignment import MIN_ROWS, Centred, alignment
from layerscope.probes.base import Probe, Size, Value
from layerscope.probes.study import Layer, Study


class Alignment(Probe):
    def __init__(self, study: Study) -> None:
        super().__init__(study)
        self.matrix = np.full((len(study.names), len(study.names)), np.nan)
        self.own_hsic: list[float] = []

    def measure(self, layer: Layer) -> Iterator[Value]:
        if len(layer.test) >= MIN_ROWS:
            here, centred = layer.position, Centred(layer.backend, layer.test)
            self.matrix[here, here] = alignment(centred, centred)
            # Earlier layers are read again, so that no more than two are in memory.
            for there, hsic in enumerate(self.own_hsic):
                earlier = Centred(layer.backend, self.study.rows("test", there), hsic)
                self.matrix[here, there] = self.matrix[there, here] = alignment(centred, earlier)
            self.own_hsic.append(centred.hsic)
        return iter(())

    def finish(self) -> Iterator[tuple[int, Value]]:
        for position, row in enumerate(self.matrix):
            reason = None
            if not self.own_hsic:
                reason = f"CKA needs {MIN_ROWS} test rows."
            elif np.isnan(row[position]):
                reason = "The test rows do not vary in this layer."
            elif np.isnan(row).any():
                other = self.study.names[int(np.isnan(row).argmax())]
                reason = f"The test rows do not vary in layer {other!r}."
            yield position, Value("cka", row, np.arange(len(row)), reason=reason)

    @staticmethod
    def cost(size: Size) -> float:
        return (size.layers + 1.0) * size.test * size.width * (min(size.width, 2 * size.test) + 100)


PROBE = Alignment
