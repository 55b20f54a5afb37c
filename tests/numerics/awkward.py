"""Inputs that break careless numerics, and the plain definitions to check against."""

import numpy as np

KINDS = ["plain", "duplicates", "constant", "offset", "unbalanced", "separable", "wide", "low-rank"]


def awkward(kind, rows=240, test_rows=80, classes=3, seed=0):
    """Return training rows, their labels, test rows and their labels."""
    random = np.random.default_rng(seed)
    total, width = rows + test_rows, 300 if kind == "wide" else 6
    labels = np.arange(total) % classes
    if kind == "unbalanced":
        labels[2 * classes : rows][random.random(rows - 2 * classes) < 0.85] = 1
    gap = {"separable": 30, "wide": 0.15}.get(kind, 1)
    x = random.normal(size=(total, width)) + gap * random.normal(size=(classes, width))[labels]
    x *= random.uniform(0.5, 4, width)
    if kind == "duplicates":
        x[random.choice(total, total // 2, replace=False)] = x[random.integers(3, size=total // 2)]
    elif kind == "constant":
        x[:rows, 0], x[:, 1] = 0.1, 0
    elif kind == "offset":
        x += 1e6
    elif kind == "low-rank":
        x = x[:, :2] @ random.normal(size=(2, width))
    return x[:rows], labels[:rows], x[rows:], labels[rows:]


def standardised(train, test):
    varies = np.ptp(train, axis=0) > 0
    mean, deviation = train.mean(axis=0), np.where(varies, train.std(axis=0), 1)
    return (train - mean) / deviation * varies, (test - mean) / deviation * varies


def brute_neighbours(references, queries, k, factor=1.0):
    """Return indices and distances from every difference, with ties to the lower index."""
    points = references if queries is None else queries
    distances = np.array([np.linalg.norm((references - row) * factor, axis=1) for row in points])
    if queries is None:
        np.fill_diagonal(distances, np.inf)
        k = min(k, len(references) - 1)
    order = np.argsort(distances, axis=1, kind="stable")[:, :k]
    return order, np.take_along_axis(distances, order, axis=1)
