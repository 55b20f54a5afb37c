"""A 2-D map of rows by t-SNE, which carries on from the map of the layer before."""

import numpy as np

PERPLEXITY = 15
NEIGHBOURS = 3 * PERPLEXITY
JUDGED_NEIGHBOURS = 10
# A map is enlarged to about t-SNE's own scale before it is carried on, or it would be scrambled.
SPAN = 10
# Steps and exaggeration. Strong attraction first lets a cluster gather from all over the last map.
FROM_NOTHING = ((100, 8), (100, 1))
FROM_A_MAP = ((50, 2), (75, 1))


def project(
    neighbours: np.ndarray, distances: np.ndarray, before: np.ndarray | None, seed: int
) -> np.ndarray:
    """Return a point for each row, within ±1, and turned to lie as close to `before` as it can."""
    from openTSNE import TSNEEmbedding
    from openTSNE.affinity import PerplexityBasedNN
    from openTSNE.nearest_neighbors import PrecomputedNeighbors
    from scipy.linalg import orthogonal_procrustes

    # Affinities ignore the offset and scale of a row's squares. Without them, none underflows.
    excess = distances**2 - distances[:, :1] ** 2
    excess /= np.where(excess[:, -1:] > 0, excess[:, -1:], 1)
    affinities = PerplexityBasedNN(
        knn_index=PrecomputedNeighbors(neighbours, np.sqrt(excess)),
        perplexity=min(PERPLEXITY, neighbours.shape[1] / 3),
    )
    # Rows that share a point would never part.
    jitter = np.random.default_rng(seed).normal(scale=1e-3, size=(len(neighbours), 2))
    start, phases = (
        (jitter, FROM_NOTHING) if before is None else (SPAN * before + jitter, FROM_A_MAP)
    )
    embedding = TSNEEmbedding(start, affinities, negative_gradient_method="bh", theta=0.8)
    for steps, exaggeration in phases:
        embedding.optimize(steps, exaggeration=exaggeration, inplace=True)
    points = np.asarray(embedding) - np.asarray(embedding).mean(axis=0)
    if before is not None:
        points = points @ orthogonal_procrustes(points, before - before.mean(axis=0))[0]
    points -= (points.min(axis=0) + points.max(axis=0)) / 2
    return points / np.abs(points).max()


def kept_neighbours(points: np.ndarray, neighbours: np.ndarray) -> float:
    """Return the share of the rows' 10 nearest neighbours that are so on the map too."""
    from scipy.spatial import KDTree

    true = neighbours[:, :JUDGED_NEIGHBOURS]
    # The nearest point is the row's own.
    mapped = KDTree(points).query(points, true.shape[1] + 1)[1][:, 1:]
    return float((true[:, :, None] == mapped[:, None, :]).any(axis=2).mean())
