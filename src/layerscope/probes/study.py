"""The checked input of one run, and each layer with what its probes share."""

from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from layerscope.errors import LayerscopeError
from layerscope.feature_files import Features
from layerscope.numerics.backend import Array, Backend
from layerscope.numerics.neighbours import Neighbours, nearest
from layerscope.numerics.scaling import Scaling, standardisation
from layerscope.probes import rows
from layerscope.probes.labels import encode_labels, read_labels
from layerscope.splits import stratified_split

SPLITS = ("train", "test")


def sample_rows(labels: np.ndarray, at_most: int | None, seed: int) -> np.ndarray:
    """Return a seeded, stratified sample of row indices, in order."""
    if at_most is None or len(labels) <= at_most:
        return np.arange(len(labels))
    return stratified_split(labels, [at_most], seed)[0]


class Study:
    """Checks every layer before any work starts, and holds none of them in memory."""

    def __init__(
        self, features: Features, backend: Backend, seed: int, max_rows: int | None, svm_c: Any
    ) -> None:
        _check_whole("seed", seed, 0)
        if max_rows is not None:
            _check_whole("max_rows", max_rows, 2)
        self.backend, self.seed, self.svm_c = backend, seed, svm_c
        self._layers = {"train": features.train, "test": features.test}
        self._keys = _matching_layers(features)
        self.names = [str(key) for key in self._keys]
        self._given = {
            "train": read_labels(features.train_labels, "train"),
            "test": read_labels(features.test_labels, "test"),
        }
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
        notes = [
            f"Probed a stratified sample of {len(chosen):,} of the {len(self._given[split]):,} "
            f"{split} rows (max_rows, seed {self.seed})."
            for split, chosen in self.chosen.items()
            if len(chosen) < len(self._given[split])
        ]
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


def _check_whole(name: str, value: Any, least: int) -> None:
    if not isinstance(value, Integral) or int(value) < least:
        raise LayerscopeError(f"{name} must be a whole number from {least}, not {value!r}.")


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

    def __init__(self, study: Study, position: int, train_k: int = 0, test_k: int = 0) -> None:
        self.study, self.position, self.backend = study, position, study.backend
        self.classes = len(study.labels.classes)
        self.train_labels = self.backend.asarray(study.labels.train)
        self.test_labels = self.backend.asarray(study.labels.test)
        self._train_k, self._test_k = train_k, test_k

    @cached_property
    def train(self) -> Array:
        return self.study.rows("train", self.position)

    @cached_property
    def test(self) -> Array:
        return self.study.rows("test", self.position)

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
        labels = self.study.labels.train
        order = self.backend.asarray(np.argsort(labels, kind="stable"))
        ends = np.cumsum(np.bincount(labels)).tolist()
        return [order[start:end] for start, end in zip([0, *ends], ends, strict=False)]
