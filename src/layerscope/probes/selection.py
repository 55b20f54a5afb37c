"""Which rows are probed: the labelled ones, split if need be, then sampled. Groups stay whole."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from layerscope.errors import LayerscopeError
from layerscope.feature_files import Features
from layerscope.labels import read_labels
from layerscope.options import Options
from layerscope.probes.targets import CLASSES, BySplit, Target, encoded, interpreted, labelled_rows
from layerscope.splits import folds_of, held_out, sample_note, sample_rows


@dataclass
class Selection:
    chosen: BySplit  # the user's index of each probed row
    given: BySplit  # their labels, as the user gave them
    target: Target
    groups: BySplit  # a number for each probed row; empty without groups
    words: BySplit  # likewise, where the rows are tokens
    notes: list[str]

    def folds(self, count: int, seed: int) -> np.ndarray:
        """Return a fold for each training row."""
        return folds_of(
            _strata(self.target.kind, self.target.train), self.groups.get("train"), count, seed
        )


def select(features: Features, counts: dict[str, int], options: Options) -> Selection:
    """`counts` has the number of rows in each split that the user gave."""
    kind, labels = interpreted(_read(features, counts), options.task)
    groups = _read_groups(options.groups if features.groups is None else features.groups, counts)
    words = features.by_split("words")
    rows, notes = labelled_rows(kind, labels)
    notes = [*features.notes, *notes]
    rows = rows or {split: np.arange(count) for split, count in counts.items()}
    labels = labels or {split: np.zeros(count) for split, count in counts.items()}
    if empty := [split for split in rows if not len(rows[split])]:
        raise LayerscopeError(f"No {empty[0]} row has a label.")
    if "test" not in counts:
        labels["test"], rows["test"] = labels["train"], rows["train"]
        groups |= {"test": groups["train"]} if groups else {}
        words |= {"test": words["train"]} if words else {}
    # Without labels nothing is fitted, so no row has to be held out.
    if "test" not in counts and kind:
        every = rows["train"]
        ids = groups["train"][every] if groups else None
        train, test, note = held_out(_strata(kind, labels["train"][every]), ids, options.seed)
        rows, notes = {"train": every[train], "test": every[test]}, [*notes, note]
    chosen = {}
    for split, own in rows.items():
        chosen[split] = own[
            sample_rows(_strata(kind, labels[split][own]), options.max_rows, options.seed)
        ]
        if kind or split in counts:
            notes += sample_note(split, len(chosen[split]), len(own), options.seed)
    given = {split: labels[split][own] for split, own in chosen.items()}
    columns = list(getattr(features.train_labels, "columns", features.label_columns))
    pair = given["train"], given["test"]
    target = encoded(kind, *pair, columns) if kind else Target(None, *pair)
    groups, words = ({split: by[split][chosen[split]] for split in by} for by in (groups, words))
    return Selection(chosen, given, target, groups, _numbered(words), notes)


def _numbered(names: BySplit) -> BySplit:
    """Give equal names one number, in whichever split they are."""
    if not names:
        return {}
    joined = np.concatenate([each.astype(str) for each in names.values()])
    numbers = np.unique(joined, return_inverse=True)[1]
    return dict(zip(names, np.split(numbers, [len(names["train"])]), strict=False))


def _strata(kind: str | None, labels: np.ndarray) -> np.ndarray:
    return labels if kind == CLASSES else np.zeros(len(labels))


def in_order_of(first: Any, second: Any, what: str) -> Any:
    """Two DataFrames are matched by the names of their columns, and not by their places."""
    if not (hasattr(first, "columns") and hasattr(second, "columns")) or list(
        first.columns
    ) == list(second.columns):
        return second
    if different := set(first.columns) ^ set(second.columns):
        raise LayerscopeError(
            f"Only one split of {what} has the column {min(map(str, different))!r}."
        )
    return second[list(first.columns)]


def _read(features: Features, counts: dict[str, int]) -> BySplit:
    test_labels = in_order_of(features.train_labels, features.test_labels, "the labels")
    given = {"train": features.train_labels, "test": test_labels}
    if all(labels is None for labels in given.values()):
        return {}
    if "test" not in counts and test_labels is not None:
        raise LayerscopeError("There are test labels, but no test features.")
    if lacking := [split for split in counts if given[split] is None]:
        raise LayerscopeError(f"The {lacking[0]} rows have no labels, and the other split has.")
    labels = {split: read_labels(given[split], f"the {split} labels") for split in counts}
    for split, count in counts.items():
        if len(labels[split]) != count:
            raise LayerscopeError(
                f"Layer {str(next(iter(features.train)))!r} ({split}) has {count:,} rows, but "
                f"there are {len(labels[split]):,} {split} labels."
            )
    return labels


def groups_by_split(groups: Any) -> dict[str, np.ndarray]:
    """`groups` has an id for each row of the data, or is a pair of those for train and test."""
    if groups is None:
        return {}
    is_pair = isinstance(groups, tuple | list) and len(groups) == 2 and np.ndim(groups[0]) > 0
    given = zip(("train", "test"), groups if is_pair else [groups], strict=False)
    return {split: read_labels(ids, f"the {split} groups") for split, ids in given}


def _read_groups(groups: Any, counts: dict[str, int]) -> BySplit:
    given = groups_by_split(groups)
    for split, ids in given.items():
        if ids.shape != (counts.get(split, 0),):
            raise LayerscopeError(
                f"`groups` has {len(ids):,} ids for the {counts.get(split, 0):,} {split} rows. "
                "Give one for each row, or with a test split a pair (train ids, test ids)."
            )
    numbered = _numbered(given)
    if numbered and len(np.unique(numbered["train"])) < 2:
        raise LayerscopeError("`groups` puts all training rows in one group. Two are needed.")
    return numbered
