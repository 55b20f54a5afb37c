"""What a probe is, and what it yields."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from numbers import Real
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from layerscope.errors import LayerscopeError
from layerscope.metrics import Metric
from layerscope.options import Options
from layerscope.probes.study import Layer, ProbeInput

# For each kind of score: its name in a sentence and over a column, and its format.
SCORE_NAMES = {
    "accuracy": ("accuracy", "", ".1%"),
    "auroc": ("AUROC", "AUROC", ".3f"),
    "balanced_accuracy": ("balanced accuracy", "balanced", ".1%"),
    "r2": ("R²", "R²", ".3f"),
}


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


class Scored(NamedTuple):
    """A score with its terms, by which layers are compared. `scores.scored` yields it."""

    metric: str
    value: float
    chance: float
    terms: np.ndarray
    held_out: float | None


class Predicted(NamedTuple):
    """A probe's class or first value for each test row, and by cross-validation for the others."""

    probe: str
    test: np.ndarray
    held_out: np.ndarray | None


class Kept(NamedTuple):
    """A host array for `Profile.arrays`."""

    name: str
    array: np.ndarray


Measured = Value | Column | Note | Scored | Predicted | Kept


class Probe(ABC):
    """Measures one layer at a time, in depth order. Its options are its dataclass fields.

    To carry something from one layer to the next, use the dict `layer.memory`.
    """

    metrics: ClassVar[Sequence[Metric]] = ()
    # The targets that it takes: "classes", "multilabel" or "values". None: it reads no labels.
    needs: ClassVar[tuple[str, ...] | None] = None
    # Raise it when the probe would give other values than before. That reruns it, and no other.
    version: ClassVar[int] = 1
    # Whether it reads only `layer.lazy_train` and `lazy_test`, so that a layer need not fit memory.
    streams: ClassVar[bool] = False
    # How many neighbours it reads. One search, for the largest of these, serves all probes.
    train_neighbours: ClassVar[int] = 0
    test_neighbours: ClassVar[int] = 0

    @classmethod
    def configured(cls, options: Options) -> Self:
        """Return the probe that its name stands for."""
        return cls()

    def neighbours(self, data: ProbeInput) -> dict[str, int]:
        return {"train": self.train_neighbours, "test": self.test_neighbours}

    def metrics_for(self, data: ProbeInput) -> Sequence[Metric]:
        """Return its metrics in the order in which they are shown. The first score leads."""
        if not data.labels.is_imbalanced:
            return self.metrics
        return sorted(
            self.metrics, key=lambda m: {"auroc": 0, "balanced_accuracy": 1}.get(m.score, 2)
        )

    def check(self, data: ProbeInput) -> None:  # noqa: B027
        """Refuse input that it cannot take, before any probe starts."""

    @abstractmethod
    def measure(self, layer: Layer) -> Iterator[Measured]:
        """Yield what can be said of this layer."""


def undefined(metric: str, reason: str) -> Value:
    return Value(metric, math.nan, reason=reason)


def score_metrics(
    probe: str,
    heading: str,
    title: str,
    reading: str,
    kinds: Iterable[str] = ("accuracy", "balanced_accuracy"),
) -> Iterator[Metric]:
    for kind in kinds:
        name, short, style = SCORE_NAMES[kind]
        yield Metric(
            f"{probe}_{kind}",
            f"{heading} {short}".strip(),
            style,
            reading,
            True,
            f"{title} {name}",
            score=kind,
        )


def check_penalty(option: str, c: Any) -> None:
    if c != "auto" and not (isinstance(c, Real) and 0 < float(c) < math.inf):
        raise LayerscopeError(f"{option} must be a positive number or 'auto', not {c!r}.")
