"""Prediction depth (Baldock et al. 2021): the layer at which a test row's vote settles."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from layerscope.metrics import Metric
from layerscope.numerics.neighbours import vote
from layerscope.probes.base import (
    Column,
    Measured,
    Probe,
    Value,
)
from layerscope.probes.study import Layer

NEIGHBOURS = 30


@dataclass(frozen=True)
class Depth(Probe):
    """Follows each test row's vote through the layers."""

    metrics = (
        Metric(
            "settled_share",
            "settled",
            ".1%",
            "The share of test rows whose 30-NN vote changes in no later layer. A steep step is a "
            "layer that decides many rows.",
            title="Where predictions settle",
            derive=lambda profile: np.cumsum(profile.values("prediction_depth")),
        ),
        Metric("prediction_depth", "Settle here", ".1%", headline=False),
    )
    needs = ("classes",)
    test_neighbours = NEIGHBOURS

    def measure(self, layer: Layer) -> Iterator[Measured]:
        voters = layer.train_labels[layer.test_neighbours.indices[:, :NEIGHBOURS]]
        winners = layer.backend.to_host(vote(layer.backend, voters, layer.classes))
        settled_at = layer.memory.setdefault("settled at", np.zeros(len(winners), np.int64))
        settled_at[winners != layer.memory.get("vote", -1)] = layer.position
        layer.memory["vote"] = winners
        if layer.is_last:
            yield Column("test", "prediction_depth", settled_at)
            for position, count in enumerate(np.bincount(settled_at, minlength=layer.position + 1)):
                yield Value("prediction_depth", count / len(winners), position=position)
