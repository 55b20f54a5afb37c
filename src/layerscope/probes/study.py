"""What a probe studies: the checked input, and each layer with what its probes share."""

from functools import cached_property
from typing import Any

import numpy as np

from layerscope.errors import LayerscopeError
from layerscope.feature_files import Features
from layerscope.labels import read_labels
from layerscope.numerics.backend import Array, Backend
from layerscope.numerics.neighbours import Neighbours, nearest
from layerscope.numerics.scaling import Scaling, standardisation
from layerscope.probes import rows
from layerscope.probes.labels import encode_labels
from layerscope.splits import sample_note, sample_rows

SPLITS = ("train", "test")


class ProbeInput:
    """Checks every layer before any work starts, and holds none of them in memory."""

    def __init__(
        self, features: Features, backend: Backend, seed: int, max_rows: int | None
    ) -> None:
        self.backend, self.seed = backend, seed
        self._layers = {"train": features.train, "test": features.test}
        self._keys = _matching_layers(features)
        self.names = [str(key) for key in self._keys]
        given = {"train": features.train_labels, "test": features.test_labels}
        self._given = {split: read_labels(given[split], f"the {split} labels") for split in SPLITS}
        if empty := [split for split in SPLITS if not len(self._given[split])]:
            raise LayerscopeError(f"There are no {empty[0]} rows.")
        # Which of the user's rows are probed, and their labels as the user gave them.
        self.chosen = {split: sample_rows(self._given[split], max_rows, seed) for split in SPLITS}
        self.given_labels = {split: self._given[split][self.chosen[split]] for split in SPLITS}
        self.labels = encode_labels(self.given_labels["train"], self.given_labels["test"])
        self.notes = self._describe_rows()
        self.widths = [self._check_layer(position) for position in range(len(self.names))]

    def rows(self, split: str, position: int) -> Array:
        return rows.flat_rows(self.backend, self._array(split, position), self.chosen[split])

    def _array(self, split: str, position: int) -> Array:
        value = self._layers[split][self._keys[position]]
        return rows.as_array(self.backend, value, self._where(split, position))

    def _where(self, split: str, position: int) -> str:
        return f"Layer {self.names[position]!r} ({split})"

    def _check_layer(self, position: int) -> int:
        widths = []
        for split in SPLITS:
            array, where = self._array(split, position), self._where(split, position)
            chosen, labelled = self.chosen[split], len(self._given[split])
            if len(array) != labelled:
                raise LayerscopeError(
                    f"{where} has {len(array):,} rows, but there are {labelled:,} {split} labels."
                )
            widths.append(rows.width_of(array))
            rows.check_size(self.backend, len(chosen), widths[-1], where)
            flat = rows.flat_rows(self.backend, array, chosen)
            rows.check_values(self.backend, flat, where, chosen)
        if widths[0] != widths[1]:
            raise LayerscopeError(
                f"Layer {self.names[position]!r} has {widths[0]:,} features in the training rows "
                f"and {widths[1]:,} in the test rows."
            )
        return widths[0]

    def _describe_rows(self) -> list[str]:
        sizes = ((split, len(self.chosen[split]), len(self._given[split])) for split in SPLITS)
        notes = [note for size in sizes for note in sample_note(*size, self.seed)]
        unknown = self.given_labels["test"][self.labels.test < 0]
        if len(unknown):
            notes.append(
                f"{len(unknown):,} test row(s) count as errors, because no training row has their "
                f"class: {_some([str(name) for name in np.unique(unknown)])}."
            )
        untested = np.setdiff1d(np.arange(len(self.labels.classes)), self.labels.test)
        if len(untested):
            names = [self.labels.classes[label] for label in untested]
            notes.append(f"No test row has these classes: {_some(names)}.")
        return notes


def _some(names: list[str]) -> str:
    more = f" and {len(names) - 5:,} more" if len(names) > 5 else ""
    return ", ".join(map(repr, names[:5])) + more


def _matching_layers(features: Features) -> list[Any]:
    rows.check_layers(features.train, "training")
    rows.check_layers(features.test, "test")
    train, test = list(features.train), list(features.test)
    for side, others, lacking in ((train, test, "test"), (test, train, "training")):
        if missing := [str(key) for key in side if key not in others]:
            raise LayerscopeError(f"The {lacking} features lack these layers: {_some(missing)}.")
    if len({str(key) for key in train} - {""}) < len(train):
        raise LayerscopeError("Every layer needs a name of its own.")
    return train


class Layer:
    """One layer on the back end. What probes share is computed when the first of them asks."""

    def __init__(self, data: ProbeInput, position: int, train_k: int = 0, test_k: int = 0) -> None:
        self.data, self.position, self.backend = data, position, data.backend
        self.name, self.is_last = data.names[position], position == len(data.names) - 1
        self.memory: dict[str, Any] = {}  # each probe's own, which lasts from layer to layer
        self.classes = len(data.labels.classes)
        self.train_labels = self.backend.asarray(data.labels.train)
        self.test_labels = self.backend.asarray(data.labels.test)
        self._train_k, self._test_k = train_k, test_k

    @cached_property
    def train(self) -> Array:
        return self.data.rows("train", self.position)

    @cached_property
    def test(self) -> Array:
        return self.data.rows("test", self.position)

    @cached_property
    def scaling(self) -> Scaling:
        """Call it on rows to standardise them with the training statistics."""
        return standardisation(self.backend, self.train)

    @cached_property
    def train_neighbours(self) -> Neighbours:
        return nearest(self.backend, self.train, None, self._train_k, self.scaling)

    @cached_property
    def test_neighbours(self) -> Neighbours:
        return nearest(self.backend, self.train, self.test, self._test_k, self.scaling)

    @cached_property
    def class_members(self) -> list[Array]:
        """The indices of each class's training rows."""
        labels = self.data.labels.train
        order = self.backend.asarray(np.argsort(labels, kind="stable"))
        ends = np.cumsum(np.bincount(labels)).tolist()
        return [order[start:end] for start, end in zip([0, *ends], ends, strict=False)]
