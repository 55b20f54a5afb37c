"""Seeded, stratified choices of rows."""

import numpy as np

from layerscope.errors import LayerscopeError

TEST_SHARE = 0.2
MOST_GROUPS_BALANCED = 1000


def stratified_order(labels: np.ndarray, seed: int) -> np.ndarray:
    """Shuffle the rows so that every prefix holds the classes in proportion.

    One row of each class comes first, so a class of a single row is never lost from the
    front part. scikit-learn's splitters refuse such classes.
    """
    shuffled = np.random.default_rng(seed).permutation(len(labels))
    _, classes, sizes = np.unique(labels[shuffled], return_inverse=True, return_counts=True)
    rank = np.empty(len(labels))
    rank[np.argsort(classes, kind="stable")] = np.arange(len(labels)) - np.repeat(
        np.cumsum(sizes) - sizes, sizes
    )
    return shuffled[np.argsort(rank / sizes[classes], kind="stable")]


def stratified_split(labels: np.ndarray, sizes: list[int], seed: int) -> list[np.ndarray]:
    """Return sorted row indices: one array for each of `sizes`, and one for the rest."""
    return [np.sort(part) for part in np.split(stratified_order(labels, seed), np.cumsum(sizes))]


def sample_rows(labels: np.ndarray, at_most: int | None, seed: int) -> np.ndarray:
    """Return a seeded, stratified sample of row indices, in order."""
    if at_most is None or len(labels) <= at_most:
        return np.arange(len(labels))
    return stratified_split(labels, [at_most], seed)[0]


def sample_note(split: str, rows: int, available: int, seed: int) -> list[str]:
    sample = f"a stratified sample of {rows:,} of the {available:,} {split} rows"
    return [f"Probed {sample} (max_rows, seed {seed})."] if rows < available else []


def held_out(
    labels: np.ndarray, groups: np.ndarray | None, seed: int
) -> tuple[np.ndarray, np.ndarray, str]:
    """Return training and test rows, and the sentence that states the split."""
    rows = len(labels)
    if groups is None:
        # Every class keeps a training row.
        kept = max(len(np.unique(labels)), rows - max(1, round(TEST_SHARE * rows)))
        train, test = stratified_split(labels, [kept], seed)
    else:
        is_test = folds_of(labels, groups, round(1 / TEST_SHARE), seed) == 0
        train, test = np.flatnonzero(~is_test), np.flatnonzero(is_test)
    if not len(test) or not len(train):
        raise LayerscopeError(
            "There is one row for each class, or one group, so none is left to test on."
        )
    how = (
        "in whole groups"
        if groups is not None
        else "stratified"
        if np.ptp(np.unique(labels, return_inverse=True)[1])
        else "at random"
    )
    return (
        train,
        test,
        (
            f"The data has no test split, so {len(test):,} of its {rows:,} rows were held out "
            f"({how}, seed {seed})."
        ),
    )


def folds_of(labels: np.ndarray, groups: np.ndarray | None, count: int, seed: int) -> np.ndarray:
    """Return a fold for each row, with the classes in proportion. There may be fewer folds."""
    folds = np.zeros(len(labels), np.int64)
    if groups is None:
        shuffled = np.random.default_rng(seed).permutation(len(labels))
        folds[shuffled[np.argsort(labels[shuffled], kind="stable")]] = (
            np.arange(len(labels)) % count
        )
        return folds
    from sklearn.model_selection import GroupKFold, StratifiedGroupKFold

    ids = len(np.unique(groups))
    if (count := min(count, ids)) < 2:
        return folds
    # Balancing takes a loop over the groups, and many groups balance themselves.
    can_balance = (
        ids <= MOST_GROUPS_BALANCED and np.unique(labels, return_counts=True)[1].min() >= count
    )
    splitter = (StratifiedGroupKFold if can_balance else GroupKFold)(
        count, shuffle=True, random_state=seed % 2**32
    )
    for fold, (_, rows) in enumerate(splitter.split(folds, labels, groups)):
        folds[rows] = fold
    return np.unique(folds, return_inverse=True)[1]
