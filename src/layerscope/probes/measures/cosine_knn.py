"""The weighted vote of 20 neighbours by cosine, on raw features: the self-supervised protocol."""

from collections.abc import Iterator
from dataclasses import dataclass

from layerscope.numerics.backend import Array, Backend
from layerscope.numerics.neighbours import nearest, vote
from layerscope.numerics.scaling import centring
from layerscope.probes.base import Measured, Probe, score_metrics
from layerscope.probes.scores import classified
from layerscope.probes.study import Layer

NEIGHBOURS = 20
TEMPERATURE = 0.07


def _on_sphere(backend: Backend, rows: Array) -> Array:
    """Scale rows to unit length. A zero row goes to a pole of its own, at right angles to all."""
    xp = backend.xp
    unit = xp.empty((len(rows), rows.shape[1] + 1))

    def fill(block: slice) -> None:
        part = rows[block].astype("float64")
        lengths = xp.sqrt(xp.einsum("ij,ij->i", part, part))
        unit[block, :-1] = part / xp.where(lengths > 0, lengths, 1)[:, None]
        unit[block, -1] = lengths == 0

    backend.map(fill, backend.blocks(len(rows), 8 * rows.shape[1]))
    return unit


@dataclass(frozen=True)
class CosineKnn(Probe):
    """The nearest training rows by cosine vote, each weighted by its similarity."""

    metrics = tuple(
        score_metrics(
            "cosine_knn", "cos-kNN", "cosine 20-NN", "The 20 most similar training rows vote."
        )
    )
    needs = ("classes",)

    def measure(self, layer: Layer) -> Iterator[Measured]:
        backend, xp = layer.backend, layer.backend.xp
        train, test = _on_sphere(backend, layer.train), _on_sphere(backend, layer.test)
        # A zero test row ties with every training row, so it needs no search.
        directed = xp.flatnonzero(test[:, -1] == 0)
        k = min(NEIGHBOURS, len(train))
        indices = xp.tile(xp.arange(k), (len(test), 1))
        similarity = xp.zeros((len(test), k))
        if len(directed):
            found = nearest(backend, train, test[directed], k, centring(backend, train))
            indices[directed] = found.indices
            similarity[directed] = 1 - found.distances**2 / 2
        weights = xp.exp(similarity / TEMPERATURE)
        predicted = vote(backend, layer.train_labels[indices], layer.classes, weights)
        yield from classified(layer, "cosine_knn", layer.backend.to_host(predicted))
