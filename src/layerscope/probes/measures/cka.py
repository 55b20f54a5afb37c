"""How alike each pair of layers is: linear CKA of the raw test rows."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from layerscope.numerics.alignment import MIN_ROWS, Centred, alignment
from layerscope.probes.base import (
    Measured,
    Probe,
    Value,
)
from layerscope.probes.study import Layer


@dataclass(frozen=True)
class Cka(Probe):
    """Gives each layer a curve: its alignment with the layer at position x."""

    streams = True

    def measure(self, layer: Layer) -> Iterator[Measured]:
        names, here = layer.data.names, layer.position
        matrix = layer.memory.setdefault("matrix", np.full((len(names), len(names)), np.nan))
        own_hsic = layer.memory.setdefault("hsic", [])
        if len(layer.lazy_test) >= MIN_ROWS:
            centred = Centred(layer.backend, layer.lazy_test)
            matrix[here, here] = alignment(centred, centred)
            # Earlier layers are read again, so that no more than two are in memory.
            for there, hsic in enumerate(own_hsic):
                earlier = Centred(layer.backend, layer.data.lazy_rows("test", there), hsic)
                matrix[here, there] = matrix[there, here] = alignment(centred, earlier)
            own_hsic.append(centred.hsic)
        for position, row in enumerate(matrix if layer.is_last else ()):
            reason = None
            if not own_hsic:
                reason = f"CKA needs {MIN_ROWS} test rows."
            elif np.isnan(row[position]):
                reason = "The test rows do not vary in this layer."
            elif np.isnan(row).any():
                reason = f"The test rows do not vary in layer {names[np.isnan(row).argmax()]!r}."
            yield Value("cka", row, np.arange(len(row)), reason=reason, position=position)
