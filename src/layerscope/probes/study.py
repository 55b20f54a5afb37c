"""What a probe studies: the checked input, and each layer with what its probes share."""

from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from layerscope.errors import LayerscopeError
from layerscope.feature_files import Features, mapped
from layerscope.numerics.backend import Array, Backend
from layerscope.numerics.grouped_neighbours import nearest_in_other_groups
from layerscope.numerics.lazy import whole
from layerscope.numerics.neighbours import Neighbours, nearest
from layerscope.numerics.scaling import Scaling, standardisation
from layerscope.options import Options
from layerscope.probes import rows
from layerscope.probes.copies import projected, row_types, signature
from layerscope.probes.selection import in_order_of, select
from layerscope.probes.targets import CLASSES

SPLITS = ("train", "test")


class ProbeInput:
    """Checks every layer before any work starts, and holds none of them in memory."""

    def __init__(
        self, features: Features, backend: Backend, options: Options, streams: bool = False
    ) -> None:
        self.backend, self.seed, self._streams = backend, options.seed, streams
        self.has_test = features.test is not None
        self._layers = {
            "train": features.train,
            "test": features.test if self.has_test else features.train,
        }
        self._keys = _matching_layers(*self._layers.values())
        self.names = [str(key) for key in self._keys]
        self._counts = {split: len(self._array(split, 0)) for split in SPLITS}
        given = self._counts if self.has_test else {"train": self._counts["train"]}
        self._selection = selection = select(features, given, options)
        self.chosen, self.given_labels = selection.chosen, selection.given
        self.labels, self.groups, self.notes = selection.target, selection.groups, selection.notes
        # With no labels and no test split, both splits are all the rows.
        self.splits = SPLITS if self.has_test or self.labels.kind else SPLITS[:1]
        self.widths: list[int] = []
        signatures = map(self._checked_layer, range(len(self.names)))
        first = next(signatures)
        # Whether each test row is new to the probes, so that findings may rest on it.
        self.fresh = self._fresh_rows(sum(signatures, first))
        self.control = (
            self.labels.shuffled(selection.words or self._types(first, self.widths[0]), self.seed)
            if options.control
            else None
        )
        self._note_missing_classes()
        self.folds = cache(partial(selection.folds, seed=self.seed))

    def rows(self, split: str, position: int) -> Array:
        return whole(self.backend, self.lazy_rows(split, position))

    def lazy_rows(self, split: str, position: int) -> Array:
        return rows.flat_rows(self.backend, self._array(split, position), self.chosen[split])

    def _array(self, split: str, position: int) -> Array:
        key = self._keys[position]
        value = mapped(self._layers[split], key)
        if split == "test" and hasattr(value, "columns"):
            value = in_order_of(
                self._layers["train"][key], value, f"layer {self.names[position]!r}"
            )
        return rows.as_array(self.backend, value, self._where(split, position))

    def _where(self, split: str, position: int) -> str:
        return f"Layer {self.names[position]!r}" + (f" ({split})" if self.has_test else "")

    def _checked_layer(self, position: int) -> np.ndarray:
        """Note the layer's width, and return the signatures of its training and test rows."""
        widths, projections = [], []
        for split in SPLITS:
            array, where = self._array(split, position), self._where(split, position)
            chosen, count = self.chosen[split], self._counts[split]
            if len(array) != count:
                raise LayerscopeError(
                    f"{where} has {len(array):,} rows, and the first layer {count:,}."
                )
            widths.append(rows.width_of(array))
            rows.check_size(self.backend, len(chosen), widths[-1], where, self._streams)
            flat = rows.flat_rows(self.backend, array, chosen)
            rows.check_values(self.backend, flat, where, chosen)
            projections.append(projected(self.backend, flat, position))
        if widths[0] != widths[1]:
            raise LayerscopeError(
                f"Layer {self.names[position]!r} has {widths[0]:,} features in the training rows "
                f"and {widths[1]:,} in the test rows."
            )
        self.widths.append(widths[0])
        return signature(np.concatenate(projections))

    def _types(self, signatures: np.ndarray, width: int) -> dict[str, np.ndarray]:
        types = np.split(row_types(signatures, width), [len(self.labels.train)])
        return dict(zip(SPLITS, types, strict=True))

    def _fresh_rows(self, signatures: np.ndarray) -> np.ndarray:
        leaks = {"equal a training row at every layer": self._types(signatures, sum(self.widths))}
        leaks |= (
            {"are in a group that has training rows too": self.groups}
            if "test" in self.groups
            else {}
        )
        fresh = np.ones(len(self.labels.test), bool)
        for what, ids in leaks.items() if self.labels.kind else ():
            if count := np.count_nonzero(seen := np.isin(ids["test"], ids["train"])):
                self.notes.append(
                    f"{count:,} of the {len(fresh):,} test rows {what}. The table counts them, and "
                    "the findings are judged without them."
                )
            fresh &= ~seen
        if self.groups and "test" not in self.groups:
            self.notes.append("The test rows were given no groups, so they count as independent.")
        return fresh

    def _note_missing_classes(self) -> None:
        if self.labels.kind != CLASSES:
            return
        unknown = self.given_labels["test"][self.labels.test < 0]
        if len(unknown):
            self.notes.append(
                f"{len(unknown):,} test row(s) count as errors, because no training row has their "
                f"class: {_some([str(name) for name in np.unique(unknown)])}."
            )
        untested = np.setdiff1d(np.arange(len(self.labels.names)), self.labels.test)
        if len(untested):
            names = [self.labels.names[label] for label in untested]
            self.notes.append(f"No test row has these classes: {_some(names)}.")


