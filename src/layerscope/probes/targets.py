"""What the labels are: classes, several 0/1 labels, values to predict, or nothing."""

import re
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from layerscope.errors import LayerscopeError, did_you_mean

CLASSES, MULTILABEL, VALUES = "classes", "multilabel", "values"
TASKS = ("auto", "classification", "regression")
TARGET_NAMES = {
    CLASSES: "classes",
    MULTILABEL: "multi-label targets",
    VALUES: "regression",
    None: "rows without labels",
}
MAX_CLASSES = 50_000
IGNORED = -100
# Whole numbers are classes, unless there are many of them with few rows each.
FEW_ROWS, MANY_VALUES = 5, 10

BySplit = dict[str, np.ndarray]


@dataclass
class Target:
    """Class numbers follow the sorted training labels. A test label outside them is −1.

    The other kinds have a column for each of `names`.
    """

    kind: str | None
    train: np.ndarray
    test: np.ndarray
    names: list[str] = field(default_factory=list)
    given: np.ndarray = field(default_factory=lambda: np.empty(0))  # the classes, in their own type

    @property
    def is_imbalanced(self) -> bool:
        """Whether always guessing the common classes would pass for a good accuracy."""
        if self.kind != CLASSES:
            return self.kind == MULTILABEL
        shares = np.bincount(self.train) / len(self.train)
        # A long tail of rare classes, as among parts of speech, would make AUROC mostly noise.
        has_rare = len(shares) <= MANY_VALUES and shares.min() < shares.mean() / 5
        return bool(shares.max() - shares.mean() > 0.2 or has_rare)

    def shuffled(self, types: BySplit, seed: int) -> Self:
        """Return a control task: each type of row gets the label of a random training row."""
        count = max(each.max(initial=0) for each in types.values()) + 1
        drawn = self.train[np.random.default_rng([seed, 1]).integers(len(self.train), size=count)]
        return replace(self, train=drawn[types["train"]], test=drawn[types["test"]])


def interpreted(labels: BySplit, task: str) -> tuple[str | None, BySplit]:
    """Return the kind of target, and the labels in the form that it takes."""
    if task not in TASKS:
        raise LayerscopeError(f"Unknown task {task!r}. {did_you_mean(str(task), TASKS)}")
    if not labels:
        return None, labels
    if len({each.shape[1:] for each in labels.values()}) > 1:
        raise LayerscopeError("The train and test labels differ in their number of columns.")
    labels = _numbers_if_marked(labels)
    train = labels["train"]
    if task == "regression" or (task == "auto" and train.dtype.kind == "f"):
        return VALUES, {split: _as_values(each, split) for split, each in labels.items()}
    if train.ndim == 2:
        if not all(np.isin(each, (0, 1)).all() for each in labels.values()):
            raise LayerscopeError(
                f"The labels have {train.shape[1]} columns that are not all 0 or 1. Give one class "
                'for each row, or pass task="regression". A label for each token needs '
                'pool="tokens".'
            )
        if all((each.sum(1) == 1).all() for each in labels.values()):
            return CLASSES, {split: each.argmax(1) for split, each in labels.items()}
        return MULTILABEL, {split: each.astype(np.int8) for split, each in labels.items()}
    values = len(np.unique(train))
    if task == "auto" and train.dtype.kind in "iu" and len(train) / FEW_ROWS < values > MANY_VALUES:
        raise LayerscopeError(
            f"The {len(train):,} labels are {values:,} different whole numbers, so they could be "
            'classes or measurements. Pass task="classification" or task="regression".'
        )
    return CLASSES, labels


def _numbers_if_marked(labels: BySplit) -> BySplit:
    """Named data gives its classes as text, and the marks for "no label" must still count."""
    texts = [each for each in labels.values() if each.dtype.kind == "U"]
    names = {name for each in texts for name in np.unique(each)}
    if names & {"-1", str(IGNORED)} and all(re.fullmatch("0|-?[1-9][0-9]{0,9}", n) for n in names):
        return {split: each.astype(np.int64) for split, each in labels.items()}
    return labels


def _as_values(labels: np.ndarray, split: str) -> np.ndarray:
    for row, label in enumerate(labels if labels.dtype.kind == "U" else ()):
        try:
            np.asarray_chkfinite(np.asarray(label).astype(float))
        except ValueError:
            raise LayerscopeError(
                f"In the {split} labels, row {row} is {label.tolist()!r}, which is no number."
            ) from None
    return labels.astype(float).reshape(len(labels), -1)


def labelled_rows(kind: str | None, labels: BySplit) -> tuple[BySplit, list[str]]:
    """Return the rows of each split that have a label, and notes on the others."""
    marks = []
    if kind == CLASSES and labels["train"].dtype.kind == "i":
        known = {split: set(np.unique(each)) - {IGNORED} for split, each in labels.items()}
        is_sign = all(-1 in each and each <= {-1, 0, 1} for each in known.values())
        marks = [IGNORED] if is_sign else [IGNORED, -1]
    notes = [
        f"{count:,} {split} row(s) with the label {mark} are taken as unlabelled, and left out."
        for split, each in labels.items()
        for mark in marks
        if (count := np.count_nonzero(each == mark))
    ]
    rows = {
        split: np.flatnonzero(~np.isin(each, marks)) if marks else np.arange(len(each))
        for split, each in labels.items()
    }
    return rows, notes


def encoded(kind: str, train: np.ndarray, test: np.ndarray, columns: list[Any]) -> Target:
    if kind != CLASSES:
        if (train == train[0]).all():
            raise LayerscopeError("The training rows all have the same target.")
        return Target(kind, train, test, [str(name) for name in columns or range(train.shape[1])])
    if (train.dtype.kind == "U") != (test.dtype.kind == "U"):
        train, test = train.astype(str), test.astype(str)
    classes, train_codes = np.unique(train, return_inverse=True)
    if len(classes) < 2:
        raise LayerscopeError(
            f"The training rows hold a single class, {str(classes[0])!r}. Probes need two or more."
        )
    if len(classes) > MAX_CLASSES:
        raise LayerscopeError(
            f"The training rows hold {len(classes):,} classes, and the limit is {MAX_CLASSES:,}."
        )
    place = np.minimum(np.searchsorted(classes, test), len(classes) - 1)
    known = classes[place] == test
    if not known.any():
        raise LayerscopeError(
            f"No test label occurs among the training labels: the test rows have {str(test[0])!r}, "
            f"and the training rows {str(classes[0])!r}."
        )
    return Target(kind, train_codes, np.where(known, place, -1), list(map(str, classes)), classes)
