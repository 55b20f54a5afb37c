"""Seeded, stratified choices of rows."""

import numpy as np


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
