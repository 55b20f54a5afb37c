"""What a probe is, and what it yields."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from layerscope.metrics import Metric
from layerscope.numerics.backend import Array
from layerscope.options import Options
from layerscope.probes.study import Layer, ProbeInput

_Z_95 = 1.959963984540054


class Value(NamedTuple):
    """A number, or a curve: host arrays `value` and `x` of one length. NaN needs a `reason`."""

    metric: str
    value: Any
    x: Any = math.nan
    label: str | None = None
    reason: str | None = None
    position: int | None = None  # of its layer, if that is not the one being measured


class Column(NamedTuple):
    """A host array with a number for each row of a split, for `Profile.samples`."""

    split: str
    name: str
    values: np.ndarray


class Note(NamedTuple):
    """A sentence for the profile's notes."""

    text: str


Measured = Value | Column | Note


class Probe(ABC):
    """Measures one layer at a time, in depth order. Its options are its dataclass fields.

    To carry something from one layer to the next, use the dict `layer.memory`.
    """

    metrics: ClassVar[Sequence[Metric]] = ()
    # The kinds of target that it can work with. None means that it reads no labels.
    needs: ClassVar[tuple[str, ...] | None] = None
    # Raise it when the probe would give other values than before. That reruns it, and no other.
    version: ClassVar[int] = 1
    # How many neighbours it reads. One search, for the largest of these, serves all probes.
    train_neighbours: ClassVar[int] = 0
    test_neighbours: ClassVar[int] = 0

    @classmethod
    def configured(cls, options: Options) -> Self:
        """Return the probe that its name stands for."""
        return cls()

    def check(self, data: ProbeInput) -> None:  # noqa: B027
        """Refuse input that it cannot take, before any probe starts."""

    @abstractmethod
    def measure(self, layer: Layer) -> Iterator[Measured]:
        """Yield what can be said of this layer."""


def undefined(metric: str, reason: str) -> Value:
    return Value(metric, math.nan, reason=reason)


def accuracy_metric(name: str, heading: str, title: str, reading: str) -> Metric:
    return Metric(name, heading, ".1%", reading, higher_is_better=True, title=title, is_score=True)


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
    labels = layer.data.labels.test
    yield Value("chance_accuracy", np.bincount(labels[labels >= 0]).max() / n)