def _some(names: list[str]) -> str:
    more = f" and {len(names) - 5:,} more" if len(names) > 5 else ""
    return ", ".join(map(repr, names[:5])) + more


def _matching_layers(training: Any, testing: Any) -> list[Any]:
    rows.check_layers(training, "training")
    rows.check_layers(testing, "test")
    train, test = list(training), list(testing)
    for side, others, lacking in ((train, test, "test"), (test, train, "training")):
        if missing := [str(key) for key in side if key not in others]:
            raise LayerscopeError(f"The {lacking} features lack these layers: {_some(missing)}.")
    if len({str(key) for key in train} - {""}) < len(train):
        raise LayerscopeError("Every layer needs a name of its own.")
    return train


class Layer:
    """What a probe gets of one layer. What probes share is computed when the first of them asks.

    train: the training rows' features, as a NumPy or CuPy array. `test` has the test rows'.
    train_labels: each training row's class number or values. `test_labels` has the test rows'.
    backend: its `xp` is the arrays' module, and its `to_host` turns one into a NumPy array.
    name: the layer's name. `position` counts the layers from 0.
    """

    def __init__(self, data: ProbeInput, position: int, train_k: int = 0, test_k: int = 0) -> None:
        self.data, self.position, self.backend = data, position, data.backend
        self.name, self.is_last = data.names[position], position == len(data.names) - 1
        self.memory: dict[str, Any] = {}  # each probe's own, which lasts from layer to layer
        self.classes = len(data.labels.names)
        self.train_labels = self.backend.asarray(data.labels.train)
        self.test_labels = self.backend.asarray(data.labels.test)
        self._train_k, self._test_k = train_k, test_k

    @cached_property
    def lazy_train(self) -> Array:
        """It may be `LazyRows`, so read it a block at a time. `train` is always an array."""
        return self.data.lazy_rows("train", self.position)

    @cached_property
    def lazy_test(self) -> Array:
        return self.data.lazy_rows("test", self.position)

    @cached_property
    def train(self) -> Array:
        return whole(self.backend, self.lazy_train)

    @cached_property
    def test(self) -> Array:
        return whole(self.backend, self.lazy_test)

    @cached_property
    def scaling(self) -> Scaling:
        """Call it on rows to standardise them with the training statistics."""
        return standardisation(self.backend, self.lazy_train)

    @cached_property
    def train_neighbours(self) -> Neighbours:
        if groups := self.data.groups:
            return nearest_in_other_groups(
                self.backend, self.train, groups["train"], self._train_k, self.scaling
            )
        return nearest(self.backend, self.train, None, self._train_k, self.scaling)

    @cached_property
    def test_neighbours(self) -> Neighbours:
        return nearest(self.backend, self.train, self.test, self._test_k, self.scaling)

    @cached_property
    def class_order(self) -> Array:
        """The indices of the training rows, class after class."""
        return self.backend.asarray(np.argsort(self.data.labels.train, kind="stable"))

    @cached_property
    def class_members(self) -> list[Array]:
        """The indices of each class's training rows."""
        order, ends = self.class_order, np.cumsum(np.bincount(self.data.labels.train)).tolist()
        return [order[start:end] for start, end in zip([0, *ends], ends, strict=False)]
