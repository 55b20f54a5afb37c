"""Prediction depth (Baldock et al. 2021): the layer at which a test row's vote settles."""

from collections.abc import Iterator

import numpy as np

from layerscope.numerics.neighbours import vote
from layerscope.probes.base import Probe, Value
from layerscope.probes.study import Layer, Study

NEIGHBOURS = 30


class Depth(Probe):
    test_neighbours = NEIGHBOURS

    def __init__(self, study: Study) -> None:
        super().__init__(study)
        self.last_vote = np.full(len(study.labels.test), -1)
        self.settled_at = np.zeros(len(study.labels.test), dtype=np.int64)

    def measure(self, layer: Layer) -> Iterator[Value]:
        voters = layer.train_labels[layer.test_neighbours.indices[:, :NEIGHBOURS]]
        winners = layer.backend.to_host(vote(layer.backend, voters, layer.classes))
        self.settled_at[winners != self.last_vote] = layer.position
        self.last_vote = winners
        return iter(())

    def finish(self) -> Iterator[tuple[int, Value]]:
        counts = np.bincount(self.settled_at, minlength=len(self.study.names))
        for position, count in enumerate(counts):
            yield position, Value("prediction_depth", count / len(self.settled_at))

    def sample_columns(self) -> dict[tuple[str, str], np.ndarray]:
        return {("test", "prediction_depth"): self.settled_at}


PROBE = Depth
