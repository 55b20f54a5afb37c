"""What a probe is, and the values that it yields."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from layerscope.numerics.backend import Array
from layerscope.probes.study import Layer, Study

# Float32 multiply-adds per second on one core. Only the cost estimate uses it.
CORE_SPEED = 4e10
_Z_95 = 1.959963984540054


class Value(NamedTuple):
    """A number, or a curve: host arrays `value` and `x` of one length. NaN needs a `reason`."""

    metric: str
    value: Any
    x: Any = math.nan
    label: str | None = None
    reason: str | None = None


@dataclass
class Measurement:
    """All that one probe found, in every layer."""

    values: list[tuple[int, Value]] = field(default_factory=list)  # with the layer's position
    columns: dict[tuple[str, str], np.ndarray] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


class Size(NamedTuple):
    train: int
    test: int
    width: int
    classes: int
    layers: int


class Probe(ABC):
    """One instance sees the layers of one run, in depth order."""

    # Raise it when the probe would give other values than before. That reruns it, and no other.
    version = 1
    # How many neighbours it reads. One search, for the largest of these, serves all probes.
    train_neighbours = 0
    test_neighbours = 0

    def __init__(self, study: Study) -> None:
        self.study = study
        self.notes: list[str] = []

    @abstractmethod
    def measure(self, layer: Layer) -> Iterator[Value]:
        """Yield what can be said of this layer alone."""

    def finish(self) -> Iterator[tuple[int, Value]]:
        """Yield what takes all layers to know, each with its layer's position."""
        return iter(())

    def sample_columns(self) -> dict[tuple[str, str], np.ndarray]:
        """Return a value per row for the samples table, by (split, column)."""
        return {}

    @staticmethod
    def cost(size: Size) -> float:
        """Return roughly the multiply-adds that a layer takes, without the shared search."""
        return 100.0 * size.train * size.width


def undefined(metric: str, reason: str) -> Value:
    return Value(metric, math.nan, reason=reason)


def accuracy(metric: str, predicted: Array, layer: Layer) -> Iterator[Value]:
    """Yield a test accuracy with its 95% Wilson interval, and the chance level."""
    n = len(predicted)
    share = int((predicted == layer.test_labels).sum()) / n
    pull = _Z_95**2 / n
    middle = (share + pull / 2) / (1 + pull)
    half = math.sqrt(pull * (share * (1 - share) + pull / 4)) / (1 + pull)
    yield Value(metric, share)
    yield Value(f"{metric}_low", min(max(middle - half, 0.0), share))
    yield Value(f"{metric}_high", max(min(middle + half, 1.0), share))
    labels = layer.study.labels.test
    yield Value("chance_accuracy", np.bincount(labels[labels >= 0]).max() / n)
